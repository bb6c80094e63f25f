//! How an owner gets a running sandbox: by a launch, or by adopting one that an earlier server left.

use std::collections::BTreeMap;
use std::time::SystemTime;

use arenite_catalog::{Record, State};
use arenite_common::{Context, ErrorKind, Result};
use arenite_isolation::Facts;
use arenite_sandbox::{Attached, SandboxSpec, StartKind};
use tokio::task::block_in_place;
use tokio::time::Instant;

use super::Owner;
use crate::lifecycle;
use crate::services::environment;

impl Owner {
    pub(super) async fn start(&mut self) -> Result<()> {
        self.pool.make_room_for_launch(&self.services).await?;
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

    /// The state is `Creating` or `Starting`, and stays so. With the facts of a `spare`, it runs already.
    pub(super) async fn launch(&mut self, spare: Option<Facts>) -> Result<()> {
        self.services.check_open()?;
        let (began, started) = (Instant::now(), SystemTime::now());
        let mut before = self.sandbox.record();
        let is_new = before.state == State::Creating;
        let had_files = !is_new && before.can_keep_all() && block_in_place(|| self.folders.rootfs().exists());
        let mut facts = match spare {
            Some(facts) => facts,
            None => {
                let spec = self.spec_unless_stopped(&mut before).await?;
                let facts = self.launch_before_spares(&spec).await?;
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
            spec = self.services.spec(&record.workspace, &mut record.settings, record.image.as_deref()) => spec,
            _ = pending_ends.wait_for(|count| *count > 0) => {
                Err(ErrorKind::Interrupted.error("the sandbox was stopped while its packages were being installed"))
            }
        }
    }

    /// Spares give way if the launch lacks something that they hold, such as ids.
    async fn launch_before_spares(&self, spec: &SandboxSpec) -> Result<Facts> {
        let services = &self.services;
        let launch = || services.machine.launch(spec, &self.folders, services.mode);
        match launch().await {
            Err(error) if error.kind == ErrorKind::Exhausted => {
                // Another launch may have drained the pool just before.
                self.pool.drain(services).await;
                launch().await
            }
            launched => launched,
        }
    }

    fn attach(&mut self, facts: Facts, start: StartKind) -> Result<()> {
        let settings = self.sandbox.record().settings;
        let attached = self.services.machine.attach(
            &self.folders,
            facts,
            environment(&settings),
            &settings.limits,
            start,
        )?;
        self.take_charge(attached)
    }

    /// Every running sandbox comes through here, whether it was launched, was a spare, or is adopted.
    pub(super) fn take_charge(&mut self, Attached { instance, disk }: Attached) -> Result<()> {
        instance.charge_to(&self.sandbox.workspace());
        instance.set_warm_starts(self.services.warm_starts(&self.sandbox.record().settings));
        self.agent_exit =
            Some(arenite_sys::descriptors::watch_shared(instance.exit_signal()).step("watch the sandbox")?);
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

    pub(super) async fn mark_running(&self, event: &'static str) -> Result<()> {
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
