//! The rows of images, snapshots and cached build steps. Nothing here checks a name or a quota.

use std::time::{Duration, SystemTime};

use arenite_image::{Image, digest};
use rusqlite::{Connection, OptionalExtension, Result, params};

use crate::layers::{self, Purpose};
use crate::schema::{amount_at, json_at, to_json};
use crate::snapshot::Snapshot;

/// A set of names within a workspace.
#[derive(Clone, Copy, PartialEq)]
pub enum Shelf {
    Images,
    Snapshots,
    BuildSteps,
    /// The images that the owner has shared, of those that a back end keeps itself.
    BackendShares,
}

impl Shelf {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Images => "images",
            Self::Snapshots => "snapshots",
            Self::BuildSteps => "build steps",
            Self::BackendShares => "back-end shares",
        }
    }

    fn purpose(self, image: &Image) -> Purpose {
        match self {
            Self::BuildSteps => Purpose::Cache,
            Self::Images if image.sharing.is_shared() => Purpose::Shared,
            _ => Purpose::Private,
        }
    }
}

/// Where one image is stored.
pub(crate) struct Slot {
    pub workspace: String,
    pub shelf: Shelf,
    pub key: String,
}

pub(crate) struct Entry {
    pub slot: Slot,
    pub stored_at: SystemTime,
    pub image: Image,
}

impl Slot {
    pub fn new(workspace: &str, shelf: Shelf, name: &str) -> Self {
        Self { workspace: workspace.into(), shelf, key: digest::of(name.as_bytes()) }
    }

    fn columns(&self) -> [&str; 3] {
        [&self.workspace, self.shelf.name(), &self.key]
    }

    pub fn get(&self, db: &Connection) -> Result<Option<Image>> {
        Ok(self.get_whole(db)?.map(|whole| whole.image))
    }

    pub fn get_whole(&self, db: &Connection) -> Result<Option<Snapshot>> {
        db.prepare_cached("SELECT image FROM images WHERE workspace = ?1 AND shelf = ?2 AND key = ?3")?
            .query_row(self.columns(), |row| json_at(row, 0))
            .optional()
    }

    /// Replaces what is there.
    pub fn put(&self, db: &Connection, image: &Image, stored_at: SystemTime) -> Result<()> {
        self.put_whole(db, &Snapshot::of_image(image.clone()), stored_at)
    }

    pub fn put_whole(&self, db: &Connection, whole: &Snapshot, stored_at: SystemTime) -> Result<()> {
        self.remove(db)?;
        let milliseconds = stored_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis();
        let values =
            params![self.workspace, self.shelf.name(), self.key, milliseconds as i64, to_json(whole)?];
        db.prepare_cached("INSERT INTO images VALUES (?1, ?2, ?3, ?4, ?5)")?.execute(values)?;
        layers::add_use(db, &self.workspace, self.shelf.purpose(&whole.image), &whole.layers())
    }

    /// Returns whether anything was there.
    pub fn remove(&self, db: &Connection) -> Result<bool> {
        let Some(whole) = self.get_whole(db)? else { return Ok(false) };
        db.prepare_cached("DELETE FROM images WHERE workspace = ?1 AND shelf = ?2 AND key = ?3")?
            .execute(self.columns())?;
        layers::remove_use(db, &self.workspace, self.shelf.purpose(&whole.image), &whole.layers())?;
        Ok(true)
    }
}

pub(crate) fn snapshots(db: &Connection, workspace: &str) -> Result<Vec<Snapshot>> {
    db.prepare_cached("SELECT image FROM images WHERE workspace = ?1 AND shelf = ?2")?
        .query_map([workspace, Shelf::Snapshots.name()], |row| json_at(row, 0))?
        .collect()
}

/// Newest first.
pub(crate) fn entries(db: &Connection, workspace: &str, shelf: Shelf) -> Result<Vec<Entry>> {
    let mut select = db.prepare_cached(
        "SELECT key, stored_at_ms, image FROM images WHERE workspace = ?1 AND shelf = ?2
         ORDER BY stored_at_ms DESC",
    )?;
    let entries = select.query_map([workspace, shelf.name()], |row| {
        Ok(Entry {
            slot: Slot { workspace: workspace.into(), shelf, key: row.get(0)? },
            stored_at: SystemTime::UNIX_EPOCH + Duration::from_millis(amount_at(row, 1)?),
            image: json_at(row, 2)?,
        })
    })?;
    entries.collect()
}
