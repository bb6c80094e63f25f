//! `mount_setattr`, which `rustix` lacks.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::mount::MountAttrFlags;

use crate::errno::check;

/// Adds `flags` to every mount of a detached tree and, given a user namespace, shows the owners of
/// its files through that namespace's id map.
pub fn restrict_tree(
    tree: BorrowedFd<'_>,
    flags: MountAttrFlags,
    id_map: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let mapped = if id_map.is_some() { libc::MOUNT_ATTR_IDMAP } else { 0 };
    let change = libc::mount_attr {
        attr_set: u64::from(flags.bits()) | mapped,
        attr_clr: 0,
        propagation: 0,
        userns_fd: id_map.map_or(0, |fd| fd.as_raw_fd() as u64),
    };
    let reach = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: the kernel reads an empty string and `change`, whose size it is told.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            reach,
            &raw const change,
            size_of_val(&change),
        )
    })?;
    Ok(())
}
