//! The tools that read, write and list files.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};

use arenite_common::{Error, ErrorKind, Result};
use arenite_sandbox::{FileKind, Instance, WriteOptions, paths};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rmcp::model::{CallToolResult, ContentBlock};
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::Client;
use super::excerpt::Excerpt;
use super::media::ImageFile;
use super::tool::{ToolCall, text_result};
use crate::request::invalid;

/// How far into a file a read goes.
const LONGEST_READ: u64 = 64 << 20;
const MOST_ENTRIES: usize = 500;

/// From the folder that commands start in.
pub fn resolve(instance: &Instance, path: &str) -> Result<PathBuf> {
    let layout = &instance.facts().layout;
    let base = layout.workdir.as_ref().unwrap_or(&layout.home);
    paths::resolve(path, &layout.home, base).map_err(|error| invalid("path", error))
}

fn with_hint(error: Error) -> Error {
    match error.kind {
        ErrorKind::NotFound | ErrorKind::Invalid => {
            error.kind.error(format!("{error}; list_files shows what is there"))
        }
        _ => error,
    }
}

async fn show_image(image: ImageFile, path: &Path) -> Result<CallToolResult> {
    let Some(fitted) = image.fit().await else {
        return Err(Error::invalid(format!(
            "the image {path:?} is damaged, or too large to scale down; make a smaller copy with run_code"
        )));
    };
    let mut contents = vec![fitted.content];
    contents.extend(fitted.remark.map(|remark| ContentBlock::text(format!("[{remark}]"))));
    Ok(CallToolResult::success(contents))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Read {
    /// Absolute, or from the folder that commands start in
    path: String,
    /// The first line to give, from 1
    start_line: Option<u64>,
    /// The last line to give; -1 is the file's last
    end_line: Option<i64>,
    /// Leave out for the default sandbox
    sandbox: Option<String>,
}

impl ToolCall for Read {
    const NAME: &str = "read_file";
    const ABOUT: &str =
        "Read a file of a sandbox: text, all of it or a range of lines, or a PNG, JPEG or GIF image.";
    const READ_ONLY: bool = true;

    async fn run(self, client: &Client) -> Result<CallToolResult> {
        let session = client.enter(self.sandbox.as_deref()).await?;
        let path = resolve(&session, &self.path)?;
        let mut files = session.files().await?;
        let size = files.open(&path).await.map_err(with_hint)?.size;
        let too_long = || {
            Error::invalid(format!(
                "{path:?} is over 64 MiB; read a part of it with run_command and head, tail or grep"
            ))
        };
        let content =
            if size > LONGEST_READ { None } else { files.load(LONGEST_READ).await? }.ok_or_else(too_long)?;
        let content = match ImageFile::new(content) {
            Ok(image) => return show_image(image, &path).await,
            Err(content) => content,
        };
        let text = if arenite_common::text::is_utf16(&content) {
            arenite_common::text::normalise(content)
        } else {
            content
        };
        if text.iter().take(8192).any(|byte| *byte == 0) {
            return Err(Error::invalid(format!(
                "{path:?} is binary, with {size} bytes; look into it with run_code or run_command"
            )));
        }
        let last = match self.end_line {
            None | Some(-1) => u64::MAX,
            Some(line) => {
                line.try_into().map_err(|_| invalid("end_line", "count from 1, or give -1 for the last"))?
            }
        };
        let wanted = self.start_line.unwrap_or(1)..=last;
        let mut excerpt = Excerpt::default();
        let mut count = 0;
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            count += 1;
            if wanted.contains(&count) {
                excerpt.add(line);
            }
        }
        match excerpt
            .finish(&format!("the file has {count} lines, so choose some with start_line and end_line"))
        {
            nothing if nothing.is_empty() => text_result(format!("[nothing: the file has {count} lines]")),
            text => text_result(text),
        }
    }
}

#[derive(Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Encoding {
    #[default]
    #[serde(alias = "utf-8", alias = "utf8")]
    Text,
    Base64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Write {
    /// Absolute, or from the folder that commands start in
    path: String,
    content: String,
    /// How `content` is written; text by default
    #[serde(default)]
    encoding: Encoding,
    /// Leave out for the default sandbox
    sandbox: Option<String>,
}

impl ToolCall for Write {
    const NAME: &str = "write_file";
    const ABOUT: &str =
        "Write a whole file in a sandbox, replacing any that is there. Missing folders are made.";

    async fn run(self, client: &Client) -> Result<CallToolResult> {
        let content = match self.encoding {
            Encoding::Text => self.content.into_bytes(),
            Encoding::Base64 => STANDARD
                .decode(self.content.replace(['\r', '\n'], ""))
                .map_err(|_| invalid("content", "it is not base64"))?,
        };
        let session = client.enter(self.sandbox.as_deref()).await?;
        let path = resolve(&session, &self.path)?;
        let mut files = session.files().await?;
        files
            .create(&path, WriteOptions { overwrite: true, mode: None, modified: None })
            .await
            .map_err(with_hint)?;
        files.append(&content).await?;
        files.commit().await?;
        text_result(format!("wrote {} bytes to {}", content.len(), path.display()))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    /// By default the folder that commands start in
    path: Option<String>,
    /// Leave out for the default sandbox
    sandbox: Option<String>,
}

impl ToolCall for List {
    const NAME: &str = "list_files";
    const ABOUT: &str = "List a folder of a sandbox, with the size of each file.";
    const READ_ONLY: bool = true;

    async fn run(self, client: &Client) -> Result<CallToolResult> {
        let session = client.enter(self.sandbox.as_deref()).await?;
        let path = resolve(&session, self.path.as_deref().unwrap_or_default())?;
        let entries = session.files().await?.list(&path, b"", MOST_ENTRIES as u32 + 1).await;
        let entries =
            entries.map_err(|error| error.kind.error(format!("{error}; list the folder above it")))?;
        let mut text = format!("{}:", path.display());
        let escape = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace('\n', "\\n");
        for entry in entries.iter().take(MOST_ENTRIES) {
            let name = escape(&entry.name);
            let _ = match (entry.kind(), &entry.link_target) {
                (FileKind::Folder, _) => write!(text, "\n{name}/"),
                (_, Some(target)) => write!(text, "\n{name} -> {}", escape(target)),
                _ => write!(text, "\n{name}  ({} bytes)", entry.size),
            };
        }
        if entries.is_empty() {
            text.push_str("\n[empty]");
        } else if entries.len() > MOST_ENTRIES {
            text.push_str("\n[the rest is cut, after 500 entries; search with run_command and find]");
        }
        text_result(text)
    }
}
