//! A sandbox's files, reached through a worker that runs inside as the sandbox's user.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arenite_common::{Error, ErrorKind, Result, on_disk};
use arenite_protocol::{
    Account, ByteBuf, CHUNK, Change, FileInfo, FileRequest, FileTime, Ids, MOST_CHANGES, Reply, WriteOptions,
};

use super::connection::Connection;
use super::uploads::{CountedUpload, UploadsInFlight};
use crate::report::DISK_IS_FULL;

/// One operation at a time. Dropping this during a write leaves the old file as it was.
pub struct Files {
    pub(super) connection: Connection,
    disk_is_full: Arc<AtomicBool>,
    pub(super) uploads: Arc<UploadsInFlight>,
    upload: Option<CountedUpload>,
}

/// Bounds on the memory that an agent's replies can take: one entry, and the changes that one call gives.
const MAX_ENTRY_BYTES: usize = 32 << 10;
const MAX_CHANGES_BYTES: usize = 64 << 20;

pub(super) fn bytes(path: &Path) -> ByteBuf {
    path.as_os_str().as_encoded_bytes().to_vec().into()
}

impl Files {
    pub(super) fn new(
        connection: Connection,
        disk_is_full: Arc<AtomicBool>,
        uploads: Arc<UploadsInFlight>,
    ) -> Self {
        connection.enlarge_send_buffer();
        Self { connection, disk_is_full, uploads, upload: None }
    }

    pub(super) fn check_disk_is_not_full(&self) -> Result<()> {
        if self.disk_is_full.load(Ordering::Relaxed) {
            return Err(ErrorKind::Exhausted.error(DISK_IS_FULL).during(&self.connection.step));
        }
        Ok(())
    }

    pub(super) async fn begin(&mut self, verb: &str, path: &Path, request: FileRequest) -> Result<()> {
        self.connection.step = format!("{verb} {path:?}");
        if path.as_os_str().as_encoded_bytes().contains(&0) {
            return Err(Error::invalid(format!("cannot {}: a path has no NUL bytes", self.connection.step)));
        }
        self.connection.send(&request).await
    }

    async fn call(&mut self, verb: &str, path: &Path, request: FileRequest) -> Result<()> {
        self.begin(verb, path, request).await?;
        self.connection.receive_done().await
    }

    /// The next entry of a listing or a walk.
    pub async fn next_entry(&mut self) -> Result<Option<FileInfo>> {
        match self.connection.receive().await? {
            Reply::Entry(info) => Ok(Some(info)),
            reply => {
                self.connection.expect_done(reply)?;
                Ok(None)
            }
        }
    }

    async fn one_entry(&mut self) -> Result<FileInfo> {
        self.next_entry().await?.ok_or_else(|| self.connection.malformed_reply())
    }

    pub async fn make_dir(&mut self, path: &Path, parents: bool) -> Result<()> {
        self.call("make the folder", path, FileRequest::MakeDir { path: bytes(path), parents }).await
    }

    pub async fn symlink(&mut self, path: &Path, target: &Path) -> Result<()> {
        self.call("make the link", path, FileRequest::Symlink { path: bytes(path), target: bytes(target) })
            .await
    }

    pub async fn hard_link(&mut self, path: &Path, existing: &Path) -> Result<()> {
        let request = FileRequest::HardLink { path: bytes(path), existing: bytes(existing) };
        self.call("make the hard link", path, request).await
    }

    pub async fn make_fifo(&mut self, path: &Path) -> Result<()> {
        self.call("make the FIFO", path, FileRequest::MakeFifo { path: bytes(path) }).await
    }

    pub async fn set_time(&mut self, path: &Path, modified: FileTime) -> Result<()> {
        self.call("set the time of", path, FileRequest::SetTime { path: bytes(path), modified }).await
    }

    /// From here on, entries give their owner and group as numbers.
    pub async fn use_numeric_owners(&mut self) -> Result<()> {
        self.connection.send(&FileRequest::UseNumericOwners).await
    }

    pub async fn rename(&mut self, from: &Path, to: &Path, like_mv: bool) -> Result<()> {
        self.call(
            &format!("rename {from:?} to"),
            to,
            FileRequest::Rename { from: bytes(from), to: bytes(to), like_mv },
        )
        .await
    }

