//! An upload on its way to the disk, where it lasts as long as this does.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use arenite_image::store::Staging;
use arenite_image::tree::Budget;

use super::Images;
use crate::error::{Error, Result};
use crate::units::show_size;

pub struct Spool {
    path: PathBuf,
    file: File,
    budget: Budget,
    most_bytes: u64,
    _staging: Staging,
}

impl Images {
    pub async fn spool(&self, most_bytes: u64) -> Result<Spool> {
        let staging = self.stage().await?;
        let path = staging.fresh_path();
        let opened = File::create(&path).and_then(|file| Ok((file, Budget::new(&path, self.reserve)?)));
        let (file, budget) = opened.map_err(|cause| Error::of_file("store the archive", &cause))?;
        Ok(Spool { path, file, budget, most_bytes, _staging: staging })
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
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
