//! What a snapshot or a fork asks of a sandbox's owner, and what it gets.

use arenite_common::Result;
use arenite_image::Image;
use arenite_image::memory::Memory;
use arenite_image::store::Staging;
use arenite_sandbox::PendingSnapshot;
use tokio::task::JoinHandle;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum KeepMemory {
    /// What cannot be carried is named.
    #[default]
    IfPossible,
    /// It is an error if the back end fails to carry what it usually does.
    Required,
    No,
}

/// As a request's optional field says it.
impl From<Option<bool>> for KeepMemory {
    fn from(asked: Option<bool>) -> Self {
        match asked {
            None => Self::IfPossible,
            Some(true) => Self::Required,
            Some(false) => Self::No,
        }
    }
}

pub(crate) struct CopyOptions {
    pub memory: KeepMemory,
    /// Whether the memory must survive a power cut. A fork's need not, since its processes would not.
    pub is_durable: bool,
}

pub(crate) struct Copy {
    /// The task that brings them to the disk.
    pub files: JoinHandle<Result<(Staging, Image)>>,
    pub memory: Option<Memory>,
    /// Keeps the memory's layer from the collector.
    pub memory_hold: Option<Staging>,
}

impl Copy {
    pub fn of_files(files: PendingSnapshot) -> Self {
        Self { files: tokio::spawn(files.finish()), memory: None, memory_hold: None }
    }
}
