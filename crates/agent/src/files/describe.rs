//! Turns what `stat` says into a [`FileInfo`].

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use arenite_protocol::{FileInfo, FileTime};

use super::labels;
use crate::accounts;

#[derive(Default)]
pub struct Describer {
    /// With one, entries are elaborate.
    pub label_prefix: Option<String>,
    users: Option<BTreeMap<u32, String>>,
    groups: Option<BTreeMap<u32, String>>,
}

impl Describer {
    /// Describes `path` itself, not what it links to.
    pub fn at(&mut self, path: &Path, name: &[u8]) -> io::Result<FileInfo> {
        let metadata = fs::symlink_metadata(path)?;
        let target = metadata.is_symlink().then(|| fs::read_link(path).ok()).flatten();
        let behind = || {
            Some((path.canonicalize().ok()?.into_os_string().into_vec().into(), path.metadata().ok()?.mode()))
        };
        Ok(FileInfo {
            leads_to: target.as_ref().and(self.label_prefix.as_ref()).and_then(|_| behind()),
            labels: self.label_prefix.as_ref().map_or(Vec::new(), |prefix| labels::read(path, prefix)),
            link_target: target.map(|target| target.into_os_string().into_vec().into()),
            ..self.of(&metadata, name)
        })
    }

    pub fn of(&mut self, metadata: &Metadata, name: &[u8]) -> FileInfo {
        let named = |table: &mut Option<_>, file, id: u32| {
            let table: &BTreeMap<u32, String> = table.get_or_insert_with(|| accounts::names(file));
            table.get(&id).cloned().unwrap_or_else(|| id.to_string())
        };
        FileInfo {
            name: name.to_vec().into(),
            mode: metadata.mode(),
            size: metadata.size(),
            inode: metadata.ino(),
            modified: FileTime { seconds: metadata.mtime(), nanos: metadata.mtime_nsec() as u32 },
            changed: FileTime { seconds: metadata.ctime(), nanos: metadata.ctime_nsec() as u32 },
            owner: named(&mut self.users, accounts::USERS, metadata.uid()),
            group: named(&mut self.groups, accounts::GROUPS, metadata.gid()),
            link_target: None,
            leads_to: None,
            labels: Vec::new(),
        }
    }
}

/// For an entry of which only the name can be read.
pub fn unknown(name: &[u8]) -> FileInfo {
    let never = FileTime { seconds: 0, nanos: 0 };
    let (owner, group) = (String::new(), String::new());
    FileInfo {
        name: name.to_vec().into(),
        mode: 0,
        size: 0,
        inode: 0,
        modified: never,
        changed: never,
        owner,
        group,
        link_target: None,
        leads_to: None,
        labels: Vec::new(),
    }
}
