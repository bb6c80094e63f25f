//! Workspaces, with their quotas and their tokens.

use std::time::SystemTime;

use arenite_common::{Error, ErrorKind, Result};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::catalog::{Catalog, Durability};
use crate::holdings;
use crate::quota::{Holdings, Quota};
use crate::reservation::{Growth, Reservation};
use crate::schema::{Outcome, amount_at, json_at, to_json};

const MOST_TOKENS: u64 = 256;

/// This is part of the data format.
#[derive(Clone, Serialize, Deserialize)]
pub struct TokenRecord {
    pub id: String,
    pub workspace: String,
    pub created: SystemTime,
    /// A secret has 160 random bits, so a plain SHA-256 is enough.
    pub digest: String,
}

fn create_if_missing(db: &Connection, name: &str) -> Outcome<()> {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte);
    if !(1..=63).contains(&name.len()) || !name.bytes().all(is_plain) || name.starts_with('-') {
        let message = "invalid workspace: use 1 to 63 lower-case letters, digits, hyphens and underscores";
        return Err(Error::invalid(message).into());
    }
    db.execute("INSERT OR IGNORE INTO workspaces (name) VALUES (?1)", [name])?;
    Ok(())
}

impl Catalog {
    pub async fn workspace_names(&self) -> Result<Vec<String>> {
        self.read(|_, db| {
            let mut select = db.prepare("SELECT name FROM workspaces")?;
            Ok(select.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }

    /// The quota that this catalog holds the workspace to.
    pub async fn quota(&self, workspace: &str) -> Result<Quota> {
        if !self.enforces_quotas() {
            return Ok(Quota::default());
        }
        if let Some(quota) = self.known_quotas().get(workspace) {
            return Ok(*quota);
        }
        let workspace = workspace.to_owned();
        self.read(move |catalog, db| {
            let (quota, _) = holdings::of_sandboxes(db, &workspace)?;
            catalog.known_quotas().insert(workspace, quota);
            Ok(quota)
        })
        .await
    }

    /// The quota, and all that counts against it.
    pub async fn holdings(&self, workspace: &str) -> Result<(Quota, Holdings)> {
        let workspace = workspace.to_owned();
        self.read(move |catalog, db| holdings::total(catalog, db, &workspace)).await
    }

    /// Makes the workspace if need be. What it holds already stays, even past the new quota.
    pub async fn change_quota(
        &self,
        workspace: &str,
        change: impl Fn(&mut Quota) + Send + 'static,
    ) -> Result<()> {
        let workspace = workspace.to_owned();
        self.write(Durability::BeforeTheAnswer, move |catalog, db| {
            create_if_missing(db, &workspace)?;
            catalog.known_quotas().remove(&workspace);
            let (mut quota, _) = holdings::of_sandboxes(db, &workspace)?;
            change(&mut quota);
            db.execute("UPDATE workspaces SET quota = ?2 WHERE name = ?1", [&workspace, &to_json(&quota)?])?;
            Ok(())
        })
        .await
    }

    /// Adds `growth` to a reservation, if the quota has room.
    pub async fn reserve(&self, reservation: &Reservation, growth: Growth) -> Result<()> {
        if !self.enforces_quotas() {
            return Ok(());
        }
        let reservation = reservation.clone();
        self.write(Durability::Soon, move |catalog, db| {
            holdings::check_growth(catalog, db, &reservation.workspace, &growth)?;
            catalog.reservations().grow(&reservation, growth.clone());
            Ok(())
        })
        .await
    }

    pub async fn tokens(&self) -> Result<Vec<TokenRecord>> {
        self.read(|_, db| {
            let mut select = db.prepare("SELECT token FROM tokens")?;
            Ok(select.query_map([], |row| json_at(row, 0))?.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }

    /// Makes the token's workspace if need be.
    pub async fn add_token(&self, token: TokenRecord) -> Result<()> {
        self.write(Durability::BeforeTheAnswer, move |_, db| {
            create_if_missing(db, &token.workspace)?;
            let count = "SELECT count(*) FROM tokens WHERE token ->> '$.workspace' = ?1";
            if db.query_row(count, [&token.workspace], |row| amount_at(row, 0))? >= MOST_TOKENS {
                let message = format!("the workspace has {MOST_TOKENS} tokens; revoke some");
                return Err(ErrorKind::Exhausted.error(message).into());
            }
            db.execute("INSERT INTO tokens VALUES (?1, ?2)", [&token.id, &to_json(&token)?])?;
            Ok(())
        })
        .await
    }

    /// Returns whether there was one.
    pub async fn remove_token(&self, id: &str) -> Result<bool> {
        let id = id.to_owned();
        self.write(Durability::BeforeTheAnswer, move |_, db| {
            Ok(db.execute("DELETE FROM tokens WHERE id = ?1", [&id])? > 0)
        })
        .await
    }
}
