//! Lists a folder with its subfolders, for any dialect.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arenite_common::{ErrorKind, Result};
use arenite_sandbox::{FileInfo, FileKind, Files};

const PAGE: u32 = 4096;

/// About 200,000 entries.
const HEAVIEST_LISTING: usize = 64 << 20;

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

/// Calls `visit` for each entry down to `depth` levels, by name, with a folder before its content.
pub async fn walk(
    files: &mut Files,
    top: PathBuf,
    depth: u32,
    mut visit: impl FnMut(&Path, FileInfo),
) -> Result<()> {
    let mut room = HEAVIEST_LISTING;
    // From the top down to the one that is being listed.
    let mut folders = vec![OpenFolder::new(top)];
    while let Some(mut folder) = folders.pop() {
        let info = match folder.next(files, &mut room).await {
            Ok(Some(info)) => info,
            Ok(None) => continue,
            Err(error) if folders.is_empty() => return Err(error),
            Err(error) if matches!(error.kind, ErrorKind::Exhausted | ErrorKind::Interrupted) => {
                return Err(error);
            }
            // One odd entry fails no listing.
            Err(_) => continue,
        };
        let path = folder.path.join(OsStr::from_bytes(&info.name));
        let is_folder = info.kind() == FileKind::Folder;
        visit(&path, info);
        folders.push(folder);
        if is_folder && folders.len() < depth as usize {
            folders.push(OpenFolder::new(path));
        }
    }
    Ok(())
}
