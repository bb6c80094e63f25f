//! What a sandbox remembers of its last snapshot, so that the next one can lie on top of it.

use std::collections::HashSet;
use std::io;

use serde::{Deserialize, Serialize};

use super::listing::Stamp;
use super::source::SourceId;
use crate::Layer;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct History {
    version: u32,
    /// After a power failure, a sandbox may lack changes that its snapshot has. So a history ends with the boot.
    boot: String,
    /// The layers of the sandbox's image.
    base: Vec<Layer>,
    pub(super) sources: Vec<Option<SourceId>>,
    /// The layers of its own files, lowest first. Each comes with the copies in it that are in doubt.
    pub(super) layers: Vec<(Layer, HashSet<Stamp>)>,
}

impl History {
    /// Of this, and of the layers' listings.
    const VERSION: u32 = 1;

    /// Takes up what was `stored`, if that is still of use. Without it a snapshot only takes longer, so it
    /// need not reach the disk, and may be damaged.
    pub fn resume(stored: &[u8], base: &[Layer]) -> Self {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        if let Ok(history) = serde_json::from_slice::<Self>(stored)
            && history.version == Self::VERSION
            && (history.boot == boot && !boot.is_empty())
            && history.base == base
        {
            return history;
        }
        Self { version: Self::VERSION, boot, base: base.into(), sources: Vec::new(), layers: Vec::new() }
    }

    pub fn to_bytes(&self) -> io::Result<Vec<u8>> {
        Ok(serde_json::to_vec(self)?)
    }

    /// Those of the sandbox's own files.
    pub fn layers(&self) -> impl Iterator<Item = &Layer> {
        self.layers.iter().map(|(layer, _)| layer)
    }

    /// Goes back to the snapshot that had only the lowest `count` of those.
    pub fn truncate(&mut self, count: usize) {
        self.layers.truncate(count);
    }

    /// How many layers the sandbox's own files may be spread over.
    pub(super) fn room(&self) -> usize {
        // Each layer makes it slower to look for a file that does not exist.
        const MOST_OWN: usize = 8;
        // A fork inherits all of them. Past this, a generation of forks takes only one more.
        const MOST_IN_ALL: usize = 48;
        MOST_IN_ALL.saturating_sub(self.base.len()).clamp(1, MOST_OWN)
    }

    /// Whether a snapshot may have one layer more than [`Self::room`].
    pub(super) fn has_spare_room(&self) -> bool {
        self.base.len() + self.room() < crate::MOST_LAYERS
    }
}
