//! Removes a workspace, with every row that is its own.

use arenite_common::{ErrorKind, Result};

use crate::catalog::{Catalog, Durability};
use crate::tables;

/// Their rows stand for files, which have to go first.
const TABLES_WITH_FOLDERS: [&str; 2] = ["sandboxes", "volumes"];

impl Catalog {
    /// Nothing of it is left for a later workspace of the same name.
    pub async fn remove_workspace(&self, name: &str) -> Result<()> {
        let name = name.to_owned();
        self.write(Durability::BeforeTheAnswer, move |catalog, db| {
            for table in TABLES_WITH_FOLDERS {
                if db.prepare(&format!("SELECT 1 FROM {table} WHERE workspace = ?1"))?.exists([&name])? {
                    let why = format!("the workspace {name:?} has new {table}; try again");
                    return Err(ErrorKind::WrongState.error(why).into());
                }
            }
            for (table, columns) in tables::all(db)? {
                if columns.iter().any(|column| column == "workspace") {
                    db.execute(&format!("DELETE FROM {table} WHERE workspace = ?1"), [&name])?;
                }
            }
            db.execute("DELETE FROM tokens WHERE token ->> '$.workspace' = ?1", [&name])?;
            db.execute("DELETE FROM workspaces WHERE name = ?1", [&name])?;
            catalog.known_quotas().remove(&name);
            Ok(())
        })
        .await
    }
}
