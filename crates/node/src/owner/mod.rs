//! The task that owns one named sandbox. It alone changes the sandbox, one request at a time, and
//! stores each state before it acts on it.

mod ending;
mod events;
mod start_command;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arenite_common::{Context, ErrorKind, Result};
use arenite_isolation::{Ability, Facts, Running};
use arenite_sandbox::{DiskEnforcer, Instance, Start, default_environment};
use tokio::io::unix::AsyncFd;
use tokio::task::block_in_place;
use tokio::time::Instant;

use super::{Folders, Keep, Record, Sandbox, Session, Shared, State, Workspace};
use super::lifecycle::{Action, Refusal, Verb, self};
use super::pool::Spare;
use super::sandbox::Request;
use super::snapshots::{Copied, self};
pub use self::start_command::{READY_LABEL, START_LABEL};

pub(super) struct Owner {
    shared: Arc<Shared>,
    workspace: Arc<Workspace>,
    sandbox: Sandbox,
    folders: Folders,
    agent_exit: Option<AsyncFd<OwnedFd>>,
    next_idle_check: Instant,
    /// After a delete has failed: when it is tried again, and how long the pause before that is.
    delete_retry: Option<(Instant, Duration)>,
    destroyed: bool,
}

impl Owner {
    pub fn new(shared: Arc<Shared>, sandbox: Sandbox) -> Self {
        let Record { id, workspace, .. } = sandbox.record();
        let (folders, workspace) = (Folders::of(shared.data.path(), &id), shared.workspace(&workspace));
        shared.sandboxes().insert(id, sandbox.clone());
        Self {
            shared,
            workspace,
            sandbox,
            folders,
            agent_exit: None,
            next_idle_check: Instant::now(),
            delete_retry: None,
            destroyed: false,
        }
    }

    /// Brings a new sandbox up, or leaves nothing of it.
    pub async fn create(&mut self, image: Option<&Path>, spare: Option<Spare>) -> Result<()> {
        let created = async {
            self.launch(State::Creating, image, spare).await?;
            self.check_quota_is_enforced()?;
            self.run_start_command().await?;
            self.mark_running("created")
        };
        let created = created.await;
        if created.is_err() {
            let _ = self.shared.discard(self.folders.id());
            self.carry_out_or_log(Action::Destroy).await;
        }
        created
    }

    /// Makes a stored sandbox and the machine agree.
    pub async fn adopt(&mut self) {
        let Record { state, facts, settings, aside, .. } = self.sandbox.record();
        let state = if settings.for_build { State::Deleting } else { state };
        let allowed = self.shared.choose_backend(settings.backend).inspect_err(|error| {
            tracing::warn!(sandbox = self.sandbox.record().name, %error, "it stays stopped");
        });
        // The last server may have died before it had stopped a sandbox that it was to shelve.
        let state = if state == State::Running && aside.is_some() { State::Halting } else { state };
        let alive = facts
            .filter(|_| allowed.is_ok())
            .is_some_and(|facts| self.take_hold(facts, Start::Adopted).is_ok());
        self.list_secrets(&Default::default());
        if let (Some(instance), Ok(())) =
            (self.sandbox.instance(), self.shared.check_network(settings.backend))
            && let Err(error) =
                self.connect().and_then(|()| block_in_place(|| instance.close_unserved_network()))
        {
            tracing::error!(sandbox = self.sandbox.record().name, %error);
        }
        match lifecycle::reconcile(state, alive) {
            action @ (Action::Freeze | Action::Thaw) => {
                if self.carry_out(action).await.is_err() {
                    self.carry_out_or_log(Action::Halt).await;
                }
            }
            action => self.carry_out_or_log(action).await,
        }
    }

    async fn shelve(&mut self) -> Result<()> {
        if !self.sandbox.record().can_keep_all() {
            return Err(arenite_common::Error::invalid(snapshots::NEEDS_OVERLAY));
        }
        self.commit(|record| {
            record.settings.keep = Keep::All;
            record.set_aside(true);
        })?;
        self.halt().await
    }

    async fn handle(&mut self, request: Request) -> Result<Option<Session>> {
        if self.sandbox.instance().is_some_and(|instance| instance.is_lost()) {
            self.carry_out_or_log(Action::Halt).await;
        }
        match request {
            Request::Do(verb) => {
                let action =
                    lifecycle::decide(self.sandbox.state(), verb).map_err(|refusal| self.explain(refusal))?;
                self.carry_out(action).await?;
                Ok(if verb == Verb::Use { self.sandbox.session() } else { None })
            }
            Request::Retire => Ok(None),
            _ if self.sandbox.state() == State::Deleting => Err(self.sandbox.gone()),
            Request::Shelve => self.shelve().await.map(|()| None),
            Request::Copy(sender) => {
                let copied = self.copy_files().await.inspect(|_| self.sandbox.audit("copied"));
                // If nobody waits for it, this removes it.
                block_in_place(|| drop(sender.send(copied)));
                Ok(None)
            }
            Request::Change(change) => {
                let before = self.sandbox.record().settings;
                self.commit(|record| {
                    change(&mut record.settings);
                    record.updated = SystemTime::now();
                })?;
                self.list_secrets(&before.published);
                if serde_json::to_value(&before).ok()
                    != serde_json::to_value(self.sandbox.record().settings).ok()
                {
                    self.sandbox.audit("changed");
                }
                self.sandbox.changes.send_replace(());
                self.connect().map(|()| None)
            }
        }
    }

