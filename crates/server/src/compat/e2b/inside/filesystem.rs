//! File operations. They have root's rights: the user only decides the home, and who owns what is made.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arenite_engine::{ErrorKind, FileInfo, FileKind, Files, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::{Call, Code, RpcResult};
use super::entries::{self, JsonArray, resolve, resolve_named};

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

/// A folder that is being listed. Only one page of it is held at a time.
struct OpenFolder {
    path: PathBuf,
    page: std::vec::IntoIter<FileInfo>,
    /// The name after which the next page starts, if there may be one.
    next_page_after: Option<Vec<u8>>,
}

impl OpenFolder {
    fn new(path: PathBuf) -> Self {
        Self { path, page: Default::default(), next_page_after: Some(Vec::new()) }
    }

    /// `room` is what the listing may still hold.
    async fn next(&mut self, files: &mut Files, room: &mut usize) -> Result<Option<FileInfo>> {
        if self.page.as_slice().is_empty()
            && let Some(after) = self.next_page_after.take()
        {
            let page = files.list(&self.path, &after, PAGE).await?;
            let path_len = self.path.as_os_str().len();
            let weight = page.iter().map(|info| 256 + info.weight() + path_len + 1 + info.name.len()).sum();
            *room = room.checked_sub(weight).ok_or_else(|| {
                ErrorKind::Exhausted.error("the listing is over 64 MiB; list less deeply, or use `find`")
            })?;
            if page.len() == PAGE as usize {
                self.next_page_after = page.last().map(|last| last.name.to_vec());
            }
            self.page = page.into_iter();
        }
        Ok(self.page.next())
    }
}

pub async fn list(call: &mut Call) -> RpcResult<Vec<u8>> {
    let (target, mut files) = begin(call).await?;
    let mut room = HEAVIEST_LISTING;
    let mut views = JsonArray::in_field("entries");
    // From the top down to the one that is being listed.
    let mut folders = vec![OpenFolder::new(resolve(&call.session, &call.user, &target.path)?)];
    while let Some(mut folder) = folders.pop() {
        let info = match folder.next(&mut files, &mut room).await {
            Ok(Some(info)) => info,
            Ok(None) => continue,
            Err(error) if folders.is_empty() => Err(error)?,
            Err(error) if matches!(error.kind, ErrorKind::Exhausted | ErrorKind::Interrupted) => Err(error)?,
            // One odd entry fails no listing.
            Err(_) => continue,
        };
        let path = folder.path.join(OsStr::from_bytes(&info.name));
        views.push(&entries::view(&path, &info));
        folders.push(folder);
        if info.kind() == FileKind::Folder && folders.len() < target.depth as usize {
            folders.push(OpenFolder::new(path));
        }
    }
    Ok(views.finish())
}
