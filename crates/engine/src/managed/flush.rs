//! Brings all that has been written in the data folder to the disk.

use std::fs::File;
use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;

use crate::error::{Context, Result};
use crate::sync::lock;

pub(super) struct Flush {
    folder: File,
    /// When the last one that succeeded began.
    last: Mutex<Option<Instant>>,
}

impl Flush {
    pub fn of(data: &Path) -> Result<Self> {
        Ok(Self { folder: File::open(data).step(format_args!("open {data:?}"))?, last: Mutex::default() })
    }

    /// Blocks. Callers that wait together share one call of the kernel's.
    pub fn now(&self) -> Result<()> {
        let asked = Instant::now();
        let mut last = lock(&self.last);
        if last.is_none_or(|last| last < asked) {
            let began = Instant::now();
            rustix::fs::syncfs(&self.folder).map_err(|cause| {
                crate::Error::of_file("write the sandbox's files to the disk", &cause.into())
            })?;
            *last = Some(began);
        }
        Ok(())
    }
}
