//! Groups that are being made or deleted. If the server dies meanwhile, the next one deletes all of their members.

use arenite_common::Result;

use crate::catalog::{Catalog, Durability};

impl Catalog {
    pub async fn mark_group_unfinished(&self, id: String) -> Result<()> {
        // Changes reach the disk in order, so no later change to a member gets there without this one.
        self.write(Durability::Soon, move |_, db| {
            db.execute("INSERT OR IGNORE INTO unfinished_groups VALUES (?1)", [&id])?;
            Ok(())
        })
        .await
    }

    /// The group is whole, or it is gone.
    pub async fn mark_group_finished(&self, id: String) -> Result<()> {
        self.write(Durability::BeforeTheAnswer, move |_, db| {
            db.execute("DELETE FROM unfinished_groups WHERE id = ?1", [&id])?;
            Ok(())
        })
        .await
    }

    /// For a server that is starting: gives each member of an unfinished group the state `Deleting`.
    pub async fn abandon_unfinished_groups(&self) -> Result<()> {
        // A server must start on a full disk too, so this writes only if it has to.
        let any = self.read(|_, db| Ok(db.prepare("SELECT 1 FROM unfinished_groups")?.exists([])?));
        if !any.await? {
            return Ok(());
        }
        self.write(Durability::Soon, |_, db| {
            Ok(db.execute_batch(
                "UPDATE sandboxes SET record = json_set(record, '$.state', 'deleting')
                     WHERE record ->> '$.settings.group.id' IN (SELECT id FROM unfinished_groups);
                 DELETE FROM unfinished_groups",
            )?)
        })
        .await
    }
}
