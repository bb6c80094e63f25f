//! File operations. They have root's rights: the user only decides the home, and who owns what is made.

use std::path::Path;

use arenite_common::{ErrorKind, Result};
use arenite_sandbox::{FileInfo, FileKind, Files};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::{Call, Code, RpcResult};
use super::entries::{self, JsonArray, resolve, resolve_named};
use crate::tree;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    #[serde(alias = "source")]
    path: String,
    destination: String,
    depth: u32,
}

/// A path below a file counts as not found.
async fn describe(files: &mut Files, path: &Path) -> Result<FileInfo> {
    let error = match files.describe(path).await {
        Err(error) if error.kind == ErrorKind::Invalid => error,
        described => return described,
    };
    let has_no_folder =
        files.describe(&path.with_file_name(".")).await.is_err_and(|error| error.kind == ErrorKind::Invalid);
    Err(if has_no_folder { ErrorKind::NotFound.error(error.message) } else { error })
}

async fn entry(files: &mut Files, path: &Path) -> RpcResult<Value> {
    Ok(json!({"entry": entries::view(path, &describe(files, path).await?)}))
}

async fn begin(call: &mut Call) -> RpcResult<(Target, Files)> {
    Ok((call.message().await?, entries::open(&call.session, &call.user).await?))
}

pub async fn stat(call: &mut Call) -> RpcResult<Value> {
    let (target, mut files) = begin(call).await?;
    entry(&mut files, &resolve(&call.session, &call.user, &target.path)?).await
}

pub async fn make_dir(call: &mut Call) -> RpcResult<Value> {
    let (target, mut files) = begin(call).await?;
    let path = resolve(&call.session, &call.user, &target.path)?;
    match files.describe(&path).await.map(|found| entries::kind(&found)) {
        Ok(FileKind::Folder) => return Err(Code::EXISTS.error(format!("the folder {path:?} already exists"))),
        Ok(_) => return Err(Code::INVALID.error(format!("{path:?} already exists, and is not a folder"))),
        Err(_) => files.make_dir(&path, true).await?,
    }
    entry(&mut files, &path).await
}

pub async fn rename(call: &mut Call) -> RpcResult<Value> {
    let (target, mut files) = begin(call).await?;
    let to = resolve_named(&call.session, &call.user, &target.destination)?;
    let from = resolve_named(&call.session, &call.user, &target.path)?;
    files.rename(&from, &to, true).await?;
    entry(&mut files, &to).await
}

pub async fn remove(call: &mut Call) -> RpcResult<Value> {
    let (target, mut files) = begin(call).await?;
    files.remove(&resolve_named(&call.session, &call.user, &target.path)?, true).await?;
    Ok(json!({}))
}

pub async fn list(call: &mut Call) -> RpcResult<Vec<u8>> {
    let (target, mut files) = begin(call).await?;
    let mut views = JsonArray::in_field("entries");
    let top = resolve(&call.session, &call.user, &target.path)?;
    tree::walk(&mut files, top, target.depth, |path, info| views.push(&entries::view(path, &info))).await?;
    Ok(views.finish())
}
