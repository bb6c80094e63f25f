//! Writes a stream of files, folders and links.
//!
//! Each file appears only once all of it has come. A small new file is then written in place, which takes far
//! fewer system calls than an [`Upload`].

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use arenite_protocol::{ByteBuf, Refusal, Reply, TREE_CHUNK, TreeEntry, TreePart, WriteOptions, frame};
use rustix::fs::{Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::paths;
use super::upload::Upload;
use crate::disk::uploads::RoomCheck;

pub fn serve(mut frames: impl Read, host: &UnixStream, top: &Path, room: &RoomCheck<'_>) -> io::Result<()> {
    let mut writer = Writer { top, room, name: ByteBuf::new(), file: None };
    let mut has_failed = false;
    loop {
        let parts: Vec<TreePart> = frame::receive(&mut frames, frame::MAX_REQUEST)?;
        if parts.is_empty() {
            return frame::send(host, &Reply::Done);
        }
        if !has_failed && let Err(refusal) = parts.into_iter().try_for_each(|part| writer.add(part)) {
            has_failed = true;
            writer.file = None;
            let errno = match refusal {
                Refusal::Os(errno) => Some(errno),
                Refusal::NotRegularFile => None,
                _ => Some(Errno::INVAL.raw_os_error()),
            };
            frame::send(host, &Reply::Tree(vec![TreePart::Skipped { name: writer.name.clone(), errno }]))?;
        }
    }
}

struct Writer<'a> {
    top: &'a Path,
    room: &'a RoomCheck<'a>,
    /// Of the latest entry.
    name: ByteBuf,
    file: Option<IncomingFile>,
}

struct IncomingFile {
    path: PathBuf,
    entry: TreeEntry,
    left: u64,
    content: Content,
}

enum Content {
    Small(Vec<u8>),
    Large(Upload),
}

impl Writer<'_> {
    fn add(&mut self, part: TreePart) -> Result<(), Refusal> {
        match part {
            TreePart::Folder(entry) => {
                let path = self.begin(&entry.name);
                if !path.is_dir() {
                    self.room.check_path(&path)?;
                    fs::create_dir_all(path)?;
                }
            }
            TreePart::File { entry, size } => {
                let path = self.begin(&entry.name);
                self.room.check_path(&path)?;
                let content = if size <= TREE_CHUNK as u64 {
                    Content::Small(Vec::new())
                } else {
                    Content::Large(Upload::begin(&path, options(&entry))?)
                };
                self.file = Some(IncomingFile { path, entry, left: size, content });
            }
            TreePart::Data(bytes) => {
                let file = self.file.as_mut().ok_or(Refusal::Malformed)?;
                file.left = file.left.checked_sub(bytes.len() as u64).ok_or(Refusal::Malformed)?;
                match &mut file.content {
                    Content::Small(content) => content.extend_from_slice(&bytes),
                    Content::Large(upload) => {
                        self.room.check_path(&file.path)?;
                        upload.write(&bytes)?;
                    }
                }
            }
            TreePart::Link { name, target } => {
                let path = self.begin(&name);
                self.room.check_path(&path)?;
                paths::symlink(OsStr::from_bytes(&target).as_ref(), &path)?;
            }
            TreePart::HardLink { name, target } => {
                let path = self.begin(&name);
                self.room.check_path(&path)?;
                hard_link(&self.top.join(OsStr::from_bytes(&target)), &path)?;
            }
            TreePart::Skipped { .. } => {}
        }
        match self.file.take_if(|file| file.left == 0) {
            Some(file) => file.finish(),
            None => Ok(()),
        }
    }

    /// Returns the entry's path.
    fn begin(&mut self, name: &ByteBuf) -> PathBuf {
        self.name.clone_from(name);
        self.top.join(OsStr::from_bytes(name))
    }
}

impl IncomingFile {
    fn finish(self) -> Result<(), Refusal> {
        let upload = match self.content {
            Content::Large(upload) => upload,
            Content::Small(content) => {
                if let Ok(mut file) =
                    File::options().write(true).create_new(true).mode(0o600).open(&self.path)
                {
                    let written =
                        file.write_all(&content).and_then(|()| set_mode_and_time(&file, &self.entry));
                    if written.is_err() {
                        let _ = fs::remove_file(&self.path);
                    }
                    return Ok(written?);
                }
                // A replacement is synced to the disk, so a second copy of a tree would be slow.
                if let Some(file) = open_if_same(&self.path, &content)
                    && set_mode_and_time(&file, &self.entry).is_ok()
                {
                    return Ok(());
                }
                let mut upload = Upload::begin(&self.path, options(&self.entry))?;
                upload.write(&content)?;
                upload
            }
        };
        upload.commit()?;
        Ok(())
    }
}

fn options(entry: &TreeEntry) -> WriteOptions {
    WriteOptions { overwrite: true, mode: Some(entry.mode), modified: Some(entry.modified) }
}

fn set_mode_and_time(file: &File, entry: &TreeEntry) -> io::Result<()> {
    rustix::fs::fchmod(file, Mode::from_raw_mode(entry.mode & 0o777))?;
    let time = Timespec { tv_sec: entry.modified.seconds, tv_nsec: entry.modified.nanos.into() };
    Ok(rustix::fs::futimens(file, &Timestamps { last_access: time, last_modification: time })?)
}

/// The file at `path`, if it has this content and no other name.
fn open_if_same(path: &Path, content: &[u8]) -> Option<File> {
    let found = path.symlink_metadata().ok()?;
    if !found.is_file() || found.nlink() != 1 || found.len() != content.len() as u64 {
        return None;
    }
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let mut file = File::options().read(true).custom_flags(flags.bits() as i32).open(path).ok()?;
    let mut old = vec![0; content.len()];
    file.read_exact(&mut old).ok()?;
    (old == content).then_some(file)
}

fn hard_link(target: &Path, path: &Path) -> io::Result<()> {
    let wanted = target.symlink_metadata()?;
    if let Ok(found) = path.symlink_metadata() {
        // An archive that lists a file twice links it to itself.
        if (found.dev(), found.ino()) == (wanted.dev(), wanted.ino()) {
            return Ok(());
        }
        fs::remove_file(path)?;
    }
    paths::make_parents(path)?;
    fs::hard_link(target, path)
}
