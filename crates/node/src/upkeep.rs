//! The node's part in the upkeep of its data folder.

use std::sync::Arc;

use arenite_catalog::{DEFAULT_WORKSPACE, Event, Record, State};
use arenite_common::Result;
use arenite_upkeep::Upkeep;
use arenite_upkeep::backup::{BackupStream, Held, Sandboxes};

use crate::events::Origin;
use crate::node::Node;
use crate::sandbox::Sandbox;
use crate::services::Services;

struct Owners(Arc<Services>);

impl Sandboxes for Owners {
    const ARE_LIVE: bool = true;

    fn writers_of(&self, volume: &str) -> Vec<Record> {
        let mut sandboxes = self.0.registry.all();
        sandboxes.retain(|sandbox| {
            sandbox
                .published()
                .record
                .settings
                .volumes
                .iter()
                .any(|used| used.id == volume && !used.is_read_only)
        });
        sandboxes.iter().map(Sandbox::record).collect()
    }

    async fn hold(&self, listed: &Record, with_memory: bool) -> Result<Option<Held>> {
        self.0.check_open()?;
        let Some(sandbox) = self.0.registry.by_id(&listed.id) else { return Ok(None) };
        // Nobody has been told of it yet, and its start may take long.
        if sandbox.state() == State::Creating {
            return Ok(None);
        }
        let mut held = sandbox.hold(with_memory).await;
        if held.is_err() {
            // Its processes may have ended just then, which its owner now notices first.
            held = sandbox.hold(with_memory).await;
        }
        match held {
            Err(_) if sandbox.state() == State::Deleting => Ok(None),
            held => held.map(Some),
        }
    }
}

impl Node {
    /// It sees every workspace.
    pub fn upkeep(&self) -> Upkeep {
        let Services { provisioner, machine, catalog, .. } = &*self.services;
        Upkeep::new(provisioner.data().clone(), machine.data.clone(), catalog.clone())
    }

    /// Of every workspace.
    pub async fn back_up(&self, with_memory: bool) -> Result<BackupStream> {
        self.services.check_open()?;
        self.services.journal.store_all().await;
        let reserve = self.services.machine.disk.reserve();
        let stream = self.upkeep().back_up(Owners(self.services.clone()), with_memory, reserve).await?;
        let event = Event { workspace: DEFAULT_WORKSPACE.into(), ..Origin::current().event("backup") };
        self.services.journal.record_for_owner(event).await;
        Ok(stream)
    }
}
