//! File operations. They have root's rights: the user only decides the home, and who owns what is made.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arenite_engine::{ErrorKind, FileInfo, FileKind, Files, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::{Call, Code, RpcResult};
use super::entries::{self, resolve, resolve_named};

const PAGE: u32 = 4096;

/// About 200,000 entries.
const HEAVIEST_LISTING: usize = 64 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    #[serde(alias = "source")]
    path: String,
    destination: String,
    depth: u32,
}

/// Nothing lies below a file, either.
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
    let [from, to] =
        [&target.path, &target.destination].map(|path| resolve_named(&call.session, &call.user, path));
    let to = to?;
    files.rename(&from?, &to, true).await?;
    entry(&mut files, &to).await
}

pub async fn remove(call: &mut Call) -> RpcResult<Value> {
    let (target, mut files) = begin(call).await?;
    files.remove(&resolve_named(&call.session, &call.user, &target.path)?, true).await?;
    Ok(json!({}))
}

/// Last name first. `room` is what the listing may still hold.
async fn children(
    files: &mut Files,
    folder: &Path,
    depth: u32,
    room: &mut usize,
) -> Result<Vec<(PathBuf, FileInfo, u32)>> {
    let mut all = Vec::<(PathBuf, FileInfo, u32)>::new();
    loop {
        let page = files.list(folder, all.last().map_or(&[], |(_, last, _)| &last.name[..]), PAGE).await?;
        let is_last = page.len() < PAGE as usize;
        for info in page {
            let path = folder.join(OsStr::from_bytes(&info.name));
            *room = room.checked_sub(256 + info.weight() + path.as_os_str().len()).ok_or_else(|| {
                ErrorKind::Exhausted.error("the listing is over 64 MiB; list less deeply, or use `find`")
            })?;
            all.push((path, info, depth));
        }
        if is_last {
            all.reverse();
            return Ok(all);
        }
    }
}

pub async fn list(call: &mut Call) -> RpcResult<Value> {
    let (target, mut files) = begin(call).await?;
    let (top, mut room) = (resolve(&call.session, &call.user, &target.path)?, HEAVIEST_LISTING);
    let (mut waiting, mut views) = (children(&mut files, &top, 1, &mut room).await?, Vec::new());
    while let Some((path, info, depth)) = waiting.pop() {
        views.push(entries::view(&path, &info));
        if info.kind() == FileKind::Folder && depth < target.depth {
            match children(&mut files, &path, depth + 1, &mut room).await {
                Err(error) if matches!(error.kind, ErrorKind::Exhausted | ErrorKind::Interrupted) => {
                    Err(error)?
                }
                // One odd entry fails no listing.
                below => waiting.extend(below.unwrap_or_default()),
            }
        }
    }
    Ok(Value::from_iter([("entries", views)]))
}
