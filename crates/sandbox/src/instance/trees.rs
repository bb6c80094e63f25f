//! Whole trees into and out of a sandbox, with no wait for each file.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arenite_common::{Error, ErrorKind, Result};
use arenite_protocol::{FileRequest, Reply, TREE_CHUNK, TreeBatch, TreePart};

use super::files::{Files, bytes};
use super::uploads::CountedUpload;
use crate::copy::check_name;

/// Dropping this leaves the files that have arrived whole, and no others.
pub struct TreeWriter<'a> {
    files: &'a mut Files,
    top: PathBuf,
    batch: TreeBatch,
    /// Of a large file, which has no name until it is whole.
    upload: Option<CountedUpload>,
}

impl<'a> TreeWriter<'a> {
    pub async fn begin(files: &'a mut Files, top: &Path) -> Result<Self> {
        files.begin("write into", top, FileRequest::WriteTree { path: bytes(top) }).await?;
        Ok(Self { files, top: top.into(), batch: TreeBatch::default(), upload: None })
    }

    pub async fn add(&mut self, parts: Vec<TreePart>) -> Result<()> {
        for part in parts {
            match &part {
                TreePart::Data(bytes) => {
                    if let Some(upload) = &mut self.upload {
                        upload.add(bytes.len());
                    }
                }
                TreePart::File { entry, size } if *size > TREE_CHUNK as u64 => {
                    self.upload =
                        Some(self.files.uploads.begin(&self.top.join(OsStr::from_bytes(&entry.name))));
                }
                _ => self.upload = None,
            }
            self.batch.push(part);
            if self.batch.is_full() {
                self.send_batch().await?;
            }
        }
        Ok(())
    }

    async fn send_batch(&mut self) -> Result<()> {
        let parts = self.batch.take();
        if parts.is_empty() {
            return Ok(());
        }
        if parts.iter().any(|part| matches!(part, TreePart::Data(_))) {
            self.files.check_disk_is_not_full()?;
        }
        self.files.connection.send(&parts).await?;
        // Before the end, the agent speaks only of a failure.
        tokio::select! {
            biased;
            reply = self.files.connection.receive() => Err(self.failure(reply?)),
            () = std::future::ready(()) => Ok(()),
        }
    }

    /// Returns once everything has been written.
    pub async fn finish(mut self) -> Result<()> {
        self.send_batch().await?;
        self.upload = None;
        self.files.connection.send(&Vec::<TreePart>::new()).await?;
        match self.files.connection.receive().await? {
            Reply::Done => Ok(()),
            reply => Err(self.failure(reply)),
        }
    }

    fn failure(&self, reply: Reply) -> Error {
        if let Reply::Tree(parts) = reply
            && let [TreePart::Skipped { name, errno }] = parts.as_slice()
            && check_name(name).is_ok()
        {
            let step = format!("write {:?}", self.top.join(OsStr::from_bytes(name)).components().as_path());
            return match errno {
                Some(errno) => Error::of_file(step, &io::Error::from_raw_os_error(*errno)),
                None => Error::invalid("it is not a regular file").during(step),
            };
        }
        self.files.connection.malformed_reply()
    }
}

/// The agent is untrusted. So each name is checked to lie below the top, and each file to have its stated size.
/// Where links lead is left to whoever makes them.
pub struct TreeReader {
    files: Files,
    top: PathBuf,
    /// Of the latest file.
    bytes_left: u64,
}

impl TreeReader {
    pub async fn begin(mut files: Files, top: &Path) -> Result<Self> {
        files.begin("read", top, FileRequest::ReadTree { path: bytes(top) }).await?;
        files.connection.receive_done().await?;
        Ok(Self { files, top: top.into(), bytes_left: 0 })
    }

    /// `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Vec<TreePart>>> {
        match self.files.connection.receive().await? {
            Reply::Tree(parts) => {
                parts.iter().try_for_each(|part| self.check(part))?;
                Ok(Some(parts))
            }
            Reply::Done if self.bytes_left == 0 => Ok(None),
            _ => Err(self.files.connection.malformed_reply()),
        }
    }

    fn check(&mut self, part: &TreePart) -> Result<()> {
        let is_between_files = self.bytes_left == 0;
        let is_valid = match part {
            TreePart::Data(bytes) => {
                let len = bytes.len() as u64;
                let fits = (1..=self.bytes_left).contains(&len);
                self.bytes_left = self.bytes_left.saturating_sub(len);
                fits
            }
            TreePart::Skipped { name, .. } if !is_between_files && check_name(name).is_ok() => {
                let path = self.top.join(OsStr::from_bytes(name));
                return Err(ErrorKind::WrongState.error(format!(
                    "cannot read all of {path:?}: it may have changed meanwhile; try again"
                )));
            }
            _ if !is_between_files => false,
            TreePart::Folder(entry) => check_name(&entry.name).is_ok(),
            TreePart::File { entry, size } => {
                self.bytes_left = *size;
                !entry.name.is_empty() && check_name(&entry.name).is_ok() && i64::try_from(*size).is_ok()
            }
            TreePart::Link { name, target } => {
                let has_target = (1..4096).contains(&target.len()) && !target.contains(&0);
                !name.is_empty() && check_name(name).is_ok() && has_target
            }
            TreePart::HardLink { .. } => false,
            TreePart::Skipped { name, .. } => check_name(name).is_ok(),
        };
        if is_valid { Ok(()) } else { Err(self.files.connection.malformed_reply()) }
    }
}