    /// A server that dies meanwhile leaves the sandbox frozen, and stored as running: the next one thaws it.
    async fn copy_files(&self) -> Result<Copied> {
        let (record, instance) = (self.sandbox.record(), self.sandbox.instance());
        let (copy, task) = snapshots::prepare(&self.shared, &record, &self.folders).await?;
        let Some(instance) = instance.filter(|_| record.state == State::Running) else {
            return copy.fill(&task).await;
        };
        self.sandbox.published().held_still = true;
        let copied = async { instance.set_paused(true).await.and(Ok(copy))?.fill(&task).await }.await;
        let thawed = instance.set_paused(false).await;
        let mut published = self.sandbox.published();
        (published.held_still, published.last_active) = (false, Instant::now());
        thawed.and(copied)
    }

    /// Puts the sandbox's secrets in the engine's index, in place of those that it had `before`.
    fn list_secrets(&self, before: &BTreeMap<u16, String>) {
        let record = self.sandbox.record();
        let mut secrets = self.shared.secrets();
        before.values().for_each(|secret| drop(secrets.remove(secret)));
        let now = record.settings.published.into_iter().filter(|_| record.state != State::Deleting);
        secrets.extend(now.map(|(port, secret)| (secret, (self.sandbox.clone(), port))));
    }

    /// Gives a running sandbox the network of its settings.
    fn connect(&self) -> Result<()> {
        let settings = self.sandbox.record().settings;
        let instance =
            self.sandbox.instance().filter(|_| self.shared.check_network(settings.backend).is_ok());
        instance.map_or(Ok(()), |instance| block_in_place(|| instance.set_network(settings.network)))
    }

    fn explain(&self, refusal: Refusal) -> arenite_common::Error {
        let state = match refusal {
            Refusal::Gone => return self.sandbox.gone(),
            Refusal::IsPaused => "is paused; resume it first",
            Refusal::IsStopped => "is stopped; start it first",
            Refusal::IsNotPaused => "is not paused",
        };
        ErrorKind::WrongState.error(format!("sandbox {:?} {state}", self.sandbox.record().name))
    }

    async fn carry_out(&mut self, action: Action) -> Result<()> {
        match action {
            Action::Nothing => return Ok(()),
            Action::Launch => {
                self.shared.check_machine()?;
                if self.sandbox.state() == State::Stopping {
                    self.stop().await?;
                }
                self.workspace.admit_start(&self.sandbox)?;
                if let Err(error) = self.launch(State::Starting, None, None).await {
                    self.halt().await?;
                    return Err(error);
                }
                // It runs on whatever becomes of the command, or nobody could reach its files again.
                let ready = self.run_start_command().await;
                if let Err(error) = self.mark_running("started") {
                    self.halt().await?;
                    return Err(error);
                }
                ready?;
            }
            Action::Stop => self.stop().await?,
            Action::Halt => self.halt().await?,
            Action::Freeze | Action::Thaw => {
                let instance = self.sandbox.instance().ok_or_else(|| self.explain(Refusal::IsStopped))?;
                instance.set_paused(action == Action::Freeze).await?;
                match (self.sandbox.state(), action) {
                    (State::Running, Action::Freeze) => self.sandbox.audit("paused"),
                    (State::Paused, Action::Thaw) => self.sandbox.audit("resumed"),
                    _ => self.sandbox.audit("adopted"),
                }
                self.sandbox.published().last_active = Instant::now();
                self.commit(|record| {
                    if action == Action::Freeze {
                        record.state = State::Paused;
                        record.set_aside(false);
                    } else {
                        record.state = State::Running;
                        record.take_up();
                    }
                })?;
                self.sandbox.changes.send_replace(());
            }
            Action::Destroy => self.destroy()?,
        }
        Ok(())
    }

    async fn carry_out_or_log(&mut self, action: Action) {
        if let Err(error) = self.carry_out(action).await {
            tracing::error!(sandbox = self.sandbox.record().name, ?action, %error);
        }
    }

    /// Stores a change, then publishes it.
    fn commit(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = self.sandbox.record();
        change(&mut record);
        self.shared.store.save(&record)?;
        let published = &mut self.sandbox.published().record;
        *published = Record { executions: published.executions, ..record };
        Ok(())
    }

