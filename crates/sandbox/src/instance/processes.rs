//! Saves all of a sandbox's processes at once, on a back end that can.

use std::path::Path;

use arenite_common::Result;
use tokio::task::block_in_place;

use super::handle::Instance;

impl Instance {
    /// Fails, with the remedy, if it is known beforehand that [`Self::save_processes`] would.
    pub fn can_save_processes(&self) -> Result<()> {
        Ok(self.running().can_save()?)
    }

    /// For a sandbox that is paused, and stays so. A sandbox that is launched from `folder` is paused too.
    /// One that `is_ending` may lose its outbound connections.
    pub async fn save_processes(&self, folder: &Path, most_bytes: u64, is_ending: bool) -> Result<()> {
        Ok(block_in_place(|| self.running().save(folder, most_bytes, is_ending))?)
    }
}
