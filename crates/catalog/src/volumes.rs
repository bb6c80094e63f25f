//! The records of volumes, and which sandboxes mount each. This is part of the data format.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::SystemTime;

use arenite_common::{Error, ErrorKind, Result};
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};

use crate::catalog::{Catalog, Durability};
use crate::holdings::check_growth;
use crate::record::{Record, VolumeUse};
use crate::reservation::Growth;
use crate::schema::{Outcome, amount_at, json_at, to_json};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Volume {
    pub id: String,
    pub workspace: String,
    pub name: String,
    pub size_bytes: u64,
    /// The user and the group that own what is written from outside any sandbox.
    pub owner: (u32, u32),
    pub created: SystemTime,
    /// The group whose compose file has it to itself.
    pub group: Option<String>,
    /// Whether it was made for a group that has yet to come up. It goes if the group never does.
    pub is_provisional: bool,
}

impl Volume {
    pub fn not_found(name: &str) -> Error {
        ErrorKind::NotFound.error(format!("there is no volume {name:?}; `arenite volume ls` lists them"))
    }

    pub fn name_is_taken(name: &str) -> Error {
        ErrorKind::AlreadyExists
            .error(format!("volume {name:?} already exists; remove it, or choose another name"))
    }

    pub fn used_at(&self, destination: PathBuf, is_read_only: bool, is_filled_from_image: bool) -> VolumeUse {
        let (id, name, size_bytes) = (self.id.clone(), self.name.clone(), self.size_bytes);
        VolumeUse { id, name, size_bytes, owner: self.owner, destination, is_read_only, is_filled_from_image }
    }
}

fn by_id(db: &Connection, id: &str) -> Outcome<Option<Volume>> {
    let mut select = db.prepare_cached("SELECT volume FROM volumes WHERE id = ?1")?;
    Ok(select.query_row([id], |row| json_at(row, 0)).optional()?)
}

fn by_name(db: &Connection, workspace: &str, name: &str) -> Outcome<Option<Volume>> {
    let mut select = db.prepare_cached("SELECT volume FROM volumes WHERE workspace = ?1 AND name = ?2")?;
    Ok(select.query_row([workspace, name], |row| json_at(row, 0)).optional()?)
}

fn count_in_quota(db: &Connection, workspace: &str, bytes: i64) -> Outcome<()> {
    db.execute(
        "UPDATE workspaces SET disk_bytes = disk_bytes + ?2 WHERE name = ?1",
        params![workspace, bytes],
    )?;
    Ok(())
}

/// For a new sandbox. Refuses it if one of its volumes has been removed.
pub fn add_uses(db: &Connection, record: &Record) -> Outcome<()> {
    let mut added = BTreeSet::new();
    for VolumeUse { id, name, .. } in &record.settings.volumes {
        if by_id(db, id)?.is_none_or(|volume| volume.workspace != record.workspace) {
            return Err(Volume::not_found(name).into());
        }
        if added.insert(id) {
            db.prepare_cached("INSERT INTO volume_uses VALUES (?1, ?2)")?.execute([&record.id, id])?;
        }
    }
    Ok(())
}

pub fn remove_uses(db: &Connection, record: &Record) -> Outcome<()> {
    if !record.settings.volumes.is_empty() {
        db.prepare_cached("DELETE FROM volume_uses WHERE sandbox = ?1")?.execute([&record.id])?;
    }
    Ok(())
}

impl Catalog {
    /// By name.
    pub async fn volumes(&self, workspace: &str) -> Result<Vec<Volume>> {
        let workspace = workspace.to_owned();
        self.read(move |_, db| {
            let mut select =
                db.prepare_cached("SELECT volume FROM volumes WHERE workspace = ?1 ORDER BY name")?;
            Ok(select.query_map([workspace], |row| json_at(row, 0))?.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }

    /// Those of every workspace.
    pub async fn all_volumes(&self) -> Result<Vec<Volume>> {
        self.read(|_, db| {
            let mut select = db.prepare("SELECT volume FROM volumes ORDER BY workspace, name")?;
            Ok(select.query_map([], |row| json_at(row, 0))?.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }

    pub async fn volume_by_name(&self, workspace: &str, name: &str) -> Result<Option<Volume>> {
        let (workspace, name) = (workspace.to_owned(), name.to_owned());
        self.read(move |_, db| by_name(db, &workspace, &name)).await
    }

    /// In any workspace.
    pub async fn volume_by_id(&self, id: &str) -> Result<Option<Volume>> {
        let id = id.to_owned();
        self.read(move |_, db| by_id(db, &id)).await
    }

    /// The names of the sandboxes that mount each of a workspace's volumes, by the volume's id.
    pub async fn volume_users(&self, workspace: &str) -> Result<BTreeMap<String, Vec<String>>> {
        let workspace = workspace.to_owned();
        self.read(move |_, db| {
            let mut select = db.prepare_cached(
                "SELECT volume, name FROM volume_uses JOIN sandboxes ON sandbox = id WHERE workspace = ?1 ORDER BY name",
            )?;
            let mut users = BTreeMap::<String, Vec<String>>::new();
            for row in select.query_map([workspace], |row| Ok((row.get(0)?, row.get(1)?)))? {
                let (volume, sandbox) = row?;
                users.entry(volume).or_default().push(sandbox);
            }
            Ok(users)
        })
        .await
    }

    /// Refuses a name that is taken, and a size that the quota has no room for.
    pub async fn add_volume(&self, volume: Volume) -> Result<()> {
        self.write(Durability::BeforeTheAnswer, move |catalog, db| {
            let Volume { id, workspace, name, size_bytes, .. } = &volume;
            if by_name(db, workspace, name)?.is_some() {
                return Err(Volume::name_is_taken(name).into());
            }
            check_growth(catalog, db, workspace, &Growth::of_bytes(*size_bytes))?;
            db.execute(
                "INSERT INTO volumes VALUES (?1, ?2, ?3, ?4)",
                [id, workspace, name, &to_json(&volume)?],
            )?;
            count_in_quota(db, workspace, *size_bytes as i64)
        })
        .await
    }

    /// From now on it is not provisional.
    pub async fn keep_volume(&self, id: String) -> Result<()> {
        self.write(Durability::BeforeTheAnswer, move |_, db| {
            if let Some(volume) = by_id(db, &id)? {
                let kept = to_json(&Volume { is_provisional: false, ..volume })?;
                db.execute("UPDATE volumes SET volume = ?2 WHERE id = ?1", [&id, &kept])?;
            }
            Ok(())
        })
        .await
    }

    /// Refuses one that a sandbox mounts, whatever that sandbox's state.
    pub async fn remove_volume(&self, volume: Volume) -> Result<()> {
        self.write(Durability::BeforeTheAnswer, move |_, db| {
            let Volume { id, workspace, name, size_bytes, .. } = &volume;
            let count = "SELECT count(*) FROM volume_uses WHERE volume = ?1";
            let users = db.query_row(count, [id], |row| amount_at(row, 0))?;
            if users > 0 {
                let whom = if users == 1 { "a sandbox".into() } else { format!("{users} sandboxes") };
                let why = format!(
                    "volume {name:?} is in use by {whom}, running or stopped; `arenite volume ls` says which to delete first"
                );
                return Err(ErrorKind::WrongState.error(why).into());
            }
            if db.execute("DELETE FROM volumes WHERE id = ?1", [id])? == 0 {
                return Err(Volume::not_found(name).into());
            }
            count_in_quota(db, workspace, -(*size_bytes as i64))
        })
        .await
    }
}
