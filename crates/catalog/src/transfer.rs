//! The whole catalog as rows of JSON, for a backup. They say nothing of SQLite's files, so another database can take
//! them. All of this blocks.

use std::collections::BTreeMap;
use std::path::Path;

use arenite_common::{Error, Result};
use arenite_image::Image;
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use rusqlite::types::{Value as Sql, ValueRef};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::database::{self, Kind};
use crate::record::Record;
use crate::schema::{self, Outcome, json_at};
use crate::shelf::{self, Shelf};
use crate::snapshot::Snapshot;
use crate::volumes::Volume;
use crate::{sandboxes, tables};

/// The version of the tables that [`CatalogReader`] gives, and [`CatalogWriter`] takes.
pub const CATALOG_VERSION: u32 = schema::VERSION;

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub table: String,
    /// A blob is `{"hex": …}`.
    pub columns: BTreeMap<String, Value>,
}

/// The records that have files.
#[derive(Serialize, Deserialize)]
pub struct Contents {
    pub images: Vec<Snapshot>,
    pub snapshots: Vec<Snapshot>,
    /// Each with its image.
    pub sandboxes: Vec<(Record, Option<Image>)>,
    pub volumes: Vec<Volume>,
    pub has_secrets: bool,
}

fn contents(db: &Connection) -> Outcome<Contents> {
    let on_shelf = |shelf: Shelf| -> rusqlite::Result<Vec<Snapshot>> {
        let mut select = db.prepare("SELECT image FROM images WHERE shelf = ?1")?;
        select.query_map([shelf.name()], |row| json_at(row, 0))?.collect()
    };
    let mut select = db.prepare("SELECT record, image FROM sandboxes ORDER BY workspace, name")?;
    let sandboxes = select.query_map([], |row| Ok((json_at(row, 0)?, json_at(row, 1)?)))?;
    let mut volumes = db.prepare("SELECT volume FROM volumes ORDER BY workspace, name")?;
    Ok(Contents {
        images: on_shelf(Shelf::Images)?,
        snapshots: on_shelf(Shelf::Snapshots)?,
        sandboxes: sandboxes.collect::<rusqlite::Result<_>>()?,
        volumes: volumes.query_map([], |row| json_at(row, 0))?.collect::<rusqlite::Result<_>>()?,
        has_secrets: db.prepare("SELECT 1 FROM secrets")?.exists([])?,
    })
}

fn as_error<T>(work: impl FnOnce() -> Outcome<T>) -> Result<T> {
    Ok(work()?)
}

/// Sees the catalog as it was at one moment, and holds up no change.
pub struct CatalogReader(Connection);

impl CatalogReader {
    pub fn open(data: &Path) -> Result<(Self, Contents)> {
        let db = database::open(data, Kind::Lasting)?;
        as_error(|| {
            db.execute_batch("BEGIN")?;
            let contents = contents(&db)?;
            Ok((Self(db), contents))
        })
    }

    pub fn for_each_row(self, mut take: impl FnMut(Row) -> Result<()>) -> Result<()> {
        as_error(|| {
            for (table, names) in tables::all(&self.0)? {
                let mut select = self.0.prepare(&format!("SELECT {} FROM {table}", names.join(", ")))?;
                let mut rows = select.query([])?;
                while let Some(row) = rows.next()? {
                    let mut columns = BTreeMap::new();
                    for (index, name) in names.iter().enumerate() {
                        columns.insert(name.clone(), to_json(row.get_ref(index)?));
                    }
                    take(Row { table: table.clone(), columns })?;
                }
            }
            Ok(())
        })
    }
}

fn to_json(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => {
            let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
            let hex: String = digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect();
            serde_json::json!({"hex": hex})
        }
    }
}

fn from_json(value: Value) -> Option<Sql> {
    match value {
        Value::Null => Some(Sql::Null),
        Value::Number(number) => number.as_i64().map(Sql::Integer).or(number.as_f64().map(Sql::Real)),
        Value::String(text) => Some(Sql::Text(text)),
        blob => {
            let pairs = blob["hex"].as_str()?.as_bytes().chunks(2);
            let bytes = pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
            bytes.collect::<Option<_>>().map(Sql::Blob)
        }
    }
}

/// Fills the catalog of a new data folder, in one transaction: first all rows, and then the sandboxes.
pub struct CatalogWriter {
    db: Connection,
    tables: BTreeMap<String, Vec<String>>,
}

impl CatalogWriter {
    pub fn create(data: &Path) -> Result<Self> {
        let db = database::open(data, Kind::Lasting)?;
        as_error(|| {
            // The rows have the sums that triggers keep.
            db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
            db.execute_batch("BEGIN; PRAGMA defer_foreign_keys = ON")?;
            Ok(Self { tables: tables::all(&db)?, db })
        })
    }

    pub fn add_row(&self, Row { table, columns }: Row) -> Result<()> {
        let unfit = || Error::invalid(format!("a row does not fit the table {:.100}", format!("{table:?}")));
        // Only names of our own tables get into the statement.
        let known = self.tables.get(&table).ok_or_else(unfit)?;
        let (mut names, mut values) = (Vec::new(), Vec::new());
        for (name, value) in columns {
            names.push(known.iter().find(|known| **known == name).ok_or_else(unfit)?.as_str());
            values.push(from_json(value).ok_or_else(unfit)?);
        }
        let places = vec!["?"; names.len()].join(", ");
        let statement = format!("REPLACE INTO {table} ({}) VALUES ({places})", names.join(", "));
        as_error(|| Ok(self.db.prepare_cached(&statement)?.execute(rusqlite::params_from_iter(values))?))?;
        Ok(())
    }

    /// Forgets the build cache, whose layers no backup has.
    pub fn end_rows(&self) -> Result<Contents> {
        as_error(|| {
            self.db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, true)?;
            let mut select = self.db.prepare("SELECT name FROM workspaces")?;
            let workspaces: Vec<String> =
                select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
            for workspace in workspaces {
                for step in shelf::entries(&self.db, &workspace, Shelf::BuildSteps)? {
                    step.slot.remove(&self.db)?;
                }
            }
            contents(&self.db)
        })
    }

    pub fn replace_sandbox(&self, record: &Record) -> Result<()> {
        Ok(sandboxes::update(&self.db, record)?)
    }

    pub fn remove_sandbox(&self, id: &str) -> Result<()> {
        Ok(sandboxes::remove(&self.db, id)?)
    }

    /// The caller syncs the folder.
    pub fn commit(self) -> Result<()> {
        as_error(|| Ok(self.db.execute_batch("COMMIT")?))
    }
}
