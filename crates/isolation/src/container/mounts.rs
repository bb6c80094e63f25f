//! Carries out a plan's steps, in the child's own mount namespace.

use std::cell::Cell;
use std::ffi::CString;
use std::fs;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use arenite_protocol::Launch;
use arenite_sys::descriptors::path_of;
use rustix::fs::{AtFlags, CWD, FileType, Gid, Mode, OFlags, ResolveFlags, Uid, mkdirat, openat, openat2};
use rustix::io::Errno;
use rustix::mount::{
    self, MountAttrFlags, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};
use rustix::process;
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::step::{OwnedFolder, PERSISTENT, PLAIN, ROOT, Step, staged};
use super::{fill, mask};
use crate::boot::{BootFailure, During};
use crate::disk::MOUNT_OPTIONS;
use crate::{MemoryFile, Script};

pub fn apply(steps: &[Step], id_maps: &[OwnedFd], tell_launcher: impl Fn(Launch)) -> Result<(), BootFailure> {
    process::umask(Mode::empty());
    Builder { id_maps, tell_launcher: &tell_launcher, reported_bytes: Cell::new(0) }.all(steps)
}

/// Makes a mount of the staging folder the root, and lets go of the host's mounts.
pub fn pivot_root(root: &str) -> io::Result<()> {
    process::chdir(root)?;
    process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    Ok(process::chdir("/")?)
}

struct Builder<'a> {
    id_maps: &'a [OwnedFd],
    tell_launcher: &'a dyn Fn(Launch),
    reported_bytes: Cell<usize>,
}

