//! A worker that carries out one connection's file requests, as a user of the sandbox and in its
//! mounts. It sees what a command would see, and nothing more.

mod describe;
mod listing;
mod paths;
mod read_tree;
mod rename;
pub mod sftp;
pub mod staging;
mod upload;
mod watch;
mod write_tree;
pub mod xattrs;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use arenite_protocol::{CHUNK, FileKind, FileRequest, IN_FLIGHT, Refusal, Reply, WriteOptions, frame};
use rustix::fs::OFlags;
use rustix::io::Errno;

use self::describe::Describer;
use self::listing::Lister;
use self::upload::Upload;
use self::watch::Watch;
use crate::accounts;
use crate::connection::Connection;
use crate::disk::uploads::RoomCheck;

/// Makes `folder` the root of this process, so that no path or link leads out of it.
pub fn confine_to(folder: &Path) -> io::Result<()> {
    staging::keep_descriptor_list()?;
    rustix::process::chroot(folder)?;
    Ok(rustix::process::chdir("/")?)
}

/// Without `has_accounts`, `/etc/passwd` is not the sandbox's, and is not read.
pub fn serve(
    connection: &Connection,
    entered: io::Result<()>,
    mut room: RoomCheck<'_>,
    has_accounts: bool,
) -> io::Result<()> {
    let (host, early) = connection.blocking()?;
    if let Err(error) = entered {
        return frame::send(host, &Reply::Refused(error.into()));
    }
    let _ = rustix::thread::set_name(c"arenite-files");
    let mut requests = early.chain(host);
    let mut worker = Worker {
        host,
        describer: Describer::default(),
        lister: Lister::default(),
        upload: None,
        opened: None,
        watch: None,
    };
    if !has_accounts {
        worker.describer.forget_names();
    }
    loop {
        // Requests that came with the opening are no longer on the socket, so do not wait there for them.
        if requests.get_ref().0.is_empty()
            && let Some(watch) = &mut worker.watch
        {
            watch.collect_until(host, false, &mut worker.describer)?;
        }
        let request = frame::receive(&mut requests, frame::MAX_REQUEST)?;
        if let FileRequest::WriteTree { path } = &request {
            write_tree::serve(&mut requests, host, as_path(path), &room)?;
            continue;
        }
        match room.check(&request).and_then(|()| worker.handle(request)) {
            Ok(None) => {}
            Ok(Some(reply)) => frame::send(host, &reply)?,
            // The rest of a failed upload may be on its way, and nothing could be done with it.
            Err(refusal) if worker.upload.take().is_some() => {
                return frame::send(host, &Reply::Refused(refusal));
            }
            Err(refusal) => frame::send(host, &Reply::Refused(refusal))?,
        }
    }
}

struct Worker<'a> {
    host: &'a UnixStream,
    describer: Describer,
    lister: Lister,
    upload: Option<Upload>,
    opened: Option<File>,
    watch: Option<Watch>,
}

fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

