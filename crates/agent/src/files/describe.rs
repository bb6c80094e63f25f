//! Turns what `stat` says into a [`FileInfo`].

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use arenite_protocol::{FileInfo, FileTime};

use super::xattrs;
use crate::accounts;

#[derive(Default)]
pub struct Describer {
    /// If it is set, entries also have their labels, and say where a link leads.
    pub label_prefix: Option<String>,
    users: Option<BTreeMap<u32, String>>,
    groups: Option<BTreeMap<u32, String>>,
}

impl Describer {
    /// From here on, owners and groups are numbers.
    pub fn forget_names(&mut self) {
        self.users = Some(BTreeMap::new());
        self.groups = Some(BTreeMap::new());
    }

    /// Describes `path` itself, not what it links to.
    pub fn at(&mut self, path: &Path, name: &[u8]) -> io::Result<FileInfo> {
        let metadata = fs::symlink_metadata(path)?;
        let mut info = self.of(&metadata, name);
        if metadata.is_symlink()
            && let Ok(target) = fs::read_link(path)
        {
            info.link_target = Some(target.into_os_string().into_vec().into());
        }
        let Some(prefix) = &self.label_prefix else { return Ok(info) };
        info.labels = xattrs::read(path, prefix);
        if info.link_target.is_some()
            && let Ok(real) = path.canonicalize()
            && let Ok(behind) = path.metadata()
        {
            info.leads_to = Some((real.into_os_string().into_vec().into(), behind.mode()));
        }
        Ok(info)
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
    FileInfo {
        name: name.to_vec().into(),
        mode: 0,
        size: 0,
        inode: 0,
        modified: never,
        changed: never,
        owner: String::new(),
        group: String::new(),
        link_target: None,
        leads_to: None,
        labels: Vec::new(),
    }
}
