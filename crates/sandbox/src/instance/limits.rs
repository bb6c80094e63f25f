//! Changes the memory, CPU and process limits of a sandbox that runs.

use std::fs;
use std::path::PathBuf;

use arenite_common::{ErrorKind, Result, on_disk};
use arenite_isolation::Limits;

use super::handle::Instance;
use crate::folders::Folders;
use crate::limits::disk_limits_differ;

/// Until it is finished, the sandbox's real limits may differ from the stored ones. A file in the sandbox's
/// folder says so to the next server.
pub struct LimitChange<'a> {
    instance: &'a Instance,
    marker: PathBuf,
}

impl<'a> LimitChange<'a> {
    fn new(instance: &'a Instance, folders: &Folders) -> Self {
        Self { instance, marker: folders.live().join("changing-limits") }
    }

    /// After a failure, set the old limits again.
    pub fn set(&self, limits: &Limits) -> Result<()> {
        Ok(on_disk(|| Ok(self.instance.running().set_limits(limits)))??)
    }

    /// The real limits are the stored ones.
    pub fn finish(self) {
        // A marker that stays only makes the next server set them again.
        let _ = on_disk(|| fs::remove_file(&self.marker));
    }
}

impl Instance {
    /// Refuses a change that cannot be made while the sandbox runs, or that would kill a program.
    pub fn begin_limit_change(
        &self,
        folders: &Folders,
        old: &Limits,
        new: &Limits,
    ) -> Result<LimitChange<'_>> {
        if disk_limits_differ(old, new) {
            return Err(ErrorKind::WrongState
                .error("the disk limits of a running sandbox cannot change; stop the sandbox first"));
        }
        on_disk(|| Ok(self.running().check_limits(old, new)))??;
        let change = LimitChange::new(self, folders);
        on_disk(|| fs::write(&change.marker, ""))
            .map_err(|error| error.during("begin to change the limits"))?;
        Ok(change)
    }

    /// Sets the `stored` limits, if an earlier server died in the middle of a change.
    pub(crate) fn recover_limits(&self, folders: &Folders, stored: &Limits) -> Result<()> {
        let change = LimitChange::new(self, folders);
        if on_disk(|| change.marker.try_exists())? {
            change.set(stored)?;
            change.finish();
        }
        Ok(())
    }
}
