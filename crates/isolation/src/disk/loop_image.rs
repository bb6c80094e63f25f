//! An ext4 file system in a sparse file.
//!
//! Two devices on one file would wreck it. So the file is locked through the very descriptor that the
//! kernel keeps for its device, and whoever finds it locked uses that device too.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use arenite_sys::disks;
use rustix::fs::{Mode, OFlags};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};

use crate::DiskLimit;

/// The folder of an image's file system that holds the area, beside `lost+found`.
pub const IN_IMAGE: &str = "files";

const INODE_SIZE: u64 = 256;

/// The kernel detaches it once it is neither open nor mounted.
pub struct Device {
    pub path: PathBuf,
    _open: File,
}

/// Only a `durable` one has a journal. The error says what is missing.
pub fn make(image: &Path, space: DiskLimit, durable: bool) -> io::Result<Device> {
    let unfinished = image.with_extension("draft");
    let make_and_rename = || {
        // One that a dead process left may still be attached, so it is not written over.
        let _ = fs::remove_file(&unfinished);
        format(&unfinished, space, durable)?;
        let device = attach(&unfinished)?;
        if let Some(inodes) = space.inodes {
            use_up_inodes(&device, inodes)?;
        }
        fs::rename(&unfinished, image)?;
        Ok(device)
    };
    let made = make_and_rename();
    if made.is_err() {
        let _ = fs::remove_file(&unfinished);
    }
    made
}

fn inode_count(space: DiskLimit) -> u64 {
    space.inodes().min(u32::MAX.into())
}

fn journal_mebibytes(space: DiskLimit, durable: bool) -> u64 {
    if durable { (space.bytes.value() >> 26).clamp(4, 128) } else { 0 }
}

/// The length of the image that [`make`] makes.
pub fn length(space: DiskLimit, durable: bool) -> u64 {
    let bytes = space.bytes.value();
    let tables_and_journal = inode_count(space) * INODE_SIZE + (journal_mebibytes(space, durable) << 20);
    // Beside those, ext4 keeps a fiftieth for itself, up to 16 MiB.
    bytes.saturating_add(tables_and_journal + (bytes / 50).min(16 << 20) + (128 << 10))
}

fn format(file: &Path, space: DiskLimit, durable: bool) -> io::Result<()> {
    let (inodes, journal) = (inode_count(space), journal_mebibytes(space, durable));
    File::create(file)?.set_len(length(space, durable))?;
    let mut command = system_command("mke2fs");
    command.args(["-qF", "-t", "ext4", "-T", "default", "-m0", "-b4096", "-I", &INODE_SIZE.to_string()]);
    // ext4 has eleven inodes of its own.
    command.args([
        "-N",
        &(inodes + 11).to_string(),
        "-E",
        "nodiscard,lazy_itable_init=1,lazy_journal_init=1",
    ]);
    if durable {
        command.args(["-O", "^resize_inode,sparse_super2", "-J", &format!("size={journal}")]);
    } else {
        command.args(["-O", "^resize_inode,sparse_super2,^has_journal"]);
    }
    let output = command.arg(file).output().map_err(|cause| {
        io::Error::other(format!("cannot run mke2fs: {}; install e2fsprogs", arenite_common::plain(&cause)))
    })?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(format!("mke2fs failed: {}", said.split_whitespace().collect::<Vec<_>>().join(" "))))
}

pub fn system_command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", "/usr/sbin:/sbin:/usr/bin:/bin").stdin(Stdio::null());
    command
}

/// ext4 has at least 16 inodes for each 128 MiB. Those beyond `wanted` are taken, outside the area.
fn use_up_inodes(device: &Device, wanted: u64) -> io::Result<()> {
    let top = mount(device)?;
    for number in wanted..rustix::fs::fstatvfs(&top)?.f_ffree.min(wanted + 100_000) {
        rustix::fs::mknodat(&top, number.to_string(), rustix::fs::FileType::RegularFile, Mode::empty(), 0)?;
    }
    Ok(())
}

pub fn attach(image: &Path) -> io::Result<Device> {
    let file = File::options().read(true).write(true).open(image)?;
    let give_up = Instant::now() + Duration::from_secs(30);
    while Instant::now() < give_up {
        let found =
            if file.try_lock().is_ok() { new_device(&file)? } else { existing_device(&file.metadata()?) };
        if let Some(device) = found {
            return Ok(device);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Err(io::Error::other("no loop device came free"))
}

/// `None` if another process was quicker to take it.
fn new_device(file: &File) -> io::Result<Option<Device>> {
    let open = |path: &Path| {
        let device = File::options().read(true).write(true).open(path);
        device.map_err(|cause| {
            io::Error::new(
                cause.kind(),
                format!("cannot open {}: {}", path.display(), arenite_common::plain(&cause)),
            )
        })
    };
    let path = PathBuf::from(format!(
        "/dev/loop{}",
        disks::free_loop_device(open("/dev/loop-control".as_ref())?.as_fd())?
    ));
    let device = open(&path)?;
    match disks::attach_loop_device(device.as_fd(), file.as_fd()) {
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => Ok(None),
        Err(error) => Err(error),
        Ok(()) => Ok(Some(Device { path, _open: device })),
    }
}

/// `None` if it is just coming or going.
fn existing_device(file: &fs::Metadata) -> Option<Device> {
    fs::read_dir("/sys/block").ok()?.flatten().find_map(|entry| {
        // The path there may be one of another mount namespace, so it is only a hint.
        if !fs::read(entry.path().join("loop/backing_file")).ok()?.ends_with(b".img\n") {
            return None;
        }
        let path = Path::new("/dev").join(entry.file_name());
        let device = File::open(&path).ok()?;
        (disks::loop_device_file(device.as_fd()).ok()? == (file.dev(), file.ino()))
            .then_some(Device { path, _open: device })
    })
}

pub fn open(image: &Path, folder: &str) -> io::Result<OwnedFd> {
    let top = mount(&attach(image)?)?;
    Ok(rustix::fs::openat(top, folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

/// The mount is in no namespace, and goes with the descriptor.
pub fn mount(device: &Device) -> io::Result<OwnedFd> {
    let context = mount::fsopen("ext4", FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_set_string(&context, "source", &device.path)?;
    for flag in MOUNT_OPTIONS.split(',') {
        mount::fsconfig_set_flag(&context, flag)?;
    }
    mount::fsconfig_create(&context)?;
    let harmless = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, harmless)?)
}

/// The file gives back what is deleted, and is never filled with zeros.
pub const MOUNT_OPTIONS: &str = "discard,noinit_itable";
