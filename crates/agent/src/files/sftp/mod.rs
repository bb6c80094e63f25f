//! A worker that speaks SFTP, so that no image needs a server for it. Each request is about one system call, made as
//! a user of the sandbox. The host only passes the bytes on.

mod long_name;
mod wire;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions, ReadDir};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use arenite_protocol::{IN_FLIGHT, Reply, frame};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;

use self::wire::{Attributes, Fields, LONGEST_DATA, LONGEST_PACKET, Packet, open, reply, request};
use super::describe::Describer;
use super::rename::rename_to_new;
use crate::connection::Connection;
use crate::disk::uploads::RoomCheck;

const VERSION: u32 = 3;
const MOST_HANDLES: usize = 256;
const NAMES_A_PACKET: usize = 100;

/// With the version of each.
const EXTENSIONS: [(&str, &str); 6] = [
    ("posix-rename@openssh.com", "1"),
    ("statvfs@openssh.com", "2"),
    ("hardlink@openssh.com", "1"),
    ("fsync@openssh.com", "1"),
    ("limits@openssh.com", "1"),
    ("expand-path@openssh.com", "1"),
];

pub fn serve(
    connection: &Connection,
    entered: io::Result<()>,
    home: &str,
    room: &RoomCheck<'_>,
) -> io::Result<()> {
    let (mut host, early) = connection.blocking()?;
    if let Err(error) = entered {
        return frame::send(host, &Reply::Refused(error.into()));
    }
    let _ = rustix::thread::set_name(c"arenite-sftp");
    let _ = rustix::net::sockopt::set_socket_send_buffer_size(host, IN_FLIGHT);
    frame::send(host, &Reply::Done)?;
    let mut server = Server {
        home: home.as_ref(),
        room,
        describer: Describer::default(),
        handles: BTreeMap::new(),
        opened: 0,
    };
    let mut requests = early.chain(host);
    let mut packet = Vec::new();
    loop {
        wire::receive(&mut requests, &mut packet)?;
        let mut fields = Fields(&packet);
        let (kind, id) = (fields.u8()?, fields.u32()?);
        // The first exchange has the version where the others have an id.
        let answer = if kind == request::INIT {
            greeting().finish(VERSION)
        } else {
            server.answer(kind, fields).unwrap_or_else(|error| Packet::failure(&error)).finish(id)
        };
        host.write_all(&answer)?;
    }
}

fn greeting() -> Packet {
    let mut packet = Packet::new(reply::VERSION);
    for (name, version) in EXTENSIONS {
        packet = packet.string(name.as_bytes()).string(version.as_bytes());
    }
    packet
}

enum Handle {
    File(File, PathBuf),
    Folder(ReadDir),
}

struct Server<'a> {
    home: &'a Path,
    room: &'a RoomCheck<'a>,
    describer: Describer,
    handles: BTreeMap<u64, Handle>,
    /// How many handles there have been.
    opened: u64,
}