    /// Leaves the state at `meanwhile`. A new sandbox is given the record of its `image`, or a `spare` that has its id.
    async fn launch(&mut self, meanwhile: State, image: Option<&Path>, spare: Option<Spare>) -> Result<()> {
        self.shared.check_open()?;
        let began = Instant::now();
        self.commit(|record| record.state = meanwhile)?;
        let (started, before) = (SystemTime::now(), self.sandbox.record());
        let settings = &before.settings;
        let had_files = meanwhile == State::Starting && before.can_keep_all() && self.folders.rest().exists();
        let mut facts = match spare.and_then(|spare| self.claim(spare)) {
            Some(facts) => facts,
            None => {
                self.prepare(image)?;
                let facts = self.shared.launch(&self.folders, settings).await?;
                self.take_hold(
                    facts.clone(),
                    if meanwhile == State::Creating { Start::Empty } else { Start::WithHome },
                )?;
                self.connect()?;
                facts
            }
        };
        let unmet = self.shared.check_network(settings.backend).err().filter(|_| !settings.network.is_none());
        facts.warnings.extend(unmet.map(|error| error.message));
        let launched = Record { facts: Some(facts), started: Some(started), ..self.sandbox.record() };
        if had_files && !launched.can_keep_all() {
            return Err(ErrorKind::Internal.error(
                "cannot start the sandbox with its files: the data folder's disk is full, or no longer carries an overlay",
            ));
        }
        self.sandbox.published().record = launched;
        self.sandbox.changes.send_replace(());
        super::audit::launched(began.elapsed());
        Ok(())
    }

    fn mark_running(&self, event: &'static str) -> Result<()> {
        self.commit(|record| {
            record.take_up();
            record.state = State::Running;
        })?;
        self.sandbox.published().last_active = Instant::now();
        self.sandbox.audit(event);
        Ok(())
    }

    /// A quota adds up limits, so it means nothing for a sandbox that is not held to its own.
    fn check_quota_is_enforced(&self) -> Result<()> {
        let (quota, unenforced) = (*self.workspace.quota(), self.sandbox.record().unenforced());
        match quota.unenforceable(unenforced) {
            Some(what) => Err(arenite_common::Error::invalid(format!(
                "the workspace {:?} has a quota of {what}, and no {what} limit would be enforced for this sandbox; \
                 choose another back end, or have the quota lifted",
                self.workspace.name
            ))),
            None => Ok(()),
        }
    }

    /// `None` if it has died.
    fn claim(&mut self, Spare { id, facts, .. }: Spare) -> Option<Facts> {
        let moved = Folders::of_spare(self.shared.data.path(), &id).move_to(&self.folders);
        if moved.is_err() {
            self.shared.discard(&id).ok()?;
        }
        self.take_hold(facts.clone(), Start::Empty).ok()?;
        // A dying agent keeps its socket until its file systems are unmounted, but not its namespaces.
        let is_alive = self.sandbox.instance()?.hold_mounts().is_some();
        if is_alive && self.connect().is_ok() {
            return Some(facts);
        }
        self.sandbox.published().instance.take()?.let_go_of_network();
        None
    }

    fn prepare(&self, image: Option<&Path>) -> Result<()> {
        block_in_place(|| self.folders.prepare())
            .map_err(|cause| arenite_common::Error::of_file("make the sandbox's folders", &cause))?;
        let Some(record) = image else { return Ok(()) };
        block_in_place(|| self.shared.images.store.pin(record, &self.folders.pin()))
            .map_err(|cause| arenite_common::Error::of_file("take hold of the image", &cause))?;
        self.shared.store.sync_soon(self.folders.path());
        Ok(())
    }

    fn take_hold(&mut self, facts: Facts, start: Start) -> Result<()> {
        let running = Running::find(&self.folders.live()).step("reach the sandbox")?;
        // The host's own `sudo` would come first.
        let sudo_folder = facts.sudo && !facts.backend.can(Ability::InstallingInUsr);
        let mut env =
            default_environment(&facts.layout, sudo_folder.then(|| arenite_protocol::SUDO_FOLDERS[1].into()));
        let settings = self.sandbox.record().settings;
        arenite_sandbox::furnishings::overlay(
            &mut env,
            settings.env.iter().map(|(name, value)| (name.into(), value.into())),
        );
        let workdir = facts.layout.workdir.as_ref().unwrap_or(&facts.layout.home).clone();
        let instance = Instance::new(running, facts, env, workdir, self.shared.gateway.clone());
        instance.charge_to(&self.sandbox.workspace());
        let (rest, home) = (self.folders.rest(), self.folders.home(&settings));
        let enforcer =
            DiskEnforcer::start(&self.shared.disk, instance.clone(), rest, home, &settings.limits, start);
        self.agent_exit =
            Some(arenite_sys::descriptors::watch(instance.exit_signal()).step("watch the sandbox")?);
        let mut published = self.sandbox.published();
        (published.instance, published.enforcer, published.last_active) =
            (Some(instance), enforcer, Instant::now());
        Ok(())
    }
}
