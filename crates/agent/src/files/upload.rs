//! Writes a file so that it appears whole or not at all.
//!
//! The destination is not touched until all the content has come. Then a new file, with the old one's mode,
//! owner and attributes, is renamed over it. Where a rename cannot do that, the content is copied in.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown, lchown};
use std::path::{Path, PathBuf};

use arenite_protocol::{Refusal, WriteOptions};
use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};

use super::staging::{Staged, move_content};
use super::xattrs;

const NEW_FILE_MODE: u32 = 0o644;

pub struct Upload {
    staged: Staged,
    target: Target,
}

struct Target {
    path: PathBuf,
    options: WriteOptions,
    /// A prefix, and the only labels with it that the file is to have.
    labels: Option<(String, Vec<(String, String)>)>,
    /// Whether the old file's other names are to show the new content too.
    keeps_hard_links: bool,
    /// Whether a replaced file becomes ours, or keeps its owner.
    takes_ownership: bool,
    /// Whether no file can be made beside it.
    folder_is_closed: bool,
}

impl Upload {
    pub fn begin(path: &Path, options: WriteOptions) -> Result<Self, Refusal> {
        if !options.overwrite && fs::symlink_metadata(path).is_ok() {
            return Err(io::Error::from(Errno::EXIST).into());
        }
        let path = behind_links(path)?;
        match fs::metadata(&path) {
            Ok(old) if old.is_dir() => return Err(io::Error::from(Errno::ISDIR).into()),
            Ok(old) if !old.is_file() => return Err(Refusal::NotRegularFile),
            // A rename would ask only the folder.
            Ok(_) if options.mode.is_none() => check_writable(&path)?,
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => super::paths::make_parents(&path)?,
            Err(error) => return Err(error.into()),
        }
        let (staged, folder_is_closed) = match Staged::beside(&path) {
            Ok(staged) => (staged, false),
            Err(error) if is_closed_folder(&error) && check_writable(&path).is_ok() => {
                (Staged::in_memory()?, true)
            }
            Err(error) => return Err(error.into()),
        };
        let target = Target {
            path,
            options,
            labels: None,
            keeps_hard_links: false,
            takes_ownership: false,
            folder_is_closed,
        };
        Ok(Self { staged, target })
    }

    pub fn set_labels(&mut self, prefix: &str, labels: Vec<(String, String)>) {
        self.target.labels = Some((prefix.into(), labels));
    }

    pub fn keep_hard_links(&mut self) {
        self.target.keeps_hard_links = true;
    }

    pub fn take_ownership(&mut self) {
        self.target.takes_ownership = true;
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.staged.file.write_all(bytes)
    }

    /// Returns whether a file was replaced.
    pub fn commit(self) -> io::Result<bool> {
        let Self { staged, target } = self;
        match fs::symlink_metadata(&target.path) {
            Ok(_) if !target.options.overwrite => Err(Errno::EXIST.into()),
            Ok(old) if old.is_file() => {
                target.replace(staged, &old)?;
                Ok(true)
            }
            _ => {
                target.create(staged)?;
                Ok(false)
            }
        }
    }
}

impl Target {
    fn create(&self, staged: Staged) -> io::Result<()> {
        if staged.can_be_linked {
            self.apply_labels(&staged.file)?;
            self.apply_mode_and_time(&staged.file, NEW_FILE_MODE)?;
            if staged.link(&self.path).is_ok() {
                self.announce_write();
                return Ok(());
            }
        }
        let (file, name) = staged.into_named(&self.path)?;
        self.apply_labels(&file)?;
        self.apply_mode_and_time(&file, NEW_FILE_MODE)?;
        // To a watcher, a link is a new file and a rename is a change to an old one.
        if fs::hard_link(&name.0, &self.path).is_ok() {
            drop(name);
            self.announce_write();
            Ok(())
        } else if self.options.overwrite {
            fs::rename(&name.0, &self.path)
        } else {
            super::rename::rename_to_new(&name.0, &self.path)
        }
    }

