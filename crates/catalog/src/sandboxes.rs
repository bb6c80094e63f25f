//! The records of named sandboxes.

use std::sync::Arc;

use arenite_common::{ErrorKind, Result};
use arenite_image::Image;
use rusqlite::{Connection, OptionalExtension, params};

use crate::catalog::{Catalog, Durability};
use crate::holdings::check_growth;
use crate::layers::{self, Purpose};
use crate::life::State;
use crate::quota::Holdings;
use crate::record::Record;
use crate::reservation::Growth;
use crate::schema::{Outcome, amount_at, json_at, to_json};
use crate::volumes;

fn stored(db: &Connection, id: &str) -> Outcome<Option<Record>> {
    let mut select = db.prepare_cached("SELECT record FROM sandboxes WHERE id = ?1")?;
    Ok(select.query_row([id], |row| json_at(row, 0)).optional()?)
}

pub(crate) fn update(db: &Connection, record: &Record) -> Outcome<()> {
    let Some(before) = stored(db, &record.id)? else { return Ok(()) };
    let Holdings { memory_bytes, disk_bytes, .. } = Holdings::of(record);
    db.prepare_cached("UPDATE sandboxes SET memory_bytes = ?2, disk_bytes = ?3, record = ?4 WHERE id = ?1")?
        .execute(params![record.id, memory_bytes as i64, disk_bytes as i64, to_json(record)?])?;
    layers::add_use(db, &record.workspace, Purpose::Private, &record.memory_layers())?;
    Ok(layers::remove_use(db, &record.workspace, Purpose::Private, &before.memory_layers())?)
}

pub(crate) fn remove(db: &Connection, id: &str) -> Outcome<()> {
    let removed: Option<(Record, Option<Image>)> = db
        .prepare_cached("DELETE FROM sandboxes WHERE id = ?1 RETURNING record, image")?
        .query_row([id], |row| Ok((json_at(row, 0)?, json_at(row, 1)?)))
        .optional()?;
    if let Some((record, image)) = removed {
        volumes::remove_uses(db, &record)?;
        let layers = [image.map(|image| image.layers).unwrap_or_default(), record.memory_layers()].concat();
        layers::remove_use(db, &record.workspace, Purpose::Private, &layers)?;
    }
    Ok(())
}

impl Catalog {
    /// Those of every workspace.
    pub async fn sandboxes(&self) -> Result<Vec<Record>> {
        self.read(|_, db| {
            let mut select = db.prepare(
                "SELECT record, image, coalesce(count, 0) FROM sandboxes LEFT JOIN command_counts ON sandbox = id",
            )?;
            let records = select.query_map([], |row| {
                let image: Option<Image> = json_at(row, 1)?;
                Ok(Record { image: image.map(Arc::new), executions: amount_at(row, 2)?, ..json_at(row, 0)? })
            })?;
            Ok(records.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }

    /// Refuses a name that is taken, and a sandbox that the quota has no room for. The caller keeps its
    /// layers from the collector until this returns.
    pub async fn add_sandbox(&self, record: Record) -> Result<()> {
        self.write(Durability::Soon, move |catalog, db| {
            let Record { id, workspace, name, .. } = &record;
            let mut same_name =
                db.prepare_cached("SELECT 1 FROM sandboxes WHERE workspace = ?1 AND name = ?2")?;
            if same_name.exists([workspace, name])? {
                let message = format!("sandbox {name:?} already exists; delete it, or choose another name");
                return Err(ErrorKind::AlreadyExists.error(message).into());
            }
            let image = record.image.as_deref();
            let growth = Growth {
                holdings: Holdings::of(&record),
                layers: [image.map(|image| image.layers.clone()).unwrap_or_default(), record.memory_layers()]
                    .concat(),
                excused_bytes: 0,
            };
            check_growth(catalog, db, workspace, &growth)?;
            volumes::add_uses(db, &record)?;
            db.prepare_cached("INSERT INTO sandboxes VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)")?.execute(
                params![
                    id,
                    workspace,
                    name,
                    growth.holdings.memory_bytes as i64,
                    growth.holdings.disk_bytes as i64,
                    image.map(to_json).transpose()?,
                    to_json(&record)?
                ],
            )?;
            Ok(layers::add_use(db, workspace, Purpose::Private, &growth.layers)?)
        })
        .await
    }

    /// For a change that no quota may stand in the way of, such as a stop.
    pub async fn save_sandbox(&self, record: Record) -> Result<()> {
        self.write(Durability::Soon, move |_, db| update(db, &record)).await
    }

    /// As [`Self::save_sandbox`], for a change that no power cut may take back.
    pub async fn save_sandbox_to_disk(&self, record: Record) -> Result<()> {
        self.write(Durability::BeforeTheAnswer, move |_, db| update(db, &record)).await
    }

    /// As [`Self::save_sandbox`], but refuses a start, a higher limit or saved memory that the quota has no room for.
    pub async fn save_sandbox_within_quota(&self, record: Record) -> Result<()> {
        self.write(Durability::Soon, move |catalog, db| {
            let mut select =
                db.prepare_cached("SELECT memory_bytes, disk_bytes FROM sandboxes WHERE id = ?1")?;
            let before = select.query_row([&record.id], |row| {
                Ok(Holdings {
                    sandboxes: 1,
                    memory_bytes: amount_at(row, 0)?,
                    disk_bytes: amount_at(row, 1)?,
                })
            })?;
            let mut growth = Growth { holdings: Holdings::of(&record).minus(before), ..Growth::default() };
            if record.state == State::Halting {
                growth.layers = record.memory_layers();
                // What it has been running from is about to go.
                growth.excused_bytes = record.restored_from.as_ref().map_or(0, |layer| layer.bytes);
            }
            check_growth(catalog, db, &record.workspace, &growth)?;
            update(db, &record)
        })
        .await
    }

    pub async fn remove_sandbox(&self, id: String) -> Result<()> {
        self.write(Durability::Soon, move |_, db| remove(db, &id)).await
    }
}
