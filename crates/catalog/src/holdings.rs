//! Adds up what a workspace holds, and checks growth against its quota, within a transaction.

use std::collections::{HashMap, HashSet};

use arenite_common::ErrorKind;
use arenite_image::Layer;
use rusqlite::{Connection, OptionalExtension};

use crate::catalog::Catalog;
use crate::layers::{self, Purpose};
use crate::quota::{Holdings, Quota};
use crate::record::DEFAULT_WORKSPACE;
use crate::reservation::Growth;
use crate::schema::{Outcome, amount_at, json_at};
use crate::shelf::{self, Shelf, Slot};

/// A sum of bytes in which each layer counts once.
#[derive(Clone, Default)]
struct LayerSum {
    bytes: u64,
    /// Those that are in `bytes`, or are free.
    seen: HashSet<String>,
}

impl LayerSum {
    fn add_sizes(&mut self, sizes: HashMap<String, u64>) {
        for (id, bytes) in sizes {
            if self.seen.insert(id) {
                self.bytes = self.bytes.saturating_add(bytes);
            }
        }
    }

    fn with(&self, layers: &[Layer]) -> Self {
        let mut sum = self.clone();
        sum.add_sizes(layers.iter().map(|layer| (layer.id.clone(), layer.bytes)).collect());
        sum
    }
}

fn plus_layers(holdings: Holdings, layers: &LayerSum) -> Holdings {
    holdings.plus(Holdings { disk_bytes: layers.bytes, ..Holdings::default() })
}

/// The quota, and the sums of the sandboxes' limits.
pub fn of_sandboxes(db: &Connection, workspace: &str) -> Outcome<(Quota, Holdings)> {
    Ok(find(db, workspace)?.unwrap_or_default())
}

/// As [`of_sandboxes`]. Work that was under way when a workspace was deleted must leave nothing for the next one of
/// that name, so this fails for one that has gone.
pub fn of_existing(db: &Connection, workspace: &str) -> Outcome<(Quota, Holdings)> {
    let gone = || ErrorKind::NotFound.error(format!("the workspace {workspace:?} has been deleted"));
    Ok(find(db, workspace)?.ok_or_else(gone)?)
}

fn find(db: &Connection, workspace: &str) -> Outcome<Option<(Quota, Holdings)>> {
    let mut select = db.prepare_cached(
        "SELECT quota, sandboxes, memory_bytes, disk_bytes FROM workspaces WHERE name = ?1",
    )?;
    let found = select.query_row([workspace], |row| {
        let holdings = Holdings {
            sandboxes: amount_at(row, 1)?,
            memory_bytes: amount_at(row, 2)?,
            disk_bytes: amount_at(row, 3)?,
        };
        Ok((json_at(row, 0)?, holdings))
    });
    Ok(found.optional()?)
}

/// The layers of the owner's images that other workspaces use at no cost.
fn free_layers(catalog: &Catalog, db: &Connection) -> Outcome<HashSet<String>> {
    let find = |db: &Connection| {
        let mut free: HashSet<_> =
            layers::used_for(db, DEFAULT_WORKSPACE, Purpose::Shared)?.into_keys().collect();
        if let Some(key) = catalog.default_image()
            && let Some(image) = Slot::new(DEFAULT_WORKSPACE, Shelf::Images, key).get(db)?
        {
            free.extend(image.layers.into_iter().map(|layer| layer.id));
        }
        Ok(free)
    };
    match catalog.lasting() {
        Some(lasting) => lasting.with_connection(|db| find(db)),
        None => find(db),
    }
}

/// All of a workspace's layers but for its build cache.
fn needed_layers(
    catalog: &Catalog,
    db: &Connection,
    workspace: &str,
    reserved: &[Layer],
) -> Outcome<LayerSum> {
    let mut sum = LayerSum::default();
    if workspace != DEFAULT_WORKSPACE {
        sum.seen = free_layers(catalog, db)?;
    }
    sum.add_sizes(layers::used_for(db, workspace, Purpose::Private)?);
    sum.add_sizes(layers::used_for(db, workspace, Purpose::Shared)?);
    Ok(sum.with(reserved))
}

fn with_cache(db: &Connection, workspace: &str, needed: &LayerSum) -> Outcome<LayerSum> {
    let mut sum = needed.clone();
    sum.add_sizes(layers::used_for(db, workspace, Purpose::Cache)?);
    Ok(sum)
}

pub fn total(catalog: &Catalog, db: &Connection, workspace: &str) -> Outcome<(Quota, Holdings)> {
    let (quota, sandboxes) = of_sandboxes(db, workspace)?;
    let reserved = catalog.reservations().sum(workspace);
    let layers = with_cache(db, workspace, &needed_layers(catalog, db, workspace, &reserved.layers)?)?;
    Ok((quota, plus_layers(sandboxes.plus(reserved.holdings), &layers)))
}

/// Refuses growth past the quota. Cached build steps are evicted if that makes room.
pub fn check_growth(catalog: &Catalog, db: &Connection, workspace: &str, growth: &Growth) -> Outcome<()> {
    let (quota, sandboxes) = of_existing(db, workspace)?;
    if quota == Quota::default() || !catalog.enforces_quotas() {
        return Ok(());
    }
    let reserved = catalog.reservations().sum(workspace);
    let before = sandboxes.plus(reserved.holdings);
    let after = before.plus(growth.holdings);
    Quota { disk_bytes: None, ..quota }.check(workspace, before, after)?;

    let Some(limit) = quota.disk_bytes else { return Ok(()) };
    if growth.holdings.disk_bytes == 0 && growth.layers.is_empty() {
        return Ok(());
    }
    let limit = limit.saturating_add(growth.excused_bytes);
    let fits = |layers: &LayerSum| plus_layers(after, &layers.with(&growth.layers)).disk_bytes <= limit;
    let needed = needed_layers(catalog, db, workspace, &reserved.layers)?;
    let stored = with_cache(db, workspace, &needed)?;
    if fits(&stored) {
        return Ok(());
    }
    if fits(&needed) {
        evict_build_steps(db, workspace, needed, fits)?;
        catalog.notify_of_eviction();
        return Ok(());
    }
    Ok(quota.check(
        workspace,
        plus_layers(before, &stored),
        plus_layers(after, &stored.with(&growth.layers)),
    )?)
}

/// Keeps the newest steps that fit beside `kept`.
fn evict_build_steps(
    db: &Connection,
    workspace: &str,
    mut kept: LayerSum,
    fits: impl Fn(&LayerSum) -> bool,
) -> Outcome<()> {
    for step in shelf::entries(db, workspace, Shelf::BuildSteps)? {
        let with_step = kept.with(&step.image.layers);
        if fits(&with_step) {
            kept = with_step;
        } else {
            step.slot.remove(db)?;
        }
    }
    Ok(())
}