impl Builder<'_> {
    fn all(&self, steps: &[Step]) -> Result<(), BootFailure> {
        for step in steps {
            self.one(step)?;
        }
        Ok(())
    }

    fn one(&self, step: &Step) -> Result<(), BootFailure> {
        let shown =
            |path: &Path| Path::new("/").join(path.strip_prefix(ROOT).unwrap_or(path)).display().to_string();
        let done = match step {
            Step::FirstOf(ways) => {
                let Some((last, preferred)) = ways.split_last() else { return Ok(()) };
                for way in preferred {
                    if self.all(way).is_ok() {
                        return Ok(());
                    }
                }
                return self.all(last);
            }
            Step::MountAs { reader, step } => {
                return with_rights_of(*reader, || self.one(step)).during("change ids for a mount")?;
            }
            Step::Stage(at) => stage(at),
            Step::Folder(path, mode) => match mkdirat(CWD, path, Mode::from_raw_mode(*mode)) {
                Err(Errno::EXIST) => Ok(()),
                made => made.map_err(Into::into),
            },
            Step::File(path, text) => fs::write(path, text),
            Step::PublicFile(path, content) => fs::write(path, content)
                .and_then(|()| Ok(rustix::fs::chmod(path, Mode::from_raw_mode(0o644))?)),
            Step::Link { at, to } => std::os::unix::fs::symlink(to, at),
            Step::Device(path, major, minor) => {
                let number = rustix::fs::makedev(*major, *minor);
                rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, Mode::from_raw_mode(0o666), number)
                    .map_err(Into::into)
            }
            Step::EnsureFolder(folder) => ensure_folder(ROOT, folder, ResolveFlags::empty()).map(drop),
            Step::Home(folder) => mount_home(folder),
            Step::RestoreOwnerAccess(path) => {
                fs::File::open(path).and_then(|folder| restore_owner_access(&folder.into()))
            }
            Step::Append(path, text) => append(path, text),
            Step::Script(script, owner) => write_script(script, *owner),
            Step::Remove(path) => fs::remove_dir_all(path).or(Ok(())),
            Step::Disk { device, at } => mount_disk(device, at),
            Step::Mask { layer, lower, files } => mask::make(layer, lower, files),
            // Without its errno, as below.
            Step::FillVolume { from, to, most_bytes } => fill_volume(from, to, *most_bytes)
                .map_err(|cause| io::Error::other(arenite_common::plain(&cause))),
            Step::Chown(path, (uid, gid)) => std::os::unix::fs::lchown(path, Some(*uid), Some(*gid)),
            Step::Copy { from, to, owner } => copy_tree(from, to, *owner),
            Step::Mount { kind, at, flags, options } => mount_new(kind, at, *flags, options),
            // The errno is dropped for a folder that the caller chose, so that the back end is not taken for unavailable.
            Step::Bind { from, at, flags, id_map, by_caller, follow_links } => {
                clone_tree(from, *follow_links)
                    .and_then(|tree| self.bind(tree, at, *flags, *id_map, *by_caller))
                    .map_err(|cause| if *by_caller { io::Error::other(cause.to_string()) } else { cause })
            }
            Step::BindWithin { within, path, at, flags } => clone_tree_within(within, path)
                .and_then(|tree| self.bind(tree, &staged(at), *flags, None, true))
                .map_err(|cause| io::Error::other(arenite_common::plain(&cause))),
            Step::MemoryFile(path, file) => write_memory_file(path, file),
            Step::ReportAdded { path, bytes } => self.report_added(path, *bytes),
            Step::CheckExecutable(path) => {
                rustix::fs::accessat(CWD, path, rustix::fs::Access::EXEC_OK, AtFlags::EACCESS)
                    .map_err(Into::into)
            }
            Step::Sysctl(name, value) => set_sysctl(name, value).or(Ok(())),
            Step::Warn(warning) => {
                (self.tell_launcher)(Launch::Warning(warning.clone()));
                Ok(())
            }
            Step::ReportInMemory => {
                (self.tell_launcher)(Launch::RootfsInMemory);
                Ok(())
            }
        };
        done.map_err(|cause| {
            let file_system = if let Step::Mount { kind, .. } = step { Some(kind.to_string()) } else { None };
            let step = match step {
                Step::Mount { kind, at, .. } => format!("mount {kind} on {}", shown(at)),
                Step::Bind { from, at, .. } => format!("mount {} on {}", from.display(), shown(at)),
                Step::BindWithin { at, .. } | Step::ReportAdded { path: at, .. } => {
                    format!("make the mount at {at:?}")
                }
                Step::EnsureFolder(OwnedFolder { path, .. }) => format!("make the folder {path:?}"),
                Step::Home(OwnedFolder { path, .. }) => {
                    format!("mount the home, which must be a folder, on {path:?}")
                }
                Step::Append(path, _) => format!("add a line to {path:?}"),
                Step::Script(Script { path, .. }, _) => format!("write {path:?}"),
                Step::FillVolume { from, .. } => format!("copy the image's {from:?} into its volume"),
                Step::Mask { .. } => "hide the project's secrets".into(),
                Step::PublicFile(path, _) => format!("write {path:?}"),
                Step::Stage(_) => "mount a staging folder".into(),
                other => format!("build the root file system ({other:?})"),
            };
            BootFailure { step, cause, file_system }
        })
    }

    fn report_added(&self, path: &Path, bytes: u64) -> io::Result<()> {
        // The launcher reads the reports only later, so they have to fit in its socket.
        const MOST_BYTES: usize = 64 << 10;
        for path in missing_parts(path)? {
            self.reported_bytes.set(self.reported_bytes.get() + path.as_os_str().len() + 16);
            if self.reported_bytes.get() > MOST_BYTES {
                return Err(io::Error::other("the mounts' targets lie too deep"));
            }
            (self.tell_launcher)(Launch::Adding { path, bytes });
        }
        Ok(())
    }

    fn bind(
        &self,
        tree: OwnedFd,
        at: &Path,
        flags: MountAttrFlags,
        id_map: Option<usize>,
        by_caller: bool,
    ) -> io::Result<()> {
        arenite_sys::mounts::restrict_tree(
            tree.as_fd(),
            flags,
            id_map.map(|index| self.id_maps[index].as_fd()),
        )?;
        let (base, path) = match at.strip_prefix(ROOT) {
            Ok(inside) => (ROOT, inside),
            Err(_) => (".", at),
        };
        let is_folder = FileType::from_raw_mode(rustix::fs::fstat(&tree)?.st_mode).is_dir();
        let within = RootedPaths::new(base, ResolveFlags::empty())?;
        let point = within.find_or_make(path, is_folder)?;
        if by_caller && within.is_reserved(&point)? {
            return Err(Errno::LOOP.into());
        }
        attach(&tree, &point)
    }
}

