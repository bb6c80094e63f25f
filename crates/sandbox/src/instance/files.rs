//! A sandbox's files, reached through a worker that runs inside as the sandbox's user.

mod in_flight;

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arenite_common::{Error, ErrorKind, Result};
use arenite_protocol::{
    Account, ByteBuf, CHUNK, Change, FileInfo, FileRequest, Ids, MOST_CHANGES, Reply, WriteOptions,
};

use self::in_flight::CountedUpload;
use super::link::Link;

pub(super) use self::in_flight::UploadsInFlight;

/// One operation at a time. Dropping this during a write leaves the old file as it was.
pub struct Files {
    link: Link,
    disk_is_full: Arc<AtomicBool>,
    uploads: Arc<UploadsInFlight>,
    upload: Option<CountedUpload>,
}

pub const DISK_IS_FULL: &str =
    "out of disk: the sandbox is past a disk limit, or the machine's disk is nearly full; delete some files";

const HEAVIEST_ENTRY: usize = 32 << 10;

/// Of the changes that one call gives.
const HEAVIEST_CHANGES: usize = 64 << 20;

fn bytes(path: &Path) -> ByteBuf {
    path.as_os_str().as_encoded_bytes().to_vec().into()
}

impl Files {
    pub(super) fn new(link: Link, disk_is_full: Arc<AtomicBool>, uploads: Arc<UploadsInFlight>) -> Self {
        link.widen();
        Self { link, disk_is_full, uploads, upload: None }
    }

    fn check_room(&self) -> Result<()> {
        let full = self.disk_is_full.load(Ordering::Relaxed);
        if full { Err(ErrorKind::Exhausted.error(DISK_IS_FULL).during(&self.link.step)) } else { Ok(()) }
    }

    async fn begin(&mut self, verb: &str, path: &Path, request: FileRequest) -> Result<()> {
        self.link.step = format!("{verb} {path:?}");
        if path.as_os_str().as_encoded_bytes().contains(&0) {
            return Err(Error::invalid(format!("cannot {}: a path has no NUL bytes", self.link.step)));
        }
        self.link.send(&request).await
    }

    async fn order(&mut self, verb: &str, path: &Path, request: FileRequest) -> Result<()> {
        self.begin(verb, path, request).await?;
        let reply = self.link.receive().await?;
        self.link.expect_done(reply)
    }

    /// The next entry of a listing or a walk.
    pub async fn next_entry(&mut self) -> Result<Option<FileInfo>> {
        match self.link.receive().await? {
            Reply::Entry(info) => Ok(Some(info)),
            reply => self.link.expect_done(reply).map(|()| None),
        }
    }

    async fn one_entry(&mut self) -> Result<FileInfo> {
        self.next_entry().await?.ok_or_else(|| self.link.nonsense())
    }

    pub async fn make_dir(&mut self, path: &Path, parents: bool) -> Result<()> {
        self.order("make the folder", path, FileRequest::MakeDir { path: bytes(path), parents }).await
    }

    pub async fn symlink(&mut self, path: &Path, target: &Path) -> Result<()> {
        self.order("make the link", path, FileRequest::Symlink { path: bytes(path), target: bytes(target) })
            .await
    }

    pub async fn rename(&mut self, from: &Path, to: &Path, like_mv: bool) -> Result<()> {
        self.order(
            &format!("rename {from:?} to"),
            to,
            FileRequest::Rename { from: bytes(from), to: bytes(to), like_mv },
        )
        .await
    }

    pub async fn remove(&mut self, path: &Path, recursive: bool) -> Result<()> {
        self.order("remove", path, FileRequest::Remove { path: bytes(path), recursive }).await
    }

    pub async fn describe(&mut self, path: &Path) -> Result<FileInfo> {
        self.begin("describe", path, FileRequest::Describe { path: bytes(path) }).await?;
        self.one_entry().await
    }

    /// Up to `limit` entries whose names sort after `after`.
    pub async fn list(&mut self, path: &Path, after: &[u8], limit: u32) -> Result<Vec<FileInfo>> {
        self.begin(
            "list",
            path,
            FileRequest::List { path: bytes(path), after: after.to_vec().into(), limit },
        )
        .await?;
        let mut entries = Vec::new();
        while let Some(entry) = self.next_entry().await? {
            if entries.len() == limit as usize || entry.weight() > HEAVIEST_ENTRY {
                return Err(self.link.nonsense());
            }
            entries.push(entry);
        }
        Ok(entries)
    }

    /// Begins a walk, whose entries come from [`Self::next_entry`].
    pub async fn walk(&mut self, path: &Path) -> Result<()> {
        self.begin("list", path, FileRequest::Walk { path: bytes(path) }).await
    }

    /// Begins a file, which [`Self::append`] fills and [`Self::commit`] puts in place.
    pub async fn create(&mut self, path: &Path, options: WriteOptions) -> Result<()> {
        self.upload = Some(self.uploads.begin(path));
        self.order("write", path, FileRequest::Write { path: bytes(path), options }).await
    }

