//! Checks and prepares a new disk limit for one area of a stopped sandbox.

use arenite_common::units::show_size;
use arenite_common::{ErrorKind, Result, blocking, on_disk};
use arenite_image::tree::Size;
use arenite_isolation::{Area, DiskLimit};

use super::measure::{measure, skipped_folders};
use super::monitor::DiskMonitor;

pub struct Resize {
    pub area: Area,
    pub is_layer: bool,
    /// In words that follow "the files".
    pub name: &'static str,
    pub old: DiskLimit,
    pub new: DiskLimit,
}

impl Resize {
    pub async fn prepare(self, monitor: &DiskMonitor, durable: bool) -> Result<()> {
        let is_same = self.new.bytes.value() == self.old.bytes.value() && self.new.inodes == self.old.inodes;
        if is_same || !on_disk(|| Ok(self.area.exists()))? {
            return Ok(());
        }
        let used = measure(&self.area, skipped_folders(self.is_layer)).await?;
        self.check_fits(used)?;
        if on_disk(|| self.area.image().try_exists())? {
            monitor.check_room_for(used.bytes)?;
        }
        let step = format!("move the files {} to a disk of the new size", self.name);
        blocking(move || self.area.prepare_resize(self.new, durable))
            .await
            .map_err(|error| error.during(step))
    }

    /// A higher limit is accepted even if the files are still past it.
    fn check_fits(&self, used: Size) -> Result<()> {
        let (bytes, inodes) = (self.new.bytes.value(), self.new.inodes());
        let excess = if bytes < self.old.bytes.value() && used.bytes > bytes {
            format!("{}, more than the new limit of {}", show_size(used.bytes), show_size(bytes))
        } else if inodes < self.old.inodes() && used.inodes > inodes {
            format!("{} inodes, more than the new limit of {inodes}", used.inodes)
        } else {
            return Ok(());
        };
        Err(ErrorKind::WrongState.error(format!("the files {} take {excess}; delete some first", self.name)))
    }
}
