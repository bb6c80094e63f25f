//! An upload on its way to the disk, where it lasts, and counts against the quota, as long as this does.

use std::fs::File;
use std::io::{Write, self};
use std::path::{Path, PathBuf};

use arenite_common::{Error, ErrorKind, Result};
use arenite_common::units::show_size;
use arenite_image::store::Staging;
use arenite_image::tree::Budget;

use super::{Claim, Growth, Images};
use super::claim::WORKING_ROOM;

pub struct Spool {
    images: Images,
    path: PathBuf,
    file: File,
    budget: Budget,
    most_bytes: u64,
    /// By how much it may pass the quota.
    pub(super) excused: u64,
    _staging: Staging,
    claim: Claim,
}

impl Images {
    pub async fn spool(&self, most_bytes: u64) -> Result<Spool> {
        let staging = self.stage().await?;
        let path = staging.fresh_path();
        let opened = File::create(&path).and_then(|file| Ok((file, Budget::new(&path, self.reserve)?)));
        let (file, budget) = opened.map_err(|cause| Error::of_file("store the archive", &cause))?;
        let (images, claim) = (self.clone(), Claim::default());
        Ok(Spool { images, path, file, budget, most_bytes, excused: 0, _staging: staging, claim })
    }

    /// For an archive that is about to be imported.
    pub async fn spool_for_import(&self, most_bytes: u64) -> Result<Spool> {
        Ok(Spool { excused: WORKING_ROOM, ..self.spool(most_bytes).await? })
    }
}

impl Spool {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.budget.spend(bytes.len() as u64)?;
        if self.budget.spent > self.most_bytes {
            let message = format!("the archive is over {}", show_size(self.most_bytes));
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        let growth = Growth { layers: &[], bytes: bytes.len() as u64, excused: self.excused };
        self.images.claim(&self.claim, growth).map_err(|error| match error.kind {
            ErrorKind::Exhausted => io::Error::new(io::ErrorKind::QuotaExceeded, error),
            _ => io::Error::other(error),
        })?;
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
