//! Brings a new sandbox up, from a spare if there is one.

use std::time::{Duration, SystemTime};

use arenite_catalog::{Quota, Record, State};
use arenite_common::{Error, Result, briefly};
use arenite_isolation::Facts;
use arenite_sandbox::{Attached, DiskEnforcer, Folders, StartKind};
use tokio::time::Instant;

use super::Owner;
use super::start_command::has_start_command;
use super::starting::Processes;
use crate::lifecycle::Action;
use crate::pool::{Spare, remove_spare};
use crate::sandbox::Sandbox;
use crate::services::{Services, environment};

pub struct Creation {
    /// It has the sandbox's id.
    pub spare: Option<Spare>,
    /// The sandbox's record once it runs, if the spare leaves nothing to wait for or to check. That is then the
    /// first record to be stored, which saves a transaction.
    ready: Option<Record>,
    quota: Quota,
    /// The refusal, if it has to keep all files and the data folder turns out not to allow that.
    needs_to_keep_all: Option<&'static str>,
}

impl Creation {
    pub fn new(
        services: &Services,
        record: &Record,
        spare: Option<Spare>,
        quota: Quota,
        needs_to_keep_all: Option<&'static str>,
    ) -> Self {
        let mut creation = Self { spare, ready: None, quota, needs_to_keep_all };
        if let Some(spare) = &creation.spare
            && !record.image.as_deref().is_some_and(has_start_command)
            && services.machine.check_network(record.settings.backend).is_ok()
        {
            let running = Record {
                state: State::Running,
                facts: Some(spare.instance.facts().clone()),
                started: Some(SystemTime::now()),
                ..record.clone()
            };
            if creation.check(&running).is_ok() {
                creation.ready = Some(running);
            }
        }
        creation
    }

    pub fn record_to_store(&self, creating: &Record) -> Record {
        self.ready.as_ref().unwrap_or(creating).clone()
    }

    /// What only the facts of a launch can tell.
    fn check(&self, launched: &Record) -> Result<()> {
        self.quota.check_enforced(&launched.workspace, launched.unenforced())?;
        match self.needs_to_keep_all {
            Some(refusal) if !launched.can_keep_all() => Err(Error::invalid(refusal)),
            _ => Ok(()),
        }
    }
}

impl Owner {
    /// Brings a new sandbox up, or leaves nothing of it.
    pub async fn create(&mut self, creation: Creation) -> Result<Sandbox> {
        if let Err(error) = self.bring_up(creation).await {
            let _ = remove_spare(&self.services, self.folders.id());
            self.blame_failed_start(&error);
            self.carry_out_or_log(Action::Destroy).await;
            return Err(error);
        }
        Ok(self.sandbox.clone())
    }

    async fn bring_up(&mut self, mut creation: Creation) -> Result<()> {
        self.services.check_open()?;
        let began = Instant::now();
        let facts = creation.spare.take().and_then(|spare| self.take_over(spare));
        if let Some(ready) = creation.ready.take() {
            if facts.is_some() {
                self.show_as_running(ready, began.elapsed());
                return Ok(());
            }
            // It is being created after all.
            self.commit(|_| {}).await?;
        }
        let processes = self.launch(facts).await?;
        creation.check(&self.sandbox.record())?;
        if processes == Processes::New {
            self.run_start_command().await?;
        }
        self.mark_running(processes).await
    }

    fn show_as_running(&self, stored: Record, took: Duration) {
        self.publish(stored);
        self.announce();
        self.sandbox.recorder.launched(took);
        self.record_soon("created");
    }

    /// `None` if the spare has died.
    fn take_over(&mut self, Spare { id, instance, .. }: Spare) -> Option<Facts> {
        let services = self.services.clone();
        let machine = &services.machine;
        if briefly(|| Folders::of_spare(machine.data.path(), &id).move_to(&self.folders)).is_err() {
            let _ = remove_spare(&services, &id);
            return None;
        }
        if !instance.has_live_container() {
            return None;
        }
        let settings = self.sandbox.record().settings;
        let instance = instance.hand_over(&self.folders.live(), environment(&settings));
        if machine.check_network(settings.backend).is_ok() {
            self.choose_proxy(&instance);
            self.connect_secrets(&instance, &settings);
            self.connect_group(&instance);
            // This does not block, since the spare has a network exactly if the policy or the group needs one.
            instance.set_network(settings.network).ok()?;
        }
        let (rootfs, home) = (self.folders.rootfs(), Some(self.folders.home()));
        let disk = DiskEnforcer::start(
            &machine.disk,
            instance.clone(),
            rootfs,
            home,
            &settings.limits,
            StartKind::First,
        );
        let facts = instance.facts().clone();
        self.take_charge(Attached { instance, disk }).ok()?;
        Some(facts)
    }
}
