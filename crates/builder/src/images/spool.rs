//! An upload in a temporary file. It counts against the quota until it is dropped, which removes the file.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use arenite_catalog::{Growth, Reservation};
use arenite_common::units::show_size;
use arenite_common::{Error, Result, blocking, on_disk};
use arenite_image::store::Staging;
use arenite_image::tree::Budget;

use super::workspace::Images;

/// By how much a workspace's imports and pulls, all together, may pass its quota while they run. What an archive adds
/// shows only once it is unpacked, and a small one that adds nothing should not be refused.
pub(super) const WORKING_ROOM: u64 = 4 << 20;
const CHUNK: u64 = 1 << 20;

pub struct Spool {
    images: Images,
    path: PathBuf,
    file: File,
    budget: Budget,
    most_bytes: u64,
    /// By how much it may pass the quota.
    pub(super) excused_bytes: u64,
    _staging: Staging,
    reservation: Reservation,
}

impl Images {
    pub async fn spool(&self, most_bytes: u64) -> Result<Spool> {
        let staging = self.stage().await?;
        let path = staging.fresh_path();
        let opened = on_disk(|| Ok((File::create(&path)?, Budget::new(&path, self.reserve)?)));
        let (file, budget) = opened.map_err(|error| error.during("store the archive"))?;
        Ok(Spool {
            images: self.clone(),
            path,
            file,
            budget,
            most_bytes,
            excused_bytes: 0,
            _staging: staging,
            reservation: self.new_reservation(),
        })
    }

    /// For an archive that is about to be imported.
    pub async fn spool_for_import(&self, most_bytes: u64) -> Result<Spool> {
        Ok(Spool { excused_bytes: WORKING_ROOM, ..self.spool(most_bytes).await? })
    }
}

impl Spool {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub async fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let len = bytes.len() as u64;
        if self.budget.spent.saturating_add(len) > self.most_bytes {
            return Err(Error::invalid(format!("the archive is over {}", show_size(self.most_bytes))));
        }
        let growth = Growth { excused_bytes: self.excused_bytes, ..Growth::of_bytes(len) };
        self.images.reserve(&self.reservation, growth).await?;
        on_disk(|| {
            self.budget.spend(len)?;
            self.file.write_all(bytes)
        })
    }

    /// Appends all of a `source` that may block. `explain` is for the errors of reading it.
    pub async fn append_all(
        &mut self,
        mut source: impl Read + Send + 'static,
        explain: fn(io::Error) -> io::Error,
    ) -> Result<()> {
        loop {
            let read = blocking(move || {
                let mut chunk = Vec::new();
                source.by_ref().take(CHUNK).read_to_end(&mut chunk).map_err(explain)?;
                Ok((source, chunk))
            });
            let (rest, chunk) = read.await?;
            if chunk.is_empty() {
                return Ok(());
            }
            source = rest;
            self.append(&chunk).await?;
        }
    }
}