    /// As [`Self::create`], but the file has just these labels, and its hard links show the new content too.
    pub async fn overwrite(&mut self, path: &Path, labels: Vec<(String, String)>) -> Result<()> {
        self.link.step = format!("write {path:?}");
        self.check_room()?;
        self.upload = Some(self.uploads.begin(path));
        self.order("write", path, FileRequest::Overwrite { path: bytes(path), labels }).await
    }

    /// From here on, entries say where links lead, and a file's labels are its extended attributes with this prefix.
    pub async fn elaborate(&mut self, prefix: &str) -> Result<()> {
        self.link.send(&FileRequest::SetLabelPrefix { prefix: prefix.into() }).await
    }

    pub(super) async fn account(&mut self, name: &str) -> Result<Account> {
        self.begin("find the user", name.as_ref(), FileRequest::Account { name: name.into() }).await?;
        if let Reply::Account(account) = self.link.receive().await? {
            Ok(account)
        } else {
            Err(self.link.nonsense())
        }
    }

    /// Begins to collect what [`Self::changes`] gives, for as long as this lives.
    pub async fn watch(&mut self, path: &Path, recursive: bool, describe: bool) -> Result<()> {
        self.order("watch", path, FileRequest::Watch { path: bytes(path), recursive, describe }).await
    }

    /// Those since the last call. With `wait`, at least one.
    pub async fn changes(&mut self, wait: bool) -> Result<Vec<Change>> {
        self.link.send(&FileRequest::Changes { wait }).await?;
        let (mut changes, mut weight) = (Vec::new(), 0);
        loop {
            match self.link.receive().await? {
                Reply::Change(change) if changes.len() < MOST_CHANGES && weight < HEAVIEST_CHANGES => {
                    weight += change.name.len() + change.entry.as_ref().map_or(0, FileInfo::weight);
                    changes.push(change);
                }
                reply => return self.link.expect_done(reply).map(|()| changes),
            }
        }
    }

    pub async fn append(&mut self, content: &[u8]) -> Result<()> {
        self.check_room()?;
        for chunk in content.chunks(CHUNK) {
            self.link.send_bytes(&FileRequest::Data(ByteBuf::new()), chunk).await?;
            if let Some(upload) = &mut self.upload {
                upload.add(chunk.len());
            }
        }
        Ok(())
    }

    /// Returns whether a file was replaced.
    pub async fn commit(&mut self) -> Result<bool> {
        // From here on, a walk of the folders may find the file.
        self.upload = None;
        self.link.send(&FileRequest::Commit).await?;
        match self.link.receive().await? {
            Reply::Written { replaced } => Ok(replaced),
            _ => Err(self.link.nonsense()),
        }
    }

    /// Writes a whole file from one of the host's.
    pub async fn put(
        &mut self,
        path: &Path,
        options: WriteOptions,
        source: io::Result<impl Read>,
    ) -> Result<()> {
        let unreadable = |cause| Error::of_file(format_args!("read what is to become {path:?}"), &cause);
        let (mut source, mut chunk) = (source.map_err(unreadable)?, Vec::new());
        self.create(path, options).await?;
        while source.by_ref().take(CHUNK as u64).read_to_end(&mut chunk).map_err(unreadable)? > 0 {
            self.append(&chunk).await?;
            chunk.clear();
        }
        self.commit().await.map(drop)
    }

    pub async fn change(&mut self, path: &Path, owner: Ids, mode: Option<u32>) -> Result<()> {
        self.order("set the owner of", path, FileRequest::Change { path: bytes(path), owner, mode }).await
    }

    /// Opens a regular file for [`Self::read`], following links.
    pub async fn open(&mut self, path: &Path) -> Result<FileInfo> {
        self.begin("read", path, FileRequest::Open { path: bytes(path) }).await?;
        self.one_entry().await
    }

    /// Begins to read the open file. The bytes come from [`Self::next_chunk`].
    pub async fn read(&mut self, offset: u64, len: u64) -> Result<()> {
        self.link.send(&FileRequest::Read { offset, len }).await
    }

    /// The content of the open file, or `None` if it is longer than `limit`.
    pub async fn load(&mut self, limit: u64) -> Result<Option<Vec<u8>>> {
        let mut content = Vec::new();
        self.read(0, limit + 1).await?;
        while let Some(chunk) = self.next_chunk().await? {
            content.extend(chunk);
            if content.len() as u64 > limit {
                return Ok(None);
            }
        }
        Ok(Some(content))
    }

    pub async fn next_chunk(&mut self) -> Result<Option<Vec<u8>>> {
        match self.link.receive().await? {
            Reply::Data(bytes) => Ok(Some(bytes.into_vec())),
            reply => self.link.expect_done(reply).map(|()| None),
        }
    }
}
