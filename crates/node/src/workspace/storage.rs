//! What a workspace stores beside its sandboxes: layers, its build cache and uploads.
//!
//! An exact count reads every record of the workspace. So a [`Ledger`] keeps the last count and adds all that has
//! been let in since. That is an upper bound, and while it fits the quota nothing is read again.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Mutex, Weak};
use std::time::{Duration, SystemTime};

use arenite_builder::images::{Claim, Claimed, Growth};
use arenite_common::{Context, Result, lock};
use arenite_image::Layer;
use arenite_image::store::{Stored, remove_record};

use crate::{Folders, Sandbox};
use super::Workspace;

/// A file's time moves in ticks, so a second change this soon after the first might not show.
const CLOCK_TICK: Duration = Duration::from_millis(50);

/// A sum of bytes in which each layer counts once.
#[derive(Clone, Default)]
struct Count {
    bytes: u64,
    /// Those that are in `bytes`, or are free.
    layers: HashSet<String>,
}

impl Count {
    fn cost_of(&self, layers: &[Layer]) -> u64 {
        let mut new = HashSet::new();
        let is_new = |layer: &&Layer| !self.layers.contains(&layer.id) && new.insert(layer.id.clone());
        layers.iter().filter(is_new).map(|layer| layer.bytes).sum()
    }

    fn add(&mut self, layers: &[Layer], bytes: u64) {
        self.bytes = self.bytes.saturating_add(self.cost_of(layers)).saturating_add(bytes);
        self.layers.extend(layers.iter().map(|layer| layer.id.clone()));
    }

    /// The bytes without and with `growth`.
    fn before_and_after(&self, growth: Growth<'_>) -> [u64; 2] {
        [self.bytes, self.bytes.saturating_add(self.cost_of(growth.layers)).saturating_add(growth.bytes)]
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    claims: Vec<Weak<Mutex<Claimed>>>,
    upper_bound: Option<Count>,
    /// Of the owner's images at the last count. Other processes change those too.
    images_changed: Option<SystemTime>,
}

impl Ledger {
    /// Enters what the quota has let in.
    pub fn enter(&mut self, claim: &Claim, growth: Growth<'_>) {
        claim.add(growth);
        let watched = claim.watch();
        self.claims.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&watched));
        self.claims.push(watched);
        if let Some(count) = &mut self.upper_bound {
            count.add(growth.layers, growth.bytes);
        }
    }

    pub fn claimed(&self) -> Vec<Claimed> {
        self.claims.iter().filter_map(Weak::upgrade).map(|claimed| lock(&claimed).clone()).collect()
    }
}

struct CachedStep {
    path: PathBuf,
    layers: Vec<Layer>,
}

impl Workspace {
    /// All but the build cache. `claimed` must have been read first: a claim ends only after its record is written.
    fn count_needed(&self, claimed: Vec<Claimed>) -> Result<Count> {
        let mut count = Count::default();
        for image in self.images.borrowed()? {
            count.layers.extend(image.layers.into_iter().map(|layer| layer.id));
        }
        for Claimed { layers, bytes } in claimed {
            count.add(&layers, bytes);
        }
        for image in [self.images.own()?, self.snapshots.all().step("read the snapshots")?].concat() {
            count.add(&image.layers, 0);
        }
        let records: Vec<_> = self.sandboxes().values().map(Sandbox::record).collect();
        for record in records {
            if let Ok(Some(image)) = Folders::of(&self.data, &record.id).image(&record.settings) {
                count.add(&image.layers, 0);
            }
        }
        Ok(count)
    }

    /// Newest first.
    fn cached_steps(&self) -> Result<Vec<CachedStep>> {
        let mut paths = self.images.build_cache().records().step("read the build cache")?;
        paths.sort_by_cached_key(|path| path.metadata().and_then(|found| found.modified()).ok());
        // One that is damaged keeps no layer.
        let steps = paths.iter().rev().filter_map(|path| Stored::read(path).ok().flatten());
        Ok(steps.map(|Stored { path, image }| CachedStep { path, layers: image.layers }).collect())
    }

    /// Exactly.
    pub(super) fn stored_bytes(&self, claimed: Vec<Claimed>) -> Result<u64> {
        let mut count = self.count_needed(claimed)?;
        for step in self.cached_steps()? {
            count.add(&step.layers, 0);
        }
        Ok(count.bytes)
    }

    /// The stored bytes without and with `growth`. Cached build steps go, oldest first, if that brings the second
    /// within `room`. The figures are exact unless they are within it.
    pub(super) fn make_room(&self, ledger: &mut Ledger, growth: Growth<'_>, room: u64) -> Result<[u64; 2]> {
        let changed = self.images.store.images().0.metadata().and_then(|found| found.modified());
        let changed = changed.unwrap_or(SystemTime::UNIX_EPOCH);
        if let Some(count) = &ledger.upper_bound
            && ledger.images_changed == Some(changed)
            && count.before_and_after(growth)[1] < room
        {
            return Ok(count.before_and_after(growth));
        }
        let is_settled = !changed.elapsed().is_ok_and(|age| age < CLOCK_TICK);
        let mut count = self.count_needed(ledger.claimed())?;
        let mut with_growth = count.clone();
        with_growth.add(growth.layers, growth.bytes);
        let (eviction_helps, mut evicted) = (with_growth.bytes <= room, false);
        for step in self.cached_steps()? {
            if eviction_helps && with_growth.bytes.saturating_add(with_growth.cost_of(&step.layers)) > room {
                remove_record(&step.path).step("evict from the build cache")?;
                evicted = true;
            } else {
                count.add(&step.layers, 0);
                with_growth.add(&step.layers, 0);
            }
        }
        if evicted {
            self.images.collect()?;
        }
        let sizes = count.before_and_after(growth);
        (ledger.upper_bound, ledger.images_changed) = (Some(count), is_settled.then_some(changed));
        Ok(sizes)
    }
}