    pub async fn remove(&mut self, path: &Path, recursive: bool) -> Result<()> {
        self.call("remove", path, FileRequest::Remove { path: bytes(path), recursive }).await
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
            if entries.len() == limit as usize || entry.weight() > MAX_ENTRY_BYTES {
                return Err(self.connection.malformed_reply());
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
        self.call("write", path, FileRequest::Write { path: bytes(path), options }).await
    }

    /// As [`Self::create`], but the file has just these labels, and its hard links show the new content too.
    pub async fn overwrite(&mut self, path: &Path, labels: Vec<(String, String)>) -> Result<()> {
        self.connection.step = format!("write {path:?}");
        self.check_disk_is_not_full()?;
        self.upload = Some(self.uploads.begin(path));
        self.call("write", path, FileRequest::Overwrite { path: bytes(path), labels }).await
    }

    /// From here on, entries say where links lead, and a file's labels are its extended attributes with this prefix.
    pub async fn include_labels(&mut self, prefix: &str) -> Result<()> {
        self.connection.send(&FileRequest::SetLabelPrefix { prefix: prefix.into() }).await
    }

    pub(super) async fn account(&mut self, name: &str) -> Result<Account> {
        self.begin("find the user", name.as_ref(), FileRequest::Account { name: name.into() }).await?;
        match self.connection.receive().await? {
            Reply::Account(account) => Ok(account),
            _ => Err(self.connection.malformed_reply()),
        }
    }

    /// Begins to collect what [`Self::changes`] gives, for as long as this lives.
    pub async fn watch(&mut self, path: &Path, recursive: bool, describe: bool) -> Result<()> {
        self.call("watch", path, FileRequest::Watch { path: bytes(path), recursive, describe }).await
    }

    /// Those since the last call. With `wait`, at least one.
    pub async fn changes(&mut self, wait: bool) -> Result<Vec<Change>> {
        self.connection.send(&FileRequest::Changes { wait }).await?;
        let mut changes = Vec::new();
        let mut size = 0;
        loop {
            match self.connection.receive().await? {
                Reply::Change(change) if changes.len() < MOST_CHANGES && size < MAX_CHANGES_BYTES => {
                    size += change.name.len() + change.entry.as_ref().map_or(0, FileInfo::weight);
                    changes.push(change);
                }
                reply => {
                    self.connection.expect_done(reply)?;
                    return Ok(changes);
                }
            }
        }
    }

    pub async fn append(&mut self, content: &[u8]) -> Result<()> {
        self.check_disk_is_not_full()?;
        for chunk in content.chunks(CHUNK) {
            self.connection.send_bytes(&FileRequest::Data(ByteBuf::new()), chunk).await?;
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
        self.connection.send(&FileRequest::Commit).await?;
        match self.connection.receive().await? {
            Reply::Written { replaced } => Ok(replaced),
            _ => Err(self.connection.malformed_reply()),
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
        let mut source = source.map_err(unreadable)?;
        let mut chunk = Vec::new();
        self.create(path, options).await?;
        loop {
            chunk.clear();
            let read = on_disk(|| Ok(source.by_ref().take(CHUNK as u64).read_to_end(&mut chunk)))?;
            let len = read.map_err(unreadable)?;
            if len > 0 {
                self.append(&chunk).await?;
            }
            if len < CHUNK {
                break;
            }
        }
        self.commit().await?;
        Ok(())
    }

    /// Writes a small file and sets its owner, in one exchange. After an error, no other request may follow.
    pub async fn put_at_once(
        &mut self,
        path: &Path,
        options: WriteOptions,
        content: &[u8],
        owner: Ids,
    ) -> Result<()> {
        self.begin("write", path, FileRequest::Write { path: bytes(path), options }).await?;
        let send_rest = async {
            self.append(content).await?;
            self.connection.send(&FileRequest::Commit).await?;
            self.connection.send(&FileRequest::Change { path: bytes(path), owner, mode: options.mode }).await
        };
        if let Err(error) = send_rest.await {
            // An agent that hangs up says why after its answer to the first request.
            if error.kind == ErrorKind::Interrupted {
                self.connection.receive().await?;
            }
            return Err(error);
        }
        self.connection.receive_done().await?;
        if !matches!(self.connection.receive().await?, Reply::Written { .. }) {
            return Err(self.connection.malformed_reply());
        }
        self.connection.receive_done().await
    }

    pub async fn change(&mut self, path: &Path, owner: Ids, mode: Option<u32>) -> Result<()> {
        self.call("set the owner of", path, FileRequest::Change { path: bytes(path), owner, mode }).await
    }

    /// Opens a regular file for [`Self::read`], following links.
    pub async fn open(&mut self, path: &Path) -> Result<FileInfo> {
        self.begin("read", path, FileRequest::Open { path: bytes(path) }).await?;
        self.one_entry().await
    }

    /// Begins to read the open file. The bytes come from [`Self::next_chunk`].
    pub async fn read(&mut self, offset: u64, len: u64) -> Result<()> {
        self.connection.send(&FileRequest::Read { offset, len }).await
    }

    /// As [`Self::open`] and [`Self::read`], in one exchange. After an error, no other request may follow.
    pub async fn open_and_read(&mut self, path: &Path, len: u64) -> Result<()> {
        self.begin("read", path, FileRequest::Open { path: bytes(path) }).await?;
        self.read(0, len).await?;
        self.one_entry().await.map(drop)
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
        match self.connection.receive().await? {
            Reply::Data(bytes) => Ok(Some(bytes.into_vec())),
            reply => {
                self.connection.expect_done(reply)?;
                Ok(None)
            }
        }
    }
}
