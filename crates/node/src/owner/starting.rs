//! How an owner gets a running sandbox: by a launch, or by adopting one that an earlier server left.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use arenite_catalog::{Cause, Record, State};
use arenite_common::{Context, Error, ErrorKind, Result};
use arenite_image::memory::Memory;
use arenite_isolation::Facts;
use arenite_sandbox::memory::prepare_restore;
use arenite_sandbox::{Attached, Instance, SandboxSpec, StartKind};
use tokio::task::block_in_place;
use tokio::time::Instant;

use super::Owner;
use crate::events::Origin;
use crate::lifecycle;
use crate::peers::GroupPeers;
use crate::services::environment;

/// What a launch has brought up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Processes {
    New,
    /// All that the sandbox had. They are paused.
    Restored,
}

impl Owner {
    pub(super) async fn start(&mut self) -> Result<()> {
        self.pool.make_room_for_launch(&self.services).await?;
        if self.sandbox.state() == State::Stopping {
            self.end(lifecycle::stop(State::Stopping, &self.life())).await?;
        }
        let on_failure = lifecycle::halt(self.sandbox.state(), &self.life());
        self.commit_within_quota(Record { state: State::Starting, ..self.sandbox.record() }).await?;
        let processes = match self.launch(None).await {
            Ok(processes) => processes,
            Err(error) => {
                self.blame_failed_start(&error);
                self.end(on_failure).await?;
                return Err(error);
            }
        };
        // It runs on whatever becomes of the command, or nobody could reach its files again.
        let ready = if processes == Processes::New { self.run_start_command().await } else { Ok(()) };
        if let Err(error) = self.mark_running(processes).await {
            self.blame_failed_start(&error);
            self.end(on_failure).await?;
            return Err(error);
        }
        ready?;
        if processes == Processes::New { self.start_service().await } else { Ok(()) }
    }

    /// What happens from here on is because of `error`.
    pub(super) fn blame_failed_start(&mut self, error: &Error) {
        self.origin.cause = Cause::FailedToStart;
        self.origin.detail = Some(error.message.clone());
    }

    /// Makes a stored sandbox and the machine agree.
    pub async fn adopt(&mut self) {
        let Record { name, state, facts, settings, .. } = self.sandbox.record();
        let earlier = self.read_earlier_record().await;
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
        self.origin = if !alive && matches!(state, State::Running | State::Paused) {
            Origin::of(Cause::Lost)
                .with_detail("its processes were gone when the server started, as after a reboot")
        } else {
            Origin::of(Cause::ServerRestart)
        };
        self.carry_out_or_halt(lifecycle::reconcile(state, &settings.life, alive)).await;
        match earlier {
            Ok(earlier) => self.catch_up(earlier),
            Err(error) => tracing::warn!(sandbox = name, %error, "cannot read its events"),
        }
    }

