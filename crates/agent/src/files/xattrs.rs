//! A file's extended attributes. Those that have a given prefix are its labels.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::XattrFlags;

/// Of all names, and of all values.
const ROOM: usize = 8192;

fn named<'a>(list: &'a [u8], prefix: &'a str) -> impl Iterator<Item = &'a str> {
    list.split(|byte| *byte == 0).flat_map(str::from_utf8).filter(move |name| name.starts_with(prefix))
}

/// Those that can be read, and that fit.
pub fn read(path: &Path, prefix: &str) -> Vec<(String, String)> {
    let mut list = [0; ROOM];
    let mut value = [0; ROOM];
    let mut room = ROOM;
    let len = rustix::fs::listxattr(path, &mut list).unwrap_or(0);
    let label = |name: &str| {
        let len = rustix::fs::getxattr(path, name, &mut value).ok()?;
        room = room.checked_sub(len + 2 * size_of::<String>())?;
        Some((name[prefix.len()..].into(), str::from_utf8(&value[..len]).ok()?.into()))
    };
    named(&list[..len], prefix).filter_map(label).collect()
}

pub fn replace(file: &File, prefix: &str, labels: &[(String, String)]) -> io::Result<()> {
    let mut list = [0; ROOM];
    let len = rustix::fs::flistxattr(file, &mut list).unwrap_or(0);
    for name in named(&list[..len], prefix) {
        rustix::fs::fremovexattr(file, name)?;
    }
    for (name, value) in labels {
        rustix::fs::fsetxattr(file, format!("{prefix}{name}"), value.as_bytes(), XattrFlags::empty())?;
    }
    Ok(())
}

/// Gives `file` those extended attributes of `old` that can be copied, its access control list among them.
pub fn inherit_attributes(old: &Path, file: &File) {
    /// The kernel's limit, for the list of names and for one value.
    const LONGEST: usize = 64 * 1024;
    let mut list = vec![0; LONGEST];
    let mut value = vec![0; LONGEST];
    let len = rustix::fs::listxattr(old, &mut list[..]).unwrap_or(0);
    // A write takes a program's capabilities away.
    for name in named(&list[..len], "").filter(|name| !name.is_empty() && *name != "security.capability") {
        if let Ok(len) = rustix::fs::getxattr(old, name, &mut value[..]) {
            let _ = rustix::fs::fsetxattr(file, name, &value[..len], XattrFlags::empty());
        }
    }
}
