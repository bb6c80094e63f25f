//! Stores and finds secrets. Values come and go encrypted.

use arenite_common::{ErrorKind, Result};
use rusqlite::{Connection, OptionalExtension, params};

use crate::catalog::{Catalog, Durability};
use crate::schema::{Outcome, amount_at, json_at, to_json};
use crate::secret::Secret;
use crate::shelf::Shelf;

const MOST_SECRETS: u64 = 1000;

/// One way to find a secret. Letter case does not matter.
#[derive(Clone)]
pub enum SecretKey {
    Name(String),
    Id(String),
    Handle(String),
}

fn read_row(row: &rusqlite::Row<'_>) -> rusqlite::Result<Secret> {
    Ok(Secret { encrypted_value: row.get(1)?, ..json_at(row, 0)? })
}

fn find(db: &Connection, workspace: &str, key: &SecretKey) -> Outcome<Option<Secret>> {
    let (column, text) = match key {
        SecretKey::Name(text) => ("name", text),
        SecretKey::Id(text) => ("id", text),
        SecretKey::Handle(text) => ("handle", text),
    };
    let select =
        format!("SELECT secret, encrypted_value FROM secrets WHERE workspace = ?1 AND {column} = ?2");
    Ok(db.prepare_cached(&select)?.query_row([workspace, &text.to_ascii_lowercase()], read_row).optional()?)
}

fn find_authority(db: &Connection, workspace: &str) -> Outcome<Option<Vec<u8>>> {
    let select = "SELECT encrypted_key FROM secret_authorities WHERE workspace = ?1";
    Ok(db.query_row(select, [workspace], |row| row.get(0)).optional()?)
}

impl Catalog {
    /// The owner's secrets lie where the owner's images do.
    fn holder_of_secrets(&self, workspace: &str) -> &Self {
        self.holder_of(workspace, Shelf::Images)
    }

    /// By name.
    pub async fn secrets(&self, workspace: &str) -> Result<Vec<Secret>> {
        let (holder, workspace) = (self.holder_of_secrets(workspace), workspace.to_owned());
        let select = "SELECT secret, encrypted_value FROM secrets WHERE workspace = ?1 ORDER BY name";
        holder
            .read(move |_, db| {
                Ok(db.prepare(select)?.query_map([&workspace], read_row)?.collect::<rusqlite::Result<_>>()?)
            })
            .await
    }

    /// One answer for each key.
    pub async fn find_secrets(&self, workspace: &str, keys: Vec<SecretKey>) -> Result<Vec<Option<Secret>>> {
        let (holder, workspace) = (self.holder_of_secrets(workspace), workspace.to_owned());
        holder.read_briefly(move |_, db| keys.iter().map(|key| find(db, &workspace, key)).collect()).await
    }

    /// Whether any workspace of the data folder has one.
    pub async fn has_secrets(&self) -> Result<bool> {
        let select = "SELECT EXISTS (SELECT 1 FROM secrets)";
        self.lasting()
            .unwrap_or(self)
            .read(move |_, db| Ok(db.query_row(select, [], |row| row.get(0))?))
            .await
    }

    /// Stores what `change` makes of the secret that has this name, if one has.
    pub async fn put_secret(
        &self,
        workspace: &str,
        name: &str,
        change: impl Fn(Option<Secret>) -> Result<Secret> + Send + 'static,
    ) -> Result<Secret> {
        let holder = self.holder_of_secrets(workspace);
        let (workspace, name) = (workspace.to_owned(), name.to_ascii_lowercase());
        let put = move |_: &Self, db: &Connection| -> Outcome<Secret> {
            // This fails if the workspace has just been deleted.
            crate::holdings::of_existing(db, &workspace)?;
            let new = change(find(db, &workspace, &SecretKey::Name(name.clone()))?)?;
            db.execute("DELETE FROM secrets WHERE workspace = ?1 AND name = ?2", [&workspace, &name])?;
            let count = "SELECT count(*) FROM secrets WHERE workspace = ?1";
            if db.query_row(count, [&workspace], |row| amount_at(row, 0))? >= MOST_SECRETS {
                let message = format!("the workspace has {MOST_SECRETS} secrets; remove some");
                return Err(ErrorKind::Exhausted.error(message).into());
            }
            db.execute(
                "INSERT INTO secrets VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
                params![workspace, name, new.id, new.handle, to_json(&new)?, new.encrypted_value],
            )?;
            Ok(new)
        };
        holder.write(Durability::BeforeTheAnswer, put).await
    }

    /// Returns whether there was one.
    pub async fn remove_secret(&self, workspace: &str, name: &str) -> Result<bool> {
        let holder = self.holder_of_secrets(workspace);
        let (workspace, name) = (workspace.to_owned(), name.to_ascii_lowercase());
        let delete = "DELETE FROM secrets WHERE workspace = ?1 AND name = ?2";
        holder
            .write(Durability::BeforeTheAnswer, move |_, db| Ok(db.execute(delete, [&workspace, &name])? > 0))
            .await
    }

    pub async fn secret_authority(&self, workspace: &str) -> Result<Option<Vec<u8>>> {
        let (holder, workspace) = (self.holder_of_secrets(workspace), workspace.to_owned());
        holder.read(move |_, db| find_authority(db, &workspace)).await
    }

    /// Returns the workspace's key, which is `new` unless it has another. One that is `unreadable` gives way, if the
    /// workspace has no secret.
    pub async fn add_secret_authority(
        &self,
        workspace: &str,
        new: Vec<u8>,
        unreadable: Option<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let (holder, workspace) = (self.holder_of_secrets(workspace), workspace.to_owned());
        let add = move |_: &Self, db: &Connection| -> Outcome<Vec<u8>> {
            db.execute(
                "DELETE FROM secret_authorities WHERE workspace = ?1 AND encrypted_key = ?2
                 AND NOT EXISTS (SELECT 1 FROM secrets WHERE workspace = ?1)",
                params![workspace, unreadable],
            )?;
            if let Some(stored) = find_authority(db, &workspace)? {
                return Ok(stored);
            }
            db.execute("INSERT INTO secret_authorities VALUES (?1, ?2)", params![workspace, new])?;
            Ok(new.clone())
        };
        holder.write(Durability::BeforeTheAnswer, add).await
    }
}
