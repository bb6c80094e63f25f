//! Deletes a workspace. Its row goes last, so a delete that is cut short can be asked for again.

use arenite_catalog::{DEFAULT_WORKSPACE, Event, Shelf};
use arenite_common::{Context, Error, ErrorKind, Result, lock, on_disk};
use tokio::task::JoinSet;

use crate::events::Origin;
use crate::node::Node;
use crate::sandbox::Sandbox;

const DELETES_AT_ONCE: usize = 16;

impl Node {
    /// Without `with_contents`, it refuses a workspace that has more than tokens, quotas and caches.
    pub async fn remove_workspace(&self, name: &str, with_contents: bool) -> Result<()> {
        if name == DEFAULT_WORKSPACE {
            return Err(Error::invalid("the workspace \"default\" is the owner's, and cannot be deleted"));
        }
        if !self.services.catalog.workspace_names().await?.iter().any(|known| known == name) {
            let why = format!("workspace not found: {name:?}; `arenite workspace ls` lists them");
            return Err(ErrorKind::NotFound.error(why));
        }
        let node = self.workspace(name);
        if !with_contents {
            node.check_is_empty().await?;
        }
        // It goes on even if the caller hangs up.
        let removal = tokio::spawn(Origin::inherit(async move { node.remove_own_workspace().await }));
        removal.await.step("delete the workspace")?
    }

    fn all_sandboxes(&self) -> Vec<Sandbox> {
        let mut sandboxes = self.services.registry.all();
        sandboxes.retain(|sandbox| sandbox.workspace() == self.workspace_name());
        sandboxes
    }

    async fn check_is_empty(&self) -> Result<()> {
        let (name, catalog) = (self.workspace_name(), &self.services.catalog);
        let counts = [
            ("sandboxes", self.all_sandboxes().len()),
            ("snapshots", catalog.snapshots(name).await?.len()),
            ("images", catalog.images(name, Shelf::Images).await?.len()),
            ("volumes", catalog.volumes(name).await?.len()),
            ("secrets", catalog.secrets(name).await?.len()),
            ("builds", self.builds().list().len()),
        ];
        let held: Vec<_> = counts
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|(kind, count)| format!("{kind}: {count}"))
            .collect();
        if held.is_empty() {
            return Ok(());
        }
        Err(ErrorKind::WrongState.error(format!(
            "the workspace {name:?} is not empty ({}); force the delete to lose all of that",
            held.join(", ")
        )))
    }

    async fn remove_own_workspace(&self) -> Result<()> {
        let name = self.workspace_name();
        // This also ends their requests.
        for token in self.tokens(Some(name)) {
            match self.revoke_token(&token.id).await {
                Err(error) if error.kind != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        for build in self.builds().list() {
            // It may have just ended.
            let _ = self.builds().cancel(&build.id).await;
        }
        // A create or a fork that was under way may still add some.
        while !self.all_sandboxes().is_empty() {
            let mut deletes = JoinSet::new();
            for sandbox in self.all_sandboxes().into_iter().take(DELETES_AT_ONCE) {
                deletes.spawn(Origin::inherit(async move { sandbox.delete().await }));
            }
            deletes.join_all().await.into_iter().collect::<Result<()>>()?;
        }
        for volume in self.volumes().list().await? {
            self.remove_volume(&volume.name).await?;
        }
        // Or its last events could go to the next workspace of that name.
        self.services.journal.store_all().await;
        self.services.catalog.remove_workspace(name).await?;
        for token in self.tokens(Some(name)) {
            self.server.tokens.revoke(&token.id);
        }
        lock(&self.server.workspaces).remove(name);
        let event = Event { workspace: name.into(), ..Origin::current().event("workspace deleted") };
        self.services.journal.record_for_owner(event).await;
        self.images().collector().request();
        on_disk(|| arenite_upkeep::remove_warm_starts(self.services.provisioner.data().path(), name))
    }
}
