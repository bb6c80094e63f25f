//! Collects the changes in a folder, with inotify.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use arenite_protocol::{Change, ChangeKind, MOST_CHANGES, Refusal};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::describe::Describer;
use super::staging;

const KINDS: [(ReadFlags, ChangeKind); 5] = [
    (ReadFlags::CREATE.union(ReadFlags::MOVED_TO), ChangeKind::Created),
    (ReadFlags::MODIFY, ChangeKind::Written),
    (ReadFlags::DELETE, ChangeKind::Removed),
    (ReadFlags::MOVED_FROM, ChangeKind::RenamedAway),
    (ReadFlags::ATTRIB, ChangeKind::Attributes),
];

pub struct Watch {
    inotify: OwnedFd,
    top: PathBuf,
    recursive: bool,
    describe: bool,
    /// Each with its path from the top.
    folders: BTreeMap<i32, PathBuf>,
    /// The cookies of renames from an upload's temporary name, whose second event has yet to be read.
    upload_renames: BTreeSet<u32>,
    /// An error stays: the reader has missed something.
    changes: Result<Vec<Change>, Refusal>,
}

impl Watch {
    pub fn begin(top: &Path, recursive: bool, describe: bool) -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let mut watch = Self {
            inotify,
            top: top.canonicalize()?,
            recursive,
            describe,
            folders: BTreeMap::new(),
            upload_renames: BTreeSet::new(),
            changes: Ok(Vec::new()),
        };
        watch.add(PathBuf::new(), |_| {})?;
        Ok(watch)
    }

    /// Watches a folder, and if recursive, those below it. `found` hears of all that these hold.
    fn add(&mut self, first: PathBuf, mut found: impl FnMut(&Path)) -> io::Result<()> {
        let events = KINDS.iter().fold(0, |events, (flags, _)| events | flags.bits());
        let flags = WatchFlags::from_bits_retain(events) | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
        let mut waiting = vec![first];
        while let Some(folder) = waiting.pop() {
            let path = self.top.join(&folder).components().collect::<PathBuf>();
            match inotify::add_watch(&self.inotify, &path, flags) {
                // It has gone again.
                Err(Errno::NOENT | Errno::NOTDIR) if !self.folders.is_empty() => continue,
                // That would read as a full disk.
                Err(Errno::NOSPC) => return Err(Errno::MFILE.into()),
                added => self.folders.insert(added?, folder.clone()),
            };
            if !self.recursive {
                continue;
            }
            for entry in fs::read_dir(path).into_iter().flatten().flatten() {
                let name = folder.join(entry.file_name());
                if !staging::is_temporary(&entry.file_name()) {
                    found(&name);
                }
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    waiting.push(name);
                }
            }
        }
        Ok(())
    }

    /// Collects until the host has something to say, or with `first_change`, until there is one.
    pub fn collect_until(
        &mut self,
        host: &UnixStream,
        first_change: bool,
        describer: &mut Describer,
    ) -> io::Result<()> {
        loop {
            self.collect(describer);
            if first_change && !self.changes.as_ref().is_ok_and(Vec::is_empty) {
                return Ok(());
            }
            let mut waits = [PollFd::new(host, PollFlags::IN), PollFd::new(&self.inotify, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
            if !waits[0].revents().is_empty() {
                return Ok(());
            }
        }
    }

    pub fn take(&mut self, describer: &mut Describer) -> Result<Vec<Change>, Refusal> {
        self.collect(describer);
        self.changes.as_mut().map(std::mem::take).map_err(|refusal| *refusal)
    }

    fn collect(&mut self, describer: &mut Describer) {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut events = Vec::new();
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        while let Ok(event) = reader.next() {
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()).to_owned());
            events.push((event.wd(), event.events(), event.cookie(), name));
            if events.len() > MOST_CHANGES && reader.is_buffer_empty() {
                break;
            }
        }
        for (folder, flags, cookie, name) in events {
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                self.changes = Err(Refusal::Overflow);
            } else if flags.contains(ReadFlags::IGNORED) {
                // The watched folder has no parent here to tell of its end.
                if self.folders.remove(&folder).is_some_and(|name| name.as_os_str().is_empty()) {
                    self.record(Path::new("."), ChangeKind::Removed, describer);
                }
            } else if let Some(name) =
                self.folders.get(&folder).zip(name).map(|(folder, name)| folder.join(name))
                && let Some((_, kind)) = KINDS.iter().find(|(events, _)| flags.intersects(*events))
            {
                if self.is_unfinished_upload(&name, *kind) {
                    if flags.contains(ReadFlags::MOVED_FROM) {
                        self.upload_renames.insert(cookie);
                    }
                    continue;
                }
                let is_upload = flags.contains(ReadFlags::MOVED_TO) && self.upload_renames.remove(&cookie);
                self.record(&name, if is_upload { ChangeKind::Written } else { *kind }, describer);
                if self.recursive && flags.contains(ReadFlags::ISDIR) {
                    self.follow_folder(name, flags, describer);
                }
            }
        }
    }

    /// The kernel calls a file that has no name yet `#` and its inode's number.
    fn is_unfinished_upload(&self, path: &Path, kind: ChangeKind) -> bool {
        let name = path.file_name().unwrap_or_default();
        if staging::is_temporary(name) {
            return true;
        }
        let inode = name.to_str().and_then(|name| name.strip_prefix('#'));
        inode.is_some_and(|inode| inode.parse::<u64>().is_ok())
            && matches!(kind, ChangeKind::Written | ChangeKind::Attributes)
            && self.top.join(path).symlink_metadata().is_err()
    }

    fn follow_folder(&mut self, name: PathBuf, flags: ReadFlags, describer: &mut Describer) {
        if flags.contains(ReadFlags::MOVED_FROM) {
            for (gone, _) in self.folders.extract_if(.., |_, folder| folder.starts_with(&name)) {
                let _ = inotify::remove_watch(&self.inotify, gone);
            }
        } else if flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
            // What was put in a new folder before we watched it has had no event.
            let mut early = Vec::new();
            let added = self.add(name, |name| {
                if flags.contains(ReadFlags::CREATE) {
                    early.push(name.to_owned());
                }
            });
            for name in early {
                self.record(&name, ChangeKind::Created, describer);
            }
            if let Err(error) = added {
                self.changes = Err(error.into());
            }
        }
    }

    fn record(&mut self, name: &Path, kind: ChangeKind, describer: &mut Describer) {
        let is_there = self.describe && !matches!(kind, ChangeKind::Removed | ChangeKind::RenamedAway);
        let bytes = name.as_os_str().as_bytes();
        let entry = if is_there { describer.at(&self.top.join(name), bytes).ok() } else { None };
        match &mut self.changes {
            Ok(changes) if changes.len() < MOST_CHANGES => {
                changes.push(Change { name: bytes.to_vec().into(), kind, entry })
            }
            Ok(_) => self.changes = Err(Refusal::Overflow),
            Err(_) => {}
        }
    }
}
