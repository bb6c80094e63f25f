//! Room in a workspace's disk quota, held by work whose result is not stored under a name yet.

use std::sync::{Arc, Mutex, Weak};

use arenite_common::{Result, lock};
use arenite_image::Layer;

use super::Images;

/// By how much a workspace's imports and pulls, all together, may pass its quota while they run. What an archive adds
/// shows only once it is unpacked, and a small one that adds nothing should not be refused.
pub(super) const WORKING_ROOM: u64 = 4 << 20;

#[derive(Clone, Default)]
pub(crate) struct Claimed {
    pub layers: Vec<Layer>,
    /// Of files that are not layers, such as uploads.
    pub bytes: u64,
}

/// What it has claimed counts until it is dropped.
#[derive(Default)]
pub(crate) struct Claim(Arc<Mutex<Claimed>>);

/// What a claim asks for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Growth<'a> {
    pub layers: &'a [Layer],
    pub bytes: u64,
    /// By how much the quota may be passed. An archive does not stand in the way of its own layers.
    pub excused: u64,
}

impl Claim {
    /// For the quota, once it has found room.
    pub fn add(&self, growth: Growth<'_>) {
        let mut claimed = lock(&self.0);
        claimed.bytes = claimed.bytes.saturating_add(growth.bytes);
        for layer in growth.layers {
            if !claimed.layers.contains(layer) {
                claimed.layers.push(layer.clone());
            }
        }
    }

    pub fn release(&self, bytes: u64) {
        let mut claimed = lock(&self.0);
        claimed.bytes = claimed.bytes.saturating_sub(bytes);
    }

    pub fn watch(&self) -> Weak<Mutex<Claimed>> {
        Arc::downgrade(&self.0)
    }
}

/// A workspace, as its images see it.
pub(crate) trait DiskQuota: Send + Sync {
    fn limit(&self) -> Option<u64>;

    /// Adds `growth` to `claim`, or refuses.
    fn grow(&self, claim: &Claim, growth: Growth<'_>) -> Result<()>;

    /// Has the layers that nothing needs removed soon.
    fn collect_soon(&self);
}

/// Work that fails or is dropped leaves layers that no quota counts. This has them removed, and so must be dropped
/// after the staging that holds them.
pub(crate) struct CollectOnDrop(Option<Arc<dyn DiskQuota>>);

impl Drop for CollectOnDrop {
    fn drop(&mut self) {
        if let Some(quota) = &self.0 {
            quota.collect_soon();
        }
    }
}

impl Images {
    /// Outside a server there is no quota.
    pub(crate) fn claim(&self, claim: &Claim, growth: Growth<'_>) -> Result<()> {
        match &self.quota {
            Some(quota) => quota.grow(claim, growth),
            None => Ok(()),
        }
    }

    pub(super) fn disk_quota(&self) -> Option<u64> {
        self.quota.as_ref()?.limit()
    }

    pub(crate) fn collect_on_drop(&self) -> CollectOnDrop {
        CollectOnDrop(self.quota.clone())
    }
}