    fn replace(&self, staged: Staged, old: &Metadata) -> io::Result<()> {
        if self.folder_is_closed || (self.keeps_hard_links && old.nlink() > 1) {
            return self.copy_in(&staged.file, old);
        }
        // The slow part of the sync, while there is still no name to leave behind.
        staged.flush()?;
        let (file, name) = staged.into_named(&self.path)?;
        xattrs::inherit_attributes(&self.path, &file);
        self.apply_labels(&file)?;
        if !self.takes_ownership && !copy_owner(&file, old)? && check_writable(&self.path).is_ok() {
            drop(name);
            return self.copy_in(&file, old);
        }
        self.apply_mode_and_time(&file, old.mode())?;
        // Otherwise a power cut could keep the rename and lose the content.
        file.sync_data()?;
        match fs::rename(&name.0, &self.path) {
            // The file is a mount point.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                drop(name);
                self.copy_in(&file, old)
            }
            renamed => renamed,
        }
    }

    /// Writes over the old file, which stays the same file.
    fn copy_in(&self, content: &File, old: &Metadata) -> io::Result<()> {
        let flags = OFlags::NONBLOCK | OFlags::NOFOLLOW;
        let file = File::options().write(true).custom_flags(flags.bits() as i32).open(&self.path)?;
        let len = content.metadata()?.len();
        // First the steps that need room, so that a full disk costs none of the old content.
        if let Err(error) = move_content(content, &file, old.len()).and_then(|()| self.apply_labels(&file)) {
            let _ = file.set_len(old.len());
            return Err(error);
        }
        move_content(content, &file, 0)?;
        if len < old.len() {
            file.set_len(len)?;
        }
        if self.takes_ownership {
            // Some files, such as those in /proc, keep their owner.
            let _ = fchown(&file, Some(geteuid().as_raw()), Some(getegid().as_raw()));
        }
        if self.options.mode.is_some() || self.options.modified.is_some() {
            // Only its owner may set these.
            let _ = self.apply_mode_and_time(&file, old.mode());
        }
        match rustix::fs::fdatasync(&file) {
            // A file in /proc has nothing to sync.
            Ok(()) | Err(Errno::INVAL) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn apply_labels(&self, file: &File) -> io::Result<()> {
        match &self.labels {
            Some((prefix, labels)) => xattrs::replace(file, prefix, labels),
            None => Ok(()),
        }
    }

    fn apply_mode_and_time(&self, file: &File, default_mode: u32) -> io::Result<()> {
        rustix::fs::fchmod(file, Mode::from_raw_mode(self.options.mode.unwrap_or(default_mode) & 0o777))?;
        if let Some(time) = self.options.modified {
            let time = Timespec { tv_sec: time.seconds, tv_nsec: time.nanos.into() };
            rustix::fs::futimens(file, &Timestamps { last_access: time, last_modification: time })?;
        }
        Ok(())
    }

    /// The file had its content before it had its name, so watchers have seen only its creation. Setting the
    /// owner and the modification time again gives them the other events of an ordinary write.
    fn announce_write(&self) {
        let _ = lchown(&self.path, Some(geteuid().as_raw()), None);
        let last_modification = match self.options.modified {
            Some(time) => Timespec { tv_sec: time.seconds, tv_nsec: time.nanos.into() },
            None => Timespec { tv_sec: 0, tv_nsec: UTIME_NOW },
        };
        let times =
            Timestamps { last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT }, last_modification };
        let _ = rustix::fs::utimensat(CWD, &self.path, &times, AtFlags::SYMLINK_NOFOLLOW);
    }
}

/// Gives `file` the owner and group of `old`, and says whether that could be done.
fn copy_owner(file: &File, old: &Metadata) -> io::Result<bool> {
    let new = file.metadata()?;
    if (new.uid(), new.gid()) == (old.uid(), old.gid()) {
        return Ok(true);
    }
    Ok(fchown(file, Some(old.uid()), Some(old.gid())).is_ok())
}

fn check_writable(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::access(path, Access::WRITE_OK)?)
}

fn is_closed_folder(error: &io::Error) -> bool {
    use io::ErrorKind::{NotFound, PermissionDenied, ReadOnlyFilesystem};
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | NotFound)
}

/// Where a write to `path` lands: as with `>`, a link is written through, even a dangling one.
fn behind_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..40 {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(Errno::LOOP.into())
}
