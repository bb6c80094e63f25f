//! Where Arenite has only one id, every stored file is the caller's. An attribute then keeps the owner that the file
//! had in its archive, for when the image is saved.

use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::XattrFlags;

/// An overlay hides the names with this start, and no archive may set one.
const ATTRIBUTE: &str = "user.overlay.arenite.owner";

/// Whether this process can give a file to no id but its own.
pub fn has_one_id() -> bool {
    let map = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    matches!(map.split_whitespace().collect::<Vec<_>>()[..], [] | [_, _, "1"])
}

/// For a file or a folder. Root needs no record.
pub fn record(file: impl AsFd, (uid, gid): (u32, u32)) {
    if (uid, gid) != (0, 0) {
        // Not every file system has attributes, and running the image needs none.
        let _ =
            rustix::fs::fsetxattr(file, ATTRIBUTE, format!("{uid}:{gid}").as_bytes(), XattrFlags::empty());
    }
}

/// `path` must not be a symbolic link of a layer.
pub fn recorded(path: &Path) -> Option<(u32, u32)> {
    let mut value = [0; 24];
    let len = rustix::fs::getxattr(path, ATTRIBUTE, &mut value).ok()?;
    let (uid, gid) = str::from_utf8(&value[..len]).ok()?.split_once(':')?;
    Some((uid.parse().ok()?, gid.parse().ok()?))
}
