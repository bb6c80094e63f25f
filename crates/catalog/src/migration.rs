//! Brings the data of earlier formats into today's tables.
//!
//! Formats 1 and 2 had database versions 2 and 3. They kept each image and snapshot in a JSON file, and a sandbox's
//! image in its folder. The files are removed once the database has them on disk.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use arenite_common::{Context, Error, Result, SANDBOXES};
use arenite_image::{Config, Image, Layer};
use arenite_isolation::Backend;
use rusqlite::{Connection, params};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::layers::{self, Purpose};
use crate::life::{Deadline, Keep, Life, OnExpiry, State, Timer};
use crate::quota::Holdings;
use crate::record::{DEFAULT_WORKSPACE, Record};
use crate::schema::{self, Outcome, json_at, to_json};
use crate::shelf::{Shelf, Slot};

pub const OLDEST_VERSION: u32 = 2;

/// Makes the tables, and fills them with what an earlier version has stored. A `version` of 0 is an empty
/// database. Returns the files and folders that are no longer needed.
pub fn migrate(db: &Connection, version: u32, data: &Path) -> Outcome<Vec<PathBuf>> {
    let obsolete = if version < 4 { migrate_to_version_4(db, version, data)? } else { Vec::new() };
    if version < 5 {
        db.execute_batch(schema::ADDED_IN_VERSION_5)?;
    }
    if version < 6 {
        db.execute_batch(crate::volume_tables::TABLES)?;
        db.execute_batch(crate::event_tables::TABLES)?;
        db.execute_batch(crate::secret::TABLES)?;
    }
    db.pragma_update(None, "user_version", schema::VERSION)?;
    Ok(obsolete)
}

fn migrate_to_version_4(db: &Connection, version: u32, data: &Path) -> Outcome<Vec<PathBuf>> {
    let mut obsolete = Vec::new();
    if version == 0 {
        db.execute_batch(schema::TABLES)?;
    } else {
        db.execute_batch(
            "ALTER TABLE sandboxes RENAME TO old_sandboxes;
             ALTER TABLE workspaces RENAME TO old_workspaces;
             ALTER TABLE tokens RENAME TO old_tokens",
        )?;
        db.execute_batch(schema::TABLES)?;
        db.execute_batch(
            "REPLACE INTO workspaces (name, quota) SELECT name, quota FROM old_workspaces;
             INSERT INTO tokens SELECT id, token FROM old_tokens",
        )?;
        let mut select = db.prepare("SELECT record FROM old_sandboxes")?;
        let records: Vec<Value> =
            select.query_map([], |row| json_at(row, 0))?.collect::<rusqlite::Result<_>>()?;
        for record in records {
            obsolete.push(import_sandbox(db, record, data)?);
        }
        db.execute_batch("DROP TABLE old_sandboxes; DROP TABLE old_workspaces; DROP TABLE old_tokens")?;
    }
    for (workspace, shelf, folder) in old_shelves(data)? {
        import_shelf(db, &workspace, shelf, &folder)?;
        obsolete.extend(records_in(&folder)?);
    }
    // Format 1's build cache, in `steps`, was shared by all workspaces, and so is not carried over.
    let in_images = ["docker-shares", "build-cache", "steps", "fixed-records"];
    obsolete.extend(in_images.map(|folder| data.join("images").join(folder)));
    obsolete.extend([data.join("snapshots"), data.join("workspaces")]);
    Ok(obsolete)
}

/// Leaves a file that says that this data folder has a catalog, or refuses if the catalog has been lost. Without it
/// every layer would seem unused, and be removed.
///
/// The file lies where formats 1 and 2 had JSON records. An earlier version's `run` or `mcp` may still be running,
/// and when it ends it removes each layer that no such record lists. It gives up at a file that it cannot read.
pub fn claim_layers(version: u32, data: &Path) -> Result<()> {
    let (marker, layers) = (data.join("images/names/moved"), data.join("images/layers"));
    if version == 0 && marker.exists() && !list(&layers)?.is_empty() && !has_old_records(data)? {
        return Err(Error::invalid(format!(
            "the database that lists the layers in {layers:?} is missing; restore sandboxes.db, or delete that \
             folder to go on without images and snapshots"
        )));
    }
    let write = || {
        fs::create_dir_all(data.join("images/names"))?;
        fs::write(&marker, "The names of images are in sandboxes.db.\n")
    };
    write().step(format_args!("write {marker:?}"))
}

