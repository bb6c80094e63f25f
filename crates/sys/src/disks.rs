//! Loop devices, btrfs quota groups and project quotas. Nearly all need `CAP_SYS_ADMIN`.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::errno::check;

/// Makes a request whose argument is a structure that holds no pointers.
///
/// # Safety
/// `T` must be as large as the structure, and any bytes must be a valid `T`.
unsafe fn ioctl<T>(file: BorrowedFd<'_>, request: u32, argument: &mut T) -> io::Result<i32> {
    // SAFETY: the kernel reads and writes at most `argument`.
    check(unsafe { libc::ioctl(file.as_raw_fd(), request as _, std::ptr::from_mut(argument)) })
}

/// The number of a loop device that nobody used a moment ago.
pub fn free_loop_device(loop_control: BorrowedFd<'_>) -> io::Result<i32> {
    // SAFETY: LOOP_CTL_GET_FREE takes no argument.
    unsafe { ioctl(loop_control, 0x4c82, &mut ()) }
}

/// The device lets go of `file` when it is last closed or unmounted.
pub fn attach_loop_device(device: BorrowedFd<'_>, file: BorrowedFd<'_>) -> io::Result<()> {
    const AUTOCLEAR: u32 = 4;
    const DIRECT_IO: u32 = 16;
    let mut config = [0u32; 76];
    // The fields `fd`, `block_size` and `info.lo_flags`.
    config[0] = file.as_raw_fd() as u32;
    config[1] = 4096;
    config[15] = AUTOCLEAR | DIRECT_IO;
    // SAFETY: LOOP_CONFIGURE takes a `struct loop_config`, of 304 bytes.
    unsafe { ioctl(device, 0x4c0a, &mut config) }.map(drop)
}

/// The device and inode numbers of a loop device's file.
pub fn loop_device_file(device: BorrowedFd<'_>) -> io::Result<(u64, u64)> {
    let mut status = [0u64; 29];
    // SAFETY: LOOP_GET_STATUS64 fills a `struct loop_info64`, of 232 bytes.
    unsafe { ioctl(device, 0x4c05, &mut status) }?;
    Ok((status[0], status[1]))
}

pub fn is_btrfs(file: BorrowedFd<'_>) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|found| found.f_type as u32 == libc::BTRFS_SUPER_MAGIC as u32)
}

/// The id of the file system, if that is btrfs.
pub(crate) fn btrfs_id(file: BorrowedFd<'_>) -> Option<u128> {
    if !is_btrfs(file) {
        return None;
    }
    let mut information = [[0u8; 16]; 64];
    // SAFETY: BTRFS_IOC_FS_INFO fills a `struct btrfs_ioctl_fs_info_args`, of 1,024 bytes.
    unsafe { ioctl(file, 0x8400_941f, &mut information) }.ok()?;
    Some(u128::from_be_bytes(information[1]))
}

pub fn make_subvolume(parent: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
    let mut arguments = [0u8; 4096];
    for (to, byte) in arguments[8..4095].iter_mut().zip(name.as_encoded_bytes()) {
        *to = *byte;
    }
    // SAFETY: BTRFS_IOC_SUBVOL_CREATE takes a `struct btrfs_ioctl_vol_args`, of 4,096 bytes.
    unsafe { ioctl(parent, 0x5000_940e, &mut arguments) }.map(drop)
}

/// Limits a quota group; with `group` zero, that of the subvolume of `file`.
pub fn limit_quota_group(file: BorrowedFd<'_>, group: u64, bytes: u64) -> io::Result<()> {
    const MAX_REFERENCED: u64 = 1;
    // SAFETY: BTRFS_IOC_QGROUP_LIMIT takes a `struct btrfs_ioctl_qgroup_limit_args`, of 48 bytes.
    unsafe { ioctl(file, 0x8030_942b, &mut [group, MAX_REFERENCED, bytes, 0, 0, 0]) }.map(drop)
}

/// # Safety
/// As for [`ioctl`].
unsafe fn project_quota<T>(
    file: BorrowedFd<'_>,
    command: u32,
    project: u32,
    argument: &mut T,
) -> io::Result<()> {
    const PROJECTS: u32 = 2;
    let command = command << 8 | PROJECTS;
    let argument = std::ptr::from_mut(argument);
    // SAFETY: the kernel reads and writes at most `argument`.
    check(unsafe { libc::syscall(libc::SYS_quotactl_fd, file.as_raw_fd(), command, project, argument) })
        .map(drop)
}

pub fn enforces_project_quotas(file: BorrowedFd<'_>) -> bool {
    const ENFORCED: u16 = 1 << 5;
    let mut state = [0u16; 64];
    // SAFETY: Q_XGETQSTAT fills a `struct fs_quota_stat`, of 80 bytes.
    unsafe { project_quota(file, 0x5805, 0, &mut state) }.is_ok() && state[1] & ENFORCED != 0
}

pub fn limit_project(file: BorrowedFd<'_>, project: u32, bytes: u64, inodes: u64) -> io::Result<()> {
    // SAFETY: zeros are a valid `dqblk`.
    let mut limits: libc::dqblk = unsafe { std::mem::zeroed() };
    limits.dqb_bhardlimit = bytes / 1024;
    limits.dqb_ihardlimit = inodes;
    limits.dqb_valid = libc::QIF_LIMITS;
    // SAFETY: Q_SETQUOTA takes a `dqblk`.
    unsafe { project_quota(file, libc::Q_SETQUOTA as u32, project, &mut limits) }
}

fn extended_flags(folder: BorrowedFd<'_>) -> io::Result<[u32; 7]> {
    let mut flags = [0; 7];
    // SAFETY: FS_IOC_FSGETXATTR fills a `struct fsxattr`, of 28 bytes.
    unsafe { ioctl(folder, 0x801c_581f, &mut flags) }.map(|_| flags)
}

pub fn project_of(folder: BorrowedFd<'_>) -> io::Result<u32> {
    extended_flags(folder).map(|flags| flags[3])
}

/// All that is made below `folder` from now on belongs to `project`.
pub fn set_project(folder: BorrowedFd<'_>, project: u32) -> io::Result<()> {
    const INHERIT: u32 = 0x200;
    let mut flags = extended_flags(folder)?;
    // The fields `fsx_xflags` and `fsx_projid`.
    flags[0] |= INHERIT;
    flags[3] = project;
    // SAFETY: FS_IOC_FSSETXATTR takes a `struct fsxattr`.
    unsafe { ioctl(folder, 0x401c_5820, &mut flags) }.map(drop)
}

/// Starts to write a file's changed pages to the disk, and does not wait for that.
pub fn start_writeback(file: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the call takes a descriptor and plain integers.
    check(unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) }).map(drop)
}
