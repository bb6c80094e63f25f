//! The ids that the kernel checks file access against.

use std::io;

/// Makes the calling thread act on files as `uid` and `gid`. Returns the pair that it acted as before.
pub fn act_on_files_as(uid: u32, gid: u32) -> io::Result<(u32, u32)> {
    // SAFETY: these calls take plain integers, and return the ids that were in force.
    let swap = |uid, gid| unsafe { (libc::setfsuid(uid) as u32, libc::setfsgid(gid) as u32) };
    let before = swap(uid, gid);
    // They report no errors, so read back with ids that are invalid and change nothing.
    if swap(u32::MAX, u32::MAX) == (uid, gid) {
        Ok(before)
    } else {
        Err(io::Error::from_raw_os_error(libc::EPERM))
    }
}
