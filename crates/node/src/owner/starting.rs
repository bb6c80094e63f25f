//! The three ways in which an owner gets a running sandbox: a create, a start, and the adoption of one that an
//! earlier server left.

use std::collections::BTreeMap;
use std::time::SystemTime;

use arenite_catalog::{Quota, Record, State};
use arenite_common::{Context, Error, ErrorKind, Result};
use arenite_isolation::Facts;
use arenite_sandbox::{Attached, Folders, SandboxSpec, StartKind};
use tokio::task::block_in_place;
use tokio::time::Instant;

use super::Owner;
use crate::lifecycle::{self, Action};
use crate::pool::{self, Spare};
use crate::sandbox::Sandbox;
use crate::services::environment;

impl Owner {
    /// Brings a new sandbox up, or leaves nothing of it. A `spare` has the sandbox's id.
    pub async fn create(
        &mut self,
        spare: Option<Spare>,
        quota: Quota,
        needs_to_keep_all: Option<&'static str>,
    ) -> Result<Sandbox> {
        let created = async {
            self.launch(spare).await?;
            let record = self.sandbox.record();
            quota.check_enforced(&record.workspace, record.unenforced())?;
            if let Some(refusal) = needs_to_keep_all
                && !record.can_keep_all()
            {
                return Err(Error::invalid(refusal));
            }
            self.run_start_command().await?;
            self.mark_running("created").await
        };
        if let Err(error) = created.await {
            let _ = pool::discard(&self.services, self.folders.id());
            self.carry_out_or_log(Action::Destroy).await;
            return Err(error);
        }
        Ok(self.sandbox.clone())
    }

    pub(super) async fn start(&mut self) -> Result<()> {
        self.services.check_may_launch().await?;
        if self.sandbox.state() == State::Stopping {
            self.end(lifecycle::stop(State::Stopping, &self.life())).await?;
        }
        let on_failure = lifecycle::halt(self.sandbox.state(), &self.life());
        self.commit_within_quota(Record { state: State::Starting, ..self.sandbox.record() }).await?;
        if let Err(error) = self.launch(None).await {
            self.end(on_failure).await?;
            return Err(error);
        }
        // It runs on whatever becomes of the command, or nobody could reach its files again.
        let ready = self.run_start_command().await;
        if let Err(error) = self.mark_running("started").await {
            self.end(on_failure).await?;
            return Err(error);
        }
        ready
    }

    /// Makes a stored sandbox and the machine agree.
    pub async fn adopt(&mut self) {
        let Record { name, state, facts, settings, .. } = self.sandbox.record();
        let mut alive = false;
        if let Err(error) = self.services.machine.choose_backend(Some(settings.backend)) {
            tracing::warn!(sandbox = name, %error, "it stays stopped");
        } else if let Some(facts) = facts {
            alive = self.attach(facts, StartKind::Adopted).is_ok();
        }
        self.services.registry.replace_secrets(&self.sandbox, &BTreeMap::new(), &settings.published);
        if let Some(instance) = self.sandbox.instance()
            && self.services.machine.check_network(settings.backend).is_ok()
            && let Err(error) =
                self.connect_network().and_then(|()| block_in_place(|| instance.close_unserved_network()))
        {
            tracing::error!(sandbox = name, %error);
        }
        self.carry_out_or_halt(lifecycle::reconcile(state, &settings.life, alive)).await;
    }

    /// The state is `Creating` or `Starting`, and stays so.
    async fn launch(&mut self, spare: Option<Spare>) -> Result<()> {
        self.services.check_open()?;
        let (began, started) = (Instant::now(), SystemTime::now());
        let mut before = self.sandbox.record();
        let is_new = before.state == State::Creating;
        let had_files = !is_new && before.can_keep_all() && block_in_place(|| self.folders.rootfs().exists());
        let mut facts = match spare.and_then(|spare| block_in_place(|| self.take_over(spare))) {
            Some(facts) => facts,
            None => {
                let spec = self.spec_unless_stopped(&mut before).await?;
                let facts = self.services.machine.launch(&spec, &self.folders, self.services.mode).await?;
                self.attach(facts.clone(), if is_new { StartKind::First } else { StartKind::Restart })?;
                self.connect_network()?;
                facts
            }
        };
        if !before.settings.network.is_none()
            && let Err(error) = self.services.machine.check_network(before.settings.backend)
        {
            facts.warnings.push(error.message);
        }
        let launched = Record { facts: Some(facts), started: Some(started), ..before };
        if had_files && !launched.can_keep_all() {
            return Err(ErrorKind::Internal.error(
                "cannot start the sandbox with its files: the data folder's disk is full, or no longer carries an overlay",
            ));
        }
        self.publish(launched);
        self.announce();
        self.sandbox.audit.launched(began.elapsed());
        Ok(())
    }

    /// Installing packages may take long, so a stop or a delete ends that.
    async fn spec_unless_stopped(&self, record: &mut Record) -> Result<SandboxSpec> {
        let mut pending_ends = self.sandbox.pending_ends.subscribe();
        tokio::select! {
            biased;
            spec = self.services.spec(&mut record.settings, record.image.as_deref()) => spec,
            _ = pending_ends.wait_for(|count| *count > 0) => {
                Err(ErrorKind::Interrupted.error("the sandbox was stopped while its packages were being installed"))
            }
        }
    }

    /// Blocks. `None` if the spare has died.
    fn take_over(&mut self, Spare { id, facts, .. }: Spare) -> Option<Facts> {
        let folders = Folders::of_spare(self.services.machine.data.path(), &id);
        if folders.move_to(&self.folders).is_err() {
            pool::discard(&self.services, &id).ok()?;
        }
        self.attach(facts.clone(), StartKind::First).ok()?;
        // A dying agent keeps its socket until its file systems are unmounted, but not its namespaces.
        let is_alive = self.sandbox.instance()?.hold_mounts().is_some();
        if is_alive && self.connect_network().is_ok() {
            return Some(facts);
        }
        self.sandbox.published().instance.take()?.release_network();
        None
    }

    fn attach(&mut self, facts: Facts, start: StartKind) -> Result<()> {
        let Record { workspace, settings, .. } = self.sandbox.record();
        let Attached { instance, disk } = self.services.machine.attach(
            &self.folders,
            facts,
            environment(&settings),
            &settings.limits,
            start,
        )?;
        instance.charge_to(&workspace);
        self.agent_exit =
            Some(arenite_sys::descriptors::watch(instance.exit_signal()).step("watch the sandbox")?);
        let mut published = self.sandbox.published();
        published.instance = Some(instance);
        published.enforcer = disk;
        published.last_active = Instant::now();
        Ok(())
    }

    /// Gives a running sandbox the network of its settings, where it can have one.
    pub(super) fn connect_network(&self) -> Result<()> {
        let settings = self.sandbox.record().settings;
        match self.sandbox.instance() {
            Some(instance) if self.services.machine.check_network(settings.backend).is_ok() => {
                block_in_place(|| instance.set_network(settings.network))
            }
            _ => Ok(()),
        }
    }

    async fn mark_running(&self, event: &'static str) -> Result<()> {
        self.commit(|record| {
            record.settings.life.resume();
            record.state = State::Running;
        })
        .await?;
        self.sandbox.published().last_active = Instant::now();
        self.sandbox.audit.changed(event);
        Ok(())
    }
}