impl Worker<'_> {
    /// Returns the last reply, for a request that has one.
    fn handle(&mut self, request: FileRequest) -> Result<Option<Reply>, Refusal> {
        match request {
            FileRequest::MakeDir { path, parents } => {
                fs::DirBuilder::new().recursive(parents).create(as_path(&path))?
            }
            FileRequest::Symlink { path, target } => paths::symlink(as_path(&target), as_path(&path))?,
            FileRequest::Describe { path } => {
                return Ok(Some(Reply::Entry(self.describer.at(as_path(&path), &path)?)));
            }
            FileRequest::List { path, after, limit } => self.list(as_path(&path), &after, limit as usize)?,
            FileRequest::Walk { path } => self.walk(as_path(&path))?,
            FileRequest::ReadTree { path } => read_tree::send(self.host, as_path(&path))?,
            // It reads frames of its own, so `serve` has taken it.
            FileRequest::WriteTree { .. } => return Err(Refusal::Malformed),
            FileRequest::Rename { from, to, like_mv: true } => {
                rename::move_like_mv(as_path(&from), as_path(&to))?
            }
            FileRequest::Rename { from, to, like_mv: false } => {
                rename::rename_to_new(as_path(&from), as_path(&to))?
            }
            FileRequest::Remove { path, recursive } => paths::remove(as_path(&path), recursive)?,
            FileRequest::Write { path, options } => {
                self.upload = Some(Upload::begin(as_path(&path), options)?)
            }
            FileRequest::Overwrite { path, labels } => {
                let options = WriteOptions { overwrite: true, mode: None, modified: None };
                let mut upload = Upload::begin(as_path(&path), options)?;
                upload.keep_hard_links();
                upload.take_ownership();
                if let Some(prefix) = &self.describer.label_prefix {
                    upload.set_labels(prefix, labels);
                }
                self.upload = Some(upload);
            }
            FileRequest::Data(bytes) => {
                self.upload.as_mut().ok_or(Refusal::Malformed)?.write(&bytes)?;
                return Ok(None);
            }
            FileRequest::Commit => {
                let replaced = self.upload.take().ok_or(Refusal::Malformed)?.commit()?;
                return Ok(Some(Reply::Written { replaced }));
            }
            FileRequest::Open { path } => {
                // Without NONBLOCK, opening a FIFO would wait for a writer.
                let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
                let file =
                    match File::options().read(true).custom_flags(flags.bits() as i32).open(as_path(&path)) {
                        // Someone holds a lease on it, as the agent does on `/proc/meminfo`.
                        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                            File::open(as_path(&path))?
                        }
                        opened => opened?,
                    };
                let info = self.describer.of(&file.metadata()?, &path);
                self.opened = Some(file);
                return match info.kind() {
                    FileKind::File => Ok(Some(Reply::Entry(info))),
                    FileKind::Folder => Err(Refusal::Os(Errno::ISDIR.raw_os_error())),
                    _ => Err(Refusal::NotRegularFile),
                };
            }
            FileRequest::Read { offset, len } => self.read(offset, len)?,
            FileRequest::Change { path, owner, mode } => {
                paths::set_owner_and_mode(as_path(&path), owner, mode)?
            }
            FileRequest::HardLink { path, existing } => paths::hard_link(as_path(&existing), as_path(&path))?,
            FileRequest::MakeFifo { path } => paths::make_fifo(as_path(&path))?,
            FileRequest::SetTime { path, modified } => paths::set_time(as_path(&path), modified)?,
            FileRequest::UseNumericOwners => {
                self.describer.forget_names();
                return Ok(None);
            }
            FileRequest::SetLabelPrefix { prefix } => {
                self.describer.label_prefix = Some(prefix);
                return Ok(None);
            }
            FileRequest::Account { name } => {
                return Ok(Some(Reply::Account(accounts::find(&name).ok_or(Refusal::UnknownUser)?)));
            }
            FileRequest::Watch { path, recursive, describe } => {
                self.watch = Some(Watch::begin(as_path(&path), recursive, describe)?)
            }
            FileRequest::Changes { wait } => {
                let watch = self.watch.as_mut().ok_or(Refusal::Malformed)?;
                if wait {
                    watch.collect_until(self.host, true, &mut self.describer)?;
                }
                for change in watch.take(&mut self.describer)? {
                    frame::send(self.host, &Reply::Change(change))?;
                }
            }
        }
        Ok(Some(Reply::Done))
    }

    fn list(&mut self, folder: &Path, after: &[u8], limit: usize) -> io::Result<()> {
        let mut after = after.to_vec();
        let mut wanted = limit;
        // A short page would read as the last one, so others take the place of names that have gone.
        while wanted > 0 {
            let names = self.lister.page(folder, &after, wanted)?;
            let is_last = names.len() < wanted;
            for name in names {
                let info = match self.describer.at(&folder.join(as_path(&name)), &name) {
                    Ok(info) => Some(info),
                    Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                    Err(_) => Some(describe::unknown(&name)),
                };
                if let Some(info) = info {
                    frame::send(self.host, &Reply::Entry(info))?;
                    wanted -= 1;
                }
                after = name;
            }
            if is_last {
                break;
            }
        }
        Ok(())
    }

    /// A folder that cannot be read counts as empty.
    fn walk(&mut self, root: &Path) -> io::Result<()> {
        fs::read_dir(root)?;
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(root.join(&folder)).into_iter().flatten().map_while(Result::ok) {
                let name = folder.join(entry.file_name());
                let bytes = name.as_os_str().as_bytes();
                let info =
                    self.describer.at(&entry.path(), bytes).unwrap_or_else(|_| describe::unknown(bytes));
                if info.kind() == FileKind::Folder {
                    folders.push(name);
                }
                frame::send(self.host, &Reply::Entry(info))?;
            }
        }
        Ok(())
    }

    fn read(&mut self, mut offset: u64, len: u64) -> Result<(), Refusal> {
        let file = self.opened.as_ref().ok_or(Refusal::Malformed)?;
        let end = offset.saturating_add(len);
        let _ = rustix::net::sockopt::set_socket_send_buffer_size(self.host, IN_FLIGHT);
        while offset < end {
            let mut bytes = vec![0; (end - offset).min(CHUNK as u64) as usize];
            let read = file.read_at(&mut bytes, offset)?;
            if read == 0 {
                break;
            }
            bytes.truncate(read);
            offset += read as u64;
            frame::send(self.host, &Reply::Data(bytes.into()))?;
        }
        Ok(())
    }
}
