//! Counts which layers each workspace uses. Quotas and the collector of layers go by these counts.

use std::collections::HashMap;

use arenite_image::Layer;
use rusqlite::{Connection, Result, params};

use crate::schema::amount_at;

#[derive(Clone, Copy)]
pub enum Purpose {
    /// By a sandbox, a snapshot, or an image that is not shared.
    Private,
    /// By an image that every workspace may use.
    Shared,
    /// By a cached build step, which can be evicted.
    Cache,
}

impl Purpose {
    fn name(self) -> &'static str {
        match self {
            Self::Private => "private",
            Self::Shared => "shared",
            Self::Cache => "cache",
        }
    }
}

pub fn add_use(db: &Connection, workspace: &str, purpose: Purpose, layers: &[Layer]) -> Result<()> {
    let mut add = db.prepare_cached(
        "INSERT INTO layer_uses VALUES (?1, ?2, ?3, ?4, 1) ON CONFLICT DO UPDATE SET uses = uses + 1",
    )?;
    for layer in layers {
        add.execute(params![workspace, purpose.name(), layer.id, layer.bytes as i64])?;
    }
    Ok(())
}

pub fn remove_use(db: &Connection, workspace: &str, purpose: Purpose, layers: &[Layer]) -> Result<()> {
    for layer in layers {
        for statement in [
            "UPDATE layer_uses SET uses = uses - 1 WHERE workspace = ?1 AND purpose = ?2 AND layer = ?3",
            "DELETE FROM layer_uses WHERE workspace = ?1 AND purpose = ?2 AND layer = ?3 AND uses = 0",
        ] {
            db.prepare_cached(statement)?.execute([workspace, purpose.name(), &layer.id])?;
        }
    }
    Ok(())
}

/// The size of each, by its id.
pub fn used_for(db: &Connection, workspace: &str, purpose: Purpose) -> Result<HashMap<String, u64>> {
    db.prepare_cached("SELECT layer, bytes FROM layer_uses WHERE workspace = ?1 AND purpose = ?2")?
        .query_map([workspace, purpose.name()], |row| Ok((row.get(0)?, amount_at(row, 1)?)))?
        .collect()
}

pub fn all_ids(db: &Connection) -> Result<Vec<String>> {
    db.prepare("SELECT DISTINCT layer FROM layer_uses")?.query_map([], |row| row.get(0))?.collect()
}

/// Whether any workspace has the layer for more than its build cache.
pub fn is_needed(db: &Connection, layer: &Layer) -> Result<bool> {
    db.prepare_cached("SELECT 1 FROM layer_uses WHERE layer = ?1 AND purpose != 'cache'")?.exists([&layer.id])
}
