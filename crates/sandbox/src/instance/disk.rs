//! What the disk enforcer asks of a running sandbox, and tells it.

use std::path::PathBuf;
use std::sync::atomic::Ordering;

use arenite_common::{ErrorKind, Result};
use arenite_protocol::{DiskAreas, DiskKill, Request, VolumeState};

use super::handle::Instance;
use super::uploads::BytesByArea;

const STEP: &str = "enforce the sandbox's disk limit";

/// What a sandbox's processes use of the disk, that no walk of its folders shows.
#[derive(Default)]
pub struct ProcessDiskUse {
    /// Those that are still open or mapped.
    pub deleted_files: BytesByArea,
    /// Zero unless it was asked for.
    pub bytes_written: u64,
}

impl Instance {
    /// While the disk is `full`, neither new commands nor uploads can write. `kill` ends what runs now.
    pub(crate) async fn set_disk_full(&self, full: bool, kill: bool) -> Result<()> {
        self.0.disk_is_full.store(full, Ordering::Relaxed);
        self.agent().call(Request::Disk { full, kill }, STEP.into()).await
    }

    /// As [`Self::set_disk_full`], but an area that has room is left alone.
    pub(crate) async fn set_disk_areas(&self, areas: DiskAreas, kill: DiskKill) -> Result<()> {
        match self.agent().call(Request::DiskAreas { areas, kill }, STEP.into()).await {
            // An adopted agent may not know the request, and the limit has to hold all the same.
            Err(error) if error.kind == ErrorKind::Invalid => {
                self.set_disk_full(true, kill != DiskKill::Nobody).await
            }
            answer => {
                self.0.disk_is_full.store(answer.is_err(), Ordering::Relaxed);
                answer
            }
        }
    }

    pub(crate) async fn set_volume_state(
        &self,
        path: PathBuf,
        state: VolumeState,
        kill: DiskKill,
    ) -> Result<()> {
        self.agent().call(Request::Volume { path, state, kill }, STEP.into()).await
    }

    pub(crate) async fn disk_use_of_processes(&self, count_writes: bool) -> ProcessDiskUse {
        let running = self.running().clone();
        let home_path = self.facts().layout.home.clone();
        let measure = move || {
            let processes = running.processes();
            let [outside_home, home] = processes.deleted_file_bytes(&home_path);
            ProcessDiskUse {
                deleted_files: BytesByArea { outside_home, home },
                bytes_written: if count_writes { processes.bytes_written() } else { 0 },
            }
        };
        tokio::task::spawn_blocking(measure).await.unwrap_or_default()
    }

    pub(crate) fn bytes_being_uploaded(&self) -> BytesByArea {
        self.0.uploads.bytes()
    }
}
