//! Turns what `stat` says into a [`FileInfo`].

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use arenite_protocol::{FileInfo, FileTime};
use rustix::fs::OFlags;

#[derive(Default)]
pub struct Describer {
    users: Option<BTreeMap<u32, String>>,
    groups: Option<BTreeMap<u32, String>>,
}

impl Describer {
    /// Describes `path` itself, not what it links to.
    pub fn at(&mut self, path: &Path, name: &[u8]) -> io::Result<FileInfo> {
        let metadata = fs::symlink_metadata(path)?;
        let target = metadata.is_symlink().then(|| fs::read_link(path).ok()).flatten();
        Ok(FileInfo {
            link_target: target.map(|target| target.into_os_string().into_vec().into()),
            ..self.of(&metadata, name)
        })
    }

    pub fn of(&mut self, metadata: &Metadata, name: &[u8]) -> FileInfo {
        let named = |table: &mut Option<_>, file, id: u32| {
            let table: &BTreeMap<u32, String> = table.get_or_insert_with(|| read_names(file));
            table.get(&id).cloned().unwrap_or_else(|| id.to_string())
        };
        FileInfo {
            name: name.to_vec().into(),
            mode: metadata.mode(),
            size: metadata.size(),
            inode: metadata.ino(),
            modified: FileTime { seconds: metadata.mtime(), nanos: metadata.mtime_nsec() as u32 },
            changed: FileTime { seconds: metadata.ctime(), nanos: metadata.ctime_nsec() as u32 },
            owner: named(&mut self.users, "/etc/passwd", metadata.uid()),
            group: named(&mut self.groups, "/etc/group", metadata.gid()),
            link_target: None,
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
    }
}

/// Reads the table directly, since a static executable cannot load the C library's lookup modules.
/// The workload may have put anything in its place.
fn read_names(table: &str) -> BTreeMap<u32, String> {
    let mut text = Vec::new();
    let file = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(table);
    let _ = file.and_then(|file| file.take(1 << 20).read_to_end(&mut text));
    let entry = |line: &str| {
        let mut fields = line.split(':');
        let name = fields.next().filter(|name| name.len() <= 256)?;
        Some((fields.nth(1)?.parse().ok()?, name.to_owned()))
    };
    // Reversed, so that the first line for an id wins.
    String::from_utf8_lossy(&text).lines().rev().filter_map(entry).collect()
}