pub fn remove_old_files(obsolete: &[PathBuf]) -> io::Result<()> {
    for path in obsolete {
        if path.is_dir() {
            fs::remove_dir_all(path)?;
        } else if path.exists() {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

fn has_old_records(data: &Path) -> Result<bool> {
    for (_, _, folder) in old_shelves(data)? {
        if !records_in(&folder)?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn records_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = list(folder)?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
    Ok(paths)
}

fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let paths = || fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>();
    paths().step(format_args!("read {folder:?}"))
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

fn read_image(path: &Path) -> Result<Image> {
    let bytes = fs::read(path).step(format_args!("read {path:?}"))?;
    serde_json::from_slice(&bytes)
        .map_err(|cause| Error::invalid(format!("{path:?} is damaged ({cause}); remove it")))
}

fn old_shelves(data: &Path) -> Result<Vec<(String, Shelf, PathBuf)>> {
    let mut shelves = vec![
        (DEFAULT_WORKSPACE.into(), Shelf::Images, data.join("images/names")),
        (DEFAULT_WORKSPACE.into(), Shelf::BackendShares, data.join("images/docker-shares")),
        (DEFAULT_WORKSPACE.into(), Shelf::Snapshots, data.join("snapshots")),
    ];
    for folder in list(&data.join("workspaces"))? {
        shelves.push((stem(&folder), Shelf::Images, folder.join("names")));
        shelves.push((stem(&folder), Shelf::Snapshots, folder.join("snapshots")));
    }
    for folder in list(&data.join("images/build-cache"))? {
        shelves.push((stem(&folder), Shelf::BuildSteps, folder));
    }
    Ok(shelves)
}

/// A file's name is the digest that is now its key.
fn import_shelf(db: &Connection, workspace: &str, shelf: Shelf, folder: &Path) -> Outcome<()> {
    for path in records_in(folder)? {
        let image = match read_image(&path) {
            Err(_) if shelf == Shelf::BuildSteps => continue,
            image => image?,
        };
        let stored_at = path.metadata().and_then(|found| found.modified()).unwrap_or(image.created);
        Slot { workspace: workspace.into(), shelf, key: stem(&path) }.put(db, &image, stored_at)?;
    }
    Ok(())
}

/// The fields that have moved or gone.
#[derive(Deserialize)]
struct OldRecord {
    id: String,
    state: State,
    created: SystemTime,
    settings: OldSettings,
    #[serde(default)]
    executions: u64,
    aside: Option<OldPause>,
}

#[derive(Deserialize)]
struct OldSettings {
    /// Format 1 has `persistent` instead.
    keep: Option<Keep>,
    persistent: Option<bool>,
    idle_timeout: Option<Duration>,
    expires: Option<SystemTime>,
    lease: Option<OldLease>,
    image: Option<String>,
    backend: Option<Backend>,
    #[serde(default)]
    for_build: bool,
    env: std::collections::BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct OldLease {
    until: SystemTime,
    term: Duration,
    then: String,
    wakes: bool,
    retention: Option<Duration>,
}

#[derive(Deserialize)]
struct OldPause {
    since: SystemTime,
    shelved: bool,
}

impl OldRecord {
    fn life(&self) -> Life {
        let settings = &self.settings;
        // Format 1 does not say which dialect made a sandbox, so all that kept their home now keep everything.
        let keep_of_format_1 = if settings.persistent == Some(false) { Keep::Nothing } else { Keep::All };
        let mut life = Life {
            keep: settings.keep.unwrap_or(keep_of_format_1),
            paused_at: self.aside.as_ref().map(|pause| pause.since),
            ..Life::default()
        };
        if let Some(term) = settings.idle_timeout {
            life.set(Deadline::idle(term));
        }
        if let Some(at) = settings.expires {
            let term = at.duration_since(self.created).unwrap_or_default();
            life.set(Deadline { timer: Timer::Lifetime, term, at: Some(at), then: OnExpiry::Delete });
        }
        if let Some(lease) = &settings.lease {
            let then = match lease.then.as_str() {
                "pause" => OnExpiry::Pause,
                "shelve" => OnExpiry::Archive,
                _ => OnExpiry::Delete,
            };
            life.set(Deadline { timer: Timer::Timeout, term: lease.term, at: Some(lease.until), then });
            life.wakes_on_use = lease.wakes;
            if let Some(term) = lease.retention {
                life.set(Deadline::retention(term));
            }
        }
        life
    }

    fn state(&self) -> State {
        match (self.state, &self.aside) {
            _ if self.settings.for_build => State::Deleting,
            (State::Creating | State::Deleting, _) | (_, None) => self.state,
            (State::Stopped, Some(OldPause { shelved: true, .. })) => State::Archived,
            (_, Some(OldPause { shelved: true, .. })) => State::Archiving,
            (State::Stopped, Some(_)) => State::Suspended,
            (State::Running, Some(_)) => State::Halting,
            (state, Some(_)) => state,
        }
    }
}

fn convert(mut record: Value) -> serde_json::Result<(Record, OldRecord)> {
    let old = OldRecord::deserialize(&record)?;
    let id_variables: Vec<_> =
        old.settings.env.iter().filter(|(_, value)| **value == old.id).map(|(name, _)| name).collect();
    record["state"] = json!(old.state());
    record["settings"]["life"] = json!(old.life());
    record["settings"]["id_variables"] = json!(id_variables);
    record["settings"]["backend"] = json!(old.settings.backend.unwrap_or(Backend::Native));
    Ok((Record::deserialize(record)?, old))
}

/// Returns the file that had the sandbox's image.
fn import_sandbox(db: &Connection, record: Value, data: &Path) -> Outcome<PathBuf> {
    let (record, old) = convert(record)
        .map_err(|cause| Error::invalid(format!("cannot migrate a sandbox's record: {cause}")))?;
    let image_file = data.join(SANDBOXES).join(&record.id).join("image.json");
    let image = match &old.settings.image {
        None => None,
        Some(_) if image_file.exists() => Some(read_image(&image_file)?),
        // A crash came before the file was written. Such a sandbox can be deleted, and cannot start.
        Some(name) => {
            Some(Image::new(name, vec![Layer { id: "missing".into(), bytes: 0 }], Config::default()))
        }
    };
    db.execute("INSERT OR IGNORE INTO workspaces (name) VALUES (?1)", [&record.workspace])?;
    let Holdings { memory_bytes, disk_bytes, .. } = Holdings::of(&record);
    db.execute(
        "INSERT INTO sandboxes VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
        params![
            record.id,
            record.workspace,
            record.name,
            memory_bytes as i64,
            disk_bytes as i64,
            image.as_ref().map(to_json).transpose()?,
            to_json(&record)?
        ],
    )?;
    db.execute("INSERT INTO command_counts VALUES (?1, ?2)", params![record.id, old.executions as i64])?;
    if let Some(image) = image {
        layers::add_use(db, &record.workspace, Purpose::Private, &image.layers)?;
    }
    Ok(image_file)
}