    /// The state is `Creating` or `Starting`, and stays so. With the facts of a `spare`, it runs already.
    pub(super) async fn launch(&mut self, spare: Option<Facts>) -> Result<Processes> {
        self.services.check_open()?;
        let (began, started) = (Instant::now(), SystemTime::now());
        let mut before = self.sandbox.record();
        let is_new = before.state == State::Creating;
        let had_files = !is_new && before.can_keep_all() && block_in_place(|| self.folders.rootfs().exists());
        let mut memory = before.memory.clone();
        let mut facts = match spare {
            Some(facts) => facts,
            None => {
                let spec = self.spec_unless_stopped(&mut before).await?;
                self.record_baseline(&before)?;
                let facts = self.launch_from(spec, memory.as_mut()).await?;
                self.attach(facts.clone(), if is_new { StartKind::First } else { StartKind::Restart })?;
                self.connect_network()?;
                facts
            }
        };
        if (!before.settings.network.is_none() || before.settings.connected_group().is_some())
            && let Err(error) = self.services.machine.check_network(before.settings.backend)
        {
            facts.warnings.push(error.message);
        }
        let mut launched =
            Record { facts: Some(facts), started: Some(started), not_carried: Vec::new(), ..before };
        if had_files && !launched.can_keep_all() {
            return Err(ErrorKind::Internal.error(
                "cannot start the sandbox with its files: the data folder's disk is full, or no longer carries an overlay",
            ));
        }
        let mut processes = Processes::New;
        if let (Some(memory), Some(instance)) = (memory, self.sandbox.instance()) {
            launched.not_carried = instance.restore_contexts(&memory).await?;
            if launched.not_carried.len() > memory.not_carried.len() {
                let lost = launched.not_carried[memory.not_carried.len()..].join("; ");
                tracing::warn!(sandbox = launched.name, lost, "saved memory could not be restored");
            }
            if memory.has_all_processes && memory.layer.is_some() {
                processes = Processes::Restored;
            }
            launched.restored_from = memory.layer;
        }
        match (processes, self.sandbox.instance()) {
            // A fork has its source's commands.
            (Processes::Restored, Some(instance)) => {
                self.recover_commands(instance, SystemTime::now(), false)
            }
            _ => self.sandbox.recorder.cut_off(&self.sandbox.recorder.running(), &Origin::of(Cause::Lost)),
        }
        self.publish(launched);
        self.announce();
        self.sandbox.recorder.launched(began.elapsed());
        Ok(processes)
    }

    /// Memory that cannot be used is given up, and the sandbox then starts with its files alone.
    async fn launch_from(&self, mut spec: SandboxSpec, memory: Option<&mut Memory>) -> Result<Facts> {
        let Some(memory) = memory else { return self.launch_before_spares(&spec).await };
        spec.restore = prepare_restore(self.services.images.store(), memory).await?;
        match self.launch_before_spares(&spec).await {
            Err(error)
                if spec.restore.is_some()
                    && memory.has_all_processes
                    && error.kind != ErrorKind::Exhausted =>
            {
                memory.give_up(error.message);
                self.launch_before_spares(&SandboxSpec { restore: None, ..spec }).await
            }
            launched => launched,
        }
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
        self.watch_service();
        self.start_monitor(disk.as_deref());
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
                self.choose_proxy(&instance);
                self.connect_secrets(&instance, &settings);
                self.connect_group(&instance);
                block_in_place(|| instance.set_network(settings.network))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn choose_proxy(&self, instance: &Instance) {
        let proxy = self.sandbox.published().record.settings.proxy.clone();
        instance.egress().set_proxy(proxy);
        if self.sandbox.workspace() == arenite_catalog::DEFAULT_WORKSPACE {
            instance.egress().trust_listed_names();
        }
    }

    /// Takes effect when its network is next set.
    pub(super) fn connect_group(&self, instance: &Instance) {
        let Some(own) = self.sandbox.published().record.settings.connected_group().cloned() else { return };
        let (services, workspace) = (Arc::downgrade(&self.services), self.sandbox.workspace());
        instance.egress().set_peers(Box::new(GroupPeers { services, workspace, own }));
    }

    /// This uses up its saved memory. A later start must not find that, once anything has run and changed a file.
    pub(super) async fn mark_running(&self, processes: Processes) -> Result<()> {
        let mut record = self.sandbox.record();
        // A new sandbox whose record is taken back by a power cut is deleted.
        let is_new = record.state == State::Creating;
        let must_last = record.memory.take().is_some() && !is_new;
        record.settings.life.resume();
        record.state = State::Running;
        if must_last {
            self.services.catalog.save_sandbox_to_disk(record.clone()).await?;
        } else {
            self.services.catalog.save_sandbox(record.clone()).await?;
        }
        self.sandbox.published().is_being_copied = processes == Processes::Restored;
        self.publish(record);
        if let (Processes::Restored, Some(instance)) = (processes, self.sandbox.instance()) {
            self.carry_on(&instance).await?;
        }
        self.sandbox.published().last_active = Instant::now();
        if is_new {
            self.record_soon("created");
        } else {
            self.record_now("started").await;
        }
        Ok(())
    }
}
