//! Writes a file so that it appears whole or not at all, or else in place.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use arenite_protocol::{Refusal, WriteOptions};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;

pub struct Upload {
    file: File,
    destination: PathBuf,
    options: WriteOptions,
    /// The name that the file has just before it takes its place, or all along on a file system
    /// without nameless files.
    staging: PathBuf,
    named: bool,
}

impl Upload {
    pub fn begin(path: &Path, mut options: WriteOptions) -> Result<Self, Refusal> {
        if !options.overwrite && fs::symlink_metadata(path).is_ok() {
            return Err(io::Error::from(Errno::EXIST).into());
        }
        let destination = behind_links(path)?;
        match fs::metadata(&destination) {
            Ok(old) if old.is_dir() => return Err(io::Error::from(Errno::ISDIR).into()),
            Ok(old) if !old.is_file() => return Err(Refusal::NotRegularFile),
            // A rename would ask only the folder.
            Ok(old) if options.mode.is_none() => {
                rustix::fs::access(&destination, rustix::fs::Access::WRITE_OK).map_err(io::Error::from)?;
                options.mode = Some(old.mode());
            }
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => super::make_parents(&destination)?,
            Err(error) => return Err(error.into()),
        }
        let folder = destination.parent().ok_or(Refusal::Malformed)?;
        let staging = staging_beside(&destination)?;
        let mut open = File::options();
        open.write(true).mode(0o600);
        let (file, named) = match open.clone().custom_flags(OFlags::TMPFILE.bits() as i32).open(folder) {
            Ok(file) => (file, false),
            Err(_) => (open.create_new(true).open(&staging)?, true),
        };
        Ok(Self { file, destination, options, staging, named })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)
    }

    /// Returns whether a file was replaced.
    pub fn commit(mut self) -> io::Result<bool> {
        rustix::fs::fchmod(&self.file, Mode::from_raw_mode(self.options.mode.unwrap_or(0o644) & 0o777))?;
        if let Some(time) = self.options.modified {
            let time = Timespec { tv_sec: time.seconds, tv_nsec: time.nanos.into() };
            rustix::fs::futimens(&self.file, &Timestamps { last_access: time, last_modification: time })?;
        }
        if !self.named {
            let nameless = format!("/proc/self/fd/{}", self.file.as_raw_fd());
            rustix::fs::linkat(CWD, nameless, CWD, &self.staging, AtFlags::SYMLINK_FOLLOW)?;
            self.named = true;
        }
        let replaced = fs::symlink_metadata(&self.destination).is_ok();
        if self.options.overwrite {
            fs::rename(&self.staging, &self.destination)?;
        } else {
            super::relocation::rename_to_new(&self.staging, &self.destination)?;
        }
        self.named = false;
        Ok(replaced)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if self.named {
            let _ = fs::remove_file(&self.staging);
        }
    }
}

pub fn staging_beside(path: &Path) -> io::Result<PathBuf> {
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    Ok(path.with_file_name(format!(".upload-{:016x}", u64::from_ne_bytes(random))))
}

/// Opens a file of ours at `path`, and says whether there was one before.
pub fn in_place(path: &Path) -> Result<(File, bool), Refusal> {
    let existed = match fs::metadata(path) {
        Ok(old) if !old.is_file() && !old.is_dir() => return Err(Refusal::NotRegularFile),
        Ok(_) => true,
        Err(_) => super::make_parents(&behind_links(path)?).map(|()| false)?,
    };
    let at_once = OFlags::NONBLOCK.bits() as i32;
    let file = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o644)
        .custom_flags(at_once)
        .open(path)?;
    // Some files, such as those in /proc, keep their owner.
    let _ = rustix::fs::fchown(&file, Some(rustix::process::geteuid()), Some(rustix::process::getegid()));
    Ok((file, existed))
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
