//! The tools that pass a file between the user's real project and a sandbox. The model never sees its content.

use std::os::unix::fs::MetadataExt;

use arenite_common::{Error, ErrorKind, Result, on_disk};
use arenite_sandbox::WriteOptions;
use rmcp::model::CallToolResult;
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::{Client, Provider};
use super::files::resolve;
use super::project_files::ProjectFiles;
use super::tool::{ToolCall, text_result};

/// Bounds what one call can write to the user's disk.
const LARGEST_COPY_OUT: u64 = 1 << 30;

fn project_files(client: &Client) -> Result<&ProjectFiles> {
    client.provider.project_files.as_ref().ok_or_else(|| Error::invalid("the user has given no project"))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CopyIn {
    /// The file in the user's real project, from its top folder
    project_path: String,
    /// Where it goes in the sandbox; by default the same path
    path: Option<String>,
    /// Leave out for the default sandbox
    sandbox: Option<String>,
}

impl ToolCall for CopyIn {
    const NAME: &str = "copy_in";
    const ABOUT: &str = "Copy a file of the user's real project into a sandbox, as it is now, without reading it \
        yourself. For any size or kind. It replaces the file that is there.";

    fn is_offered(provider: &Provider) -> bool {
        provider.project_files.is_some()
    }

    async fn run(self, client: &Client) -> Result<CallToolResult> {
        let project = project_files(client)?;
        let name = project.name_of(self.project_path.as_ref())?;
        let file = on_disk(|| Ok(project.open(&name)))??;
        let found = on_disk(|| file.metadata())?;
        let session = client.enter(self.sandbox.as_deref()).await?;
        let path = match &self.path {
            Some(path) => resolve(&session, path)?,
            None => session.workdir().join(&name),
        };
        let options = WriteOptions { overwrite: true, mode: Some(found.mode()), modified: None };
        session.files().await?.put(&path, options, Ok(file)).await?;
        text_result(format!("copied {} bytes to {}", found.len(), path.display()))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CopyOut {
    /// The file in the sandbox: absolute, or from the folder that commands start in
    path: String,
    /// Where it goes in the user's real project, from its top folder; by default the same path
    project_path: Option<String>,
    /// Whether to replace a file that the user has there
    #[serde(default)]
    overwrite: bool,
    /// Leave out for the default sandbox
    sandbox: Option<String>,
}

impl ToolCall for CopyOut {
    const NAME: &str = "copy_out";
    const ABOUT: &str = "Copy a file of a sandbox into the user's real project, without reading it yourself. This is \
        the only way to change the real project, and works only where the user has allowed it.";

    fn is_offered(provider: &Provider) -> bool {
        provider.project_files.as_ref().is_some_and(ProjectFiles::allows_writes)
    }

    async fn run(self, client: &Client) -> Result<CallToolResult> {
        let project = project_files(client)?;
        let name = project.name_of(self.project_path.as_ref().unwrap_or(&self.path).as_ref())?;
        let place = on_disk(|| Ok(project.place_for(&name, self.overwrite)))??;
        let session = client.enter(self.sandbox.as_deref()).await?;
        let path = resolve(&session, &self.path)?;
        let mut files = session.files().await?;
        let too_large =
            || ErrorKind::Exhausted.error(format!("{path:?} is over 1 GiB, the most that is copied out"));
        if files.open(&path).await?.size > LARGEST_COPY_OUT {
            return Err(too_large());
        }
        let mut incoming = place.project.file(&place.name, place.mode)?;
        let mut size = 0;
        files.read(0, LARGEST_COPY_OUT + 1).await?;
        while let Some(chunk) = files.next_chunk().await? {
            size += chunk.len() as u64;
            if size > LARGEST_COPY_OUT {
                return Err(too_large());
            }
            on_disk(|| Ok(incoming.append(&chunk)))??;
        }
        incoming.finish(None)?;
        text_result(format!("copied {size} bytes to {} in the user's project", name.display()))
    }
}