/// A detached copy of the mounts at and below `from`.
fn clone_tree(from: &Path, follow_links: bool) -> io::Result<OwnedFd> {
    let whole =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    if follow_links {
        return Ok(mount::open_tree(CWD, from, whole)?);
    }
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let source = rustix::fs::openat2(CWD, from, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    Ok(mount::open_tree(source, "", whole | OpenTreeFlags::AT_EMPTY_PATH)?)
}

fn clone_tree_within(within: &Path, path: &Path) -> io::Result<OwnedFd> {
    let source =
        RootedPaths::new(within, ResolveFlags::empty())?.open(path, OFlags::PATH).map_err(|errno| {
            io::Error::other(format!("its source {path:?}: {}", arenite_common::plain(&errno.into())))
        })?;
    let itself =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(mount::open_tree(source, "", itself)?)
}

fn fill_volume(from: &Path, to: &Path, most_bytes: u64) -> io::Result<()> {
    match RootedPaths::new(ROOT, ResolveFlags::empty())?.open(from, OFlags::DIRECTORY) {
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(()),
        source => fill::fill_if_empty(source?.into(), fs::File::open(to)?, most_bytes),
    }
}

fn write_memory_file(path: &Path, MemoryFile { content, owner, mode }: &MemoryFile) -> io::Result<()> {
    fs::write(path, content)?;
    match std::os::unix::fs::lchown(path, Some(owner.uid), Some(owner.gid)) {
        // A sandbox with only one id.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
        given => given?,
    }
    Ok(rustix::fs::chmod(path, Mode::from_raw_mode(*mode))?)
}

/// The folders above a path of the sandbox that do not exist, and the path itself, as they lie behind all links.
fn missing_parts(path: &Path) -> io::Result<Vec<PathBuf>> {
    let within = RootedPaths::new(ROOT, ResolveFlags::empty())?;
    let root = fs::read_link(path_of(&within.0))?;
    let mut missing = Vec::new();
    for existing in path.ancestors() {
        let Ok(found) = within.open(existing, OFlags::PATH) else { continue };
        let real = fs::read_link(path_of(&found))?;
        let mut reached = real.strip_prefix(&root).map_err(io::Error::other)?.to_owned();
        for name in path.strip_prefix(existing).map_err(io::Error::other)? {
            reached.push(name);
            missing.push(reached.clone());
        }
        break;
    }
    Ok(missing)
}

fn mount_disk(device: &Path, at: &Path) -> io::Result<()> {
    Ok(mount::mount(device, at, "ext4", PLAIN, CString::new(MOUNT_OPTIONS)?.as_c_str())?)
}

fn attach(tree: &OwnedFd, point: &OwnedFd) -> io::Result<()> {
    let by_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", point, "", by_descriptor)?)
}

fn ensure_folder(
    base: &str,
    OwnedFolder { path, owner, take_from }: &OwnedFolder,
    rule: ResolveFlags,
) -> io::Result<OwnedFd> {
    let within = RootedPaths::new(base, rule)?;
    let (folder, give) = match within.open(path, OFlags::PATH | OFlags::DIRECTORY) {
        Err(Errno::NOENT) => (within.find_or_make(path, true)?, true),
        found => {
            let folder = found?;
            let take = Some(rustix::fs::fstat(&folder)?.st_uid) == *take_from;
            (folder, take)
        }
    };
    if give {
        let (uid, gid) = (Uid::from_raw_unchecked(owner.0), Gid::from_raw_unchecked(owner.1));
        rustix::fs::chownat(&folder, "", Some(uid), Some(gid), AtFlags::EMPTY_PATH)?;
    }
    Ok(folder)
}

fn mount_home(home: &OwnedFolder) -> io::Result<()> {
    let folder = ensure_folder(PERSISTENT, home, ResolveFlags::NO_SYMLINKS)?;
    restore_owner_access(&openat(&folder, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)?;
    let itself =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
    let point = RootedPaths::new(ROOT, ResolveFlags::NO_SYMLINKS)?.find_or_make(&home.path, true)?;
    attach(&mount::open_tree(folder, "", itself)?, &point)
}

/// A user who has closed its own home could not even run the command that opens it.
fn restore_owner_access(folder: &OwnedFd) -> io::Result<()> {
    let mode = Mode::from_raw_mode(rustix::fs::fstat(folder)?.st_mode);
    if !mode.contains(Mode::RWXU) {
        rustix::fs::fchmod(folder, mode | Mode::RWXU)?;
    }
    Ok(())
}

fn set_sysctl(name: &str, value: &str) -> io::Result<()> {
    let setting = RootedPaths::new(ROOT, ResolveFlags::NO_SYMLINKS)?
        .open(&Path::new("proc/sys").join(name), OFlags::WRONLY)?;
    fs::File::from(setting).write_all(value.as_bytes())
}

fn append(path: &Path, text: &str) -> io::Result<()> {
    let within = RootedPaths::new(ROOT, ResolveFlags::empty())?;
    within.find_or_make(path, false)?;
    let mut table = within.open(path, OFlags::RDWR | OFlags::APPEND | OFlags::NONBLOCK)?.into();
    arenite_protocol::append_account(&mut table, text)
}

fn write_script(Script { path, text }: &Script, (uid, gid): (u32, u32)) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let parent = RootedPaths::new(ROOT, ResolveFlags::empty())?.find_or_make(parent, true)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = fs::File::from(openat(parent, name, flags, Mode::from_raw_mode(0o755))?);
    file.write_all(text)?;
    std::os::unix::fs::fchown(file, Some(uid), Some(gid))
}

fn stage(at: &Path) -> io::Result<()> {
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    mount_new("tmpfs", at, MountFlags::NOSUID | MountFlags::NODEV, "mode=755")?;
    Ok(process::chdir(at)?)
}

fn mount_new(kind: &str, at: &Path, flags: MountFlags, options: &str) -> io::Result<()> {
    // No layer can have a link at such a place. If one did, this would mount on a folder of the host.
    if at.is_symlink() {
        return Err(Errno::LOOP.into());
    }
    Ok(mount::mount(kind, at, kind, flags, CString::new(options)?.as_c_str())?)
}

/// Resolves paths as if a folder were the root. A link in an image, a home or a mounted folder
/// therefore leads nowhere on the host.
struct RootedPaths(OwnedFd, ResolveFlags);

impl RootedPaths {
    fn new(base: impl AsRef<Path>, rule: ResolveFlags) -> Result<Self, Errno> {
        let base = openat(CWD, base.as_ref(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self(base, rule | ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS))
    }

    fn open(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        loop {
            match openat2(&self.0, Path::new("/").join(path), flags | OFlags::CLOEXEC, Mode::empty(), self.1)
            {
                // Any mount or rename on the machine can make the kernel unsure of a `..`.
                Err(Errno::AGAIN) => {}
                opened => break opened,
            }
        }
    }

    /// Whether later steps of the launch rely on what lies at `point`.
    fn is_reserved(&self, point: &OwnedFd) -> io::Result<bool> {
        let root = fs::read_link(path_of(&self.0))?;
        let point = fs::read_link(path_of(point))?;
        Ok(point == root || ["proc", "sys"].iter().any(|name| point.starts_with(root.join(name))))
    }

    fn find_or_make(&self, path: &Path, is_folder: bool) -> Result<OwnedFd, Errno> {
        match (self.open(path, OFlags::PATH), path.parent(), path.file_name()) {
            (Err(Errno::NOENT), Some(parent), Some(name)) => {
                let parent = self.find_or_make(parent, true)?;
                if is_folder {
                    mkdirat(parent, name, Mode::from_raw_mode(0o755))?;
                } else {
                    rustix::fs::mknodat(parent, name, FileType::RegularFile, Mode::from_raw_mode(0o644), 0)?;
                }
                self.open(path, OFlags::PATH)
            }
            (opened, ..) => opened,
        }
    }
}

/// Runs `action` with `id`'s rights to files, and no capability that overrides them.
fn with_rights_of<T>(id: u32, action: impl FnOnce() -> T) -> io::Result<T> {
    use arenite_sys::credentials::act_on_files_as;
    let full = thread::capabilities(None)?;
    let before = act_on_files_as(id, id)?;
    let overrides = CapabilitySet::DAC_OVERRIDE | CapabilitySet::DAC_READ_SEARCH | CapabilitySet::FOWNER;
    thread::set_capabilities(None, CapabilitySets { effective: full.effective - overrides, ..full })?;
    let outcome = action();
    thread::set_capabilities(None, full)?;
    act_on_files_as(before.0, before.1)?;
    Ok(outcome)
}

/// Each entry is read through a descriptor, so one that turns into a link meanwhile leads nowhere.
fn copy_tree(from: &Path, to: &Path, owner: Option<(u32, u32)>) -> io::Result<()> {
    let held =
        fs::File::from(openat(CWD, from, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?);
    let found = held.metadata()?;
    let from = path_of(&held);
    if found.is_symlink() {
        rustix::fs::symlinkat(rustix::fs::readlinkat(&held, "", Vec::new())?, CWD, to)?;
    } else if found.is_file() {
        fs::copy(from, to)?;
        fs::File::open(to)?.set_modified(found.modified()?)?;
    } else if found.is_dir() {
        fs::create_dir_all(to)?;
        for name in
            fs::read_dir(&from)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?
        {
            copy_tree(&from.join(&name), &to.join(name), owner)?;
        }
        fs::set_permissions(to, found.permissions())?;
    } else {
        return Ok(());
    }
    if let Some((uid, gid)) = owner {
        std::os::unix::fs::lchown(to, Some(uid), Some(gid))?;
    }
    Ok(())
}