impl Server<'_> {
    fn answer(&mut self, kind: u8, mut fields: Fields<'_>) -> io::Result<Packet> {
        let fields = &mut fields;
        let describe = |found| Ok(Packet::new(reply::ATTRS).attributes(&found));
        match kind {
            request::OPEN => {
                let path = self.path(fields)?;
                let file = self.open(&path, fields.u32()?, &fields.attributes()?)?;
                return self.add_handle(Handle::File(file, path));
            }
            request::OPENDIR => return self.add_handle(Handle::Folder(fs::read_dir(self.path(fields)?)?)),
            request::CLOSE => drop(self.handles.remove(&handle_number(fields)?).ok_or(Errno::BADF)?),
            request::READ => return read(self.file(fields)?.0, fields.u64()?, fields.u32()?),
            request::WRITE => {
                let (file, path) = self.file(fields)?;
                self.room.check_path(path)?;
                // A watched disk limit could not count a file that has no name.
                if file.metadata()?.nlink() == 0 {
                    return Err(Errno::NOENT.into());
                }
                let offset = fields.u64()?;
                file.write_all_at(fields.string()?, offset)?;
            }
            request::READDIR => return self.list(handle_number(fields)?),
            request::STAT => return describe(self.path(fields)?.metadata()?),
            request::LSTAT => return describe(self.path(fields)?.symlink_metadata()?),
            request::FSTAT => return describe(self.file(fields)?.0.metadata()?),
            request::SETSTAT => set_on_path(&self.path(fields)?, &fields.attributes()?)?,
            request::FSETSTAT => set_on_file(self.file(fields)?.0, &fields.attributes()?)?,
            request::REMOVE => fs::remove_file(self.path(fields)?)?,
            request::RMDIR => fs::remove_dir(self.path(fields)?)?,
            request::MKDIR => {
                let path = self.new_path(fields)?;
                DirBuilder::new().mode(fields.attributes()?.mode.unwrap_or(0o777)).create(path)?;
            }
            request::REALPATH => return real_path(&self.path(fields)?),
            request::RENAME => rename_to_new(&self.path(fields)?, &self.path(fields)?)?,
            request::READLINK => {
                return Ok(Packet::name(self.path(fields)?.read_link()?.as_os_str().as_bytes()));
            }
            // In OpenSSH's order, which every client follows. The specification has the reverse.
            request::SYMLINK => {
                std::os::unix::fs::symlink(OsStr::from_bytes(fields.string()?), self.new_path(fields)?)?
            }
            request::EXTENDED => return self.answer_extension(fields),
            _ => return Err(io::ErrorKind::Unsupported.into()),
        }
        Ok(Packet::ok())
    }

    fn answer_extension(&mut self, fields: &mut Fields<'_>) -> io::Result<Packet> {
        let numbers =
            |numbers: &[u64]| Ok(numbers.iter().copied().fold(Packet::new(reply::EXTENDED), Packet::u64));
        match fields.string()? {
            b"posix-rename@openssh.com" => fs::rename(self.path(fields)?, self.path(fields)?)?,
            b"hardlink@openssh.com" => fs::hard_link(self.path(fields)?, self.new_path(fields)?)?,
            b"fsync@openssh.com" => self.file(fields)?.0.sync_all()?,
            b"statvfs@openssh.com" => {
                let disk = rustix::fs::statvfs(self.path(fields)?)?;
                // Read-only and nosuid have the same bits as in Linux.
                let flags = disk.f_flag.bits() & 3;
                let blocks = [disk.f_bsize, disk.f_frsize, disk.f_blocks, disk.f_bfree, disk.f_bavail];
                let rest = [disk.f_files, disk.f_ffree, disk.f_favail, disk.f_fsid, flags, disk.f_namemax];
                return numbers(&[blocks.as_slice(), &rest].concat());
            }
            b"limits@openssh.com" => {
                return numbers(
                    &[LONGEST_PACKET, LONGEST_DATA, LONGEST_DATA, MOST_HANDLES].map(|it| it as u64),
                );
            }
            b"expand-path@openssh.com" => {
                let written = Path::new(OsStr::from_bytes(fields.string()?));
                return real_path(&self.home.join(written.strip_prefix("~").unwrap_or(written)));
            }
            _ => return Err(io::ErrorKind::Unsupported.into()),
        }
        Ok(Packet::ok())
    }

    fn path(&self, fields: &mut Fields<'_>) -> io::Result<PathBuf> {
        Ok(self.home.join(OsStr::from_bytes(fields.string()?)))
    }

    /// For something that will take room.
    fn new_path(&self, fields: &mut Fields<'_>) -> io::Result<PathBuf> {
        let path = self.path(fields)?;
        self.room.check_path(&path)?;
        Ok(path)
    }

    fn file(&self, fields: &mut Fields<'_>) -> io::Result<(&File, &Path)> {
        match self.handles.get(&handle_number(fields)?) {
            Some(Handle::File(file, path)) => Ok((file, path)),
            _ => Err(Errno::BADF.into()),
        }
    }

    fn add_handle(&mut self, handle: Handle) -> io::Result<Packet> {
        if self.handles.len() >= MOST_HANDLES {
            return Err(Errno::MFILE.into());
        }
        self.opened += 1;
        self.handles.insert(self.opened, handle);
        Ok(Packet::new(reply::HANDLE).string(&self.opened.to_be_bytes()))
    }

    fn open(&self, path: &Path, wanted: u32, attributes: &Attributes) -> io::Result<File> {
        let mut flags = match (wanted & open::READ != 0, wanted & open::WRITE != 0) {
            (_, false) => OFlags::RDONLY,
            (false, true) => OFlags::WRONLY,
            (true, true) => OFlags::RDWR,
        };
        flags.set(OFlags::APPEND, wanted & open::APPEND != 0);
        flags.set(OFlags::CREATE, wanted & open::CREATE != 0);
        flags.set(OFlags::TRUNC, wanted & open::TRUNCATE != 0);
        flags.set(OFlags::EXCL, wanted & open::EXCLUSIVE != 0);
        if wanted & (open::WRITE | open::CREATE) != 0 {
            self.room.check_path(path)?;
        }
        // Without NONBLOCK, opening a FIFO would wait for its other end.
        flags |= OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(rustix::fs::open(path, flags, Mode::from_raw_mode(attributes.mode.unwrap_or(0o666)))?.into())
    }

    fn list(&mut self, handle: u64) -> io::Result<Packet> {
        let Some(Handle::Folder(entries)) = self.handles.get_mut(&handle) else {
            return Err(Errno::BADF.into());
        };
        let mut page = Vec::new();
        while page.len() < NAMES_A_PACKET
            && let Some(entry) = entries.next()
        {
            let entry = entry?;
            match entry.metadata() {
                Ok(found) => page.push((entry.file_name(), found)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        if page.is_empty() {
            return Ok(Packet::end_of_file());
        }
        let mut packet = Packet::new(reply::NAME).u32(page.len() as u32);
        for (name, found) in page {
            let line = long_name::of(&self.describer.of(&found, name.as_bytes()), found.nlink());
            packet = packet.string(name.as_bytes()).string(&line).attributes(&found);
        }
        Ok(packet)
    }
}

fn handle_number(fields: &mut Fields<'_>) -> io::Result<u64> {
    Fields(fields.string()?).u64()
}

fn read(file: &File, offset: u64, len: u32) -> io::Result<Packet> {
    let mut bytes = vec![0; LONGEST_DATA.min(len as usize)];
    match file.read_at(&mut bytes, offset)? {
        0 if len > 0 => Ok(Packet::end_of_file()),
        read => Ok(Packet::new(reply::DATA).string(&bytes[..read])),
    }
}

/// The last part need not exist. Clients ask so for a folder that they are about to make.
fn real_path(path: &Path) -> io::Result<Packet> {
    let real = match (path.canonicalize(), path.parent().zip(path.file_name())) {
        (Err(error), Some((folder, name))) if error.kind() == io::ErrorKind::NotFound => {
            folder.canonicalize()?.join(name)
        }
        (real, _) => real?,
    };
    Ok(Packet::name(real.as_os_str().as_bytes()))
}

fn timestamps((accessed, modified): (u32, u32)) -> Timestamps {
    let time = |seconds: u32| Timespec { tv_sec: seconds.into(), tv_nsec: 0 };
    Timestamps { last_access: time(accessed), last_modification: time(modified) }
}

fn set_on_path(path: &Path, attributes: &Attributes) -> io::Result<()> {
    if let Some(size) = attributes.size {
        File::options().write(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?.set_len(size)?;
    }
    if let Some((uid, gid)) = attributes.owner {
        std::os::unix::fs::chown(path, Some(uid), Some(gid))?;
    }
    if let Some(mode) = attributes.mode {
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    if let Some(times) = attributes.times {
        rustix::fs::utimensat(CWD, path, &timestamps(times), AtFlags::empty())?;
    }
    Ok(())
}

fn set_on_file(file: &File, attributes: &Attributes) -> io::Result<()> {
    if let Some(size) = attributes.size {
        file.set_len(size)?;
    }
    if let Some((uid, gid)) = attributes.owner {
        std::os::unix::fs::fchown(file, Some(uid), Some(gid))?;
    }
    if let Some(mode) = attributes.mode {
        file.set_permissions(Permissions::from_mode(mode))?;
    }
    if let Some(times) = attributes.times {
        rustix::fs::futimens(file, &timestamps(times))?;
    }
    Ok(())
}
