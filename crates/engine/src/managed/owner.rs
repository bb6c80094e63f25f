//! The task that owns one named sandbox. It alone changes the sandbox, one request at a time, and
//! stores each state before it acts on it.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arenite_isolation::{Facts, Life, Running, Spec};
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep_until};

use super::lifecycle::{self, Action, Refusal, Verb};
use super::sandbox::{Reply, Request};
use super::{Folders, Record, Sandbox, Session, Shared, State};
use crate::Instance;
use crate::error::{Context, ErrorKind, Result};
use crate::instance::default_environment;

/// How often to ask whether a busy sandbox has fallen idle, at most.
const BUSY_RECHECK: Duration = Duration::from_secs(1);

pub(super) struct Owner {
    shared: Arc<Shared>,
    sandbox: Sandbox,
    folders: Folders,
    agent_exit: Option<AsyncFd<OwnedFd>>,
    next_idle_check: Instant,
    destroyed: bool,
}

impl Owner {
    pub fn new(shared: Arc<Shared>, sandbox: Sandbox) -> Self {
        let folders = Folders::of(shared.data.path(), &sandbox.published().record.id);
        Self { shared, sandbox, folders, agent_exit: None, next_idle_check: Instant::now(), destroyed: false }
    }

    /// Brings a new sandbox up, or leaves nothing of it.
    pub async fn create(&mut self) -> Result<()> {
        let created = self.launch(State::Creating).await;
        if created.is_err() {
            self.carry_out_or_log(Action::Destroy).await;
        }
        created
    }

    /// Makes a stored sandbox and the machine agree.
    pub async fn adopt(&mut self) {
        let Record { state, facts, .. } = self.sandbox.record();
        let alive = facts.is_some_and(|facts| self.take_hold(facts).is_ok());
        if self.carry_out(lifecycle::reconcile(state, alive)).await.is_err() {
            self.carry_out_or_log(if state == State::Deleting { Action::Destroy } else { Action::Halt })
                .await;
        }
    }

    pub async fn run(mut self, mut inbox: mpsc::Receiver<(Request, Reply)>) {
        while !self.destroyed {
            let idle_at = self.idle_at();
            let agent_exit = async { Some(self.agent_exit.as_ref()?.readable().await.map(drop)) };
            tokio::select! {
                Some((request, reply)) = inbox.recv() => drop(reply.send(self.handle(request).await)),
                Some(_) = agent_exit => {
                    tracing::warn!(sandbox = self.sandbox.record().name, "the agent has died");
                    self.carry_out_or_log(Action::Halt).await;
                }
                () = sleep_until(idle_at.unwrap_or_else(Instant::now)), if idle_at.is_some() => self.stop_if_idle().await,
            }
        }
    }

    async fn handle(&mut self, request: Request) -> Result<Option<Session>> {
        match request {
            Request::Do(verb) => {
                let action =
                    lifecycle::decide(self.sandbox.state(), verb).map_err(|refusal| self.explain(refusal))?;
                self.carry_out(action).await?;
                Ok(if verb == Verb::Use { self.sandbox.session() } else { None })
            }
            Request::Change(change) => self
                .commit(|record| {
                    change(&mut record.settings);
                    record.updated = SystemTime::now();
                })
                .map(|()| None),
        }
    }

    fn explain(&self, refusal: Refusal) -> crate::Error {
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
                if let Err(error) = self.launch(State::Starting).await {
                    self.halt()?;
                    return Err(error);
                }
            }
            Action::Halt => self.halt()?,
            Action::Freeze | Action::Thaw => {
                let instance = self.sandbox.instance().ok_or_else(|| self.explain(Refusal::IsStopped))?;
                instance.set_paused(action == Action::Freeze).await?;
                self.sandbox.published().last_active = Instant::now();
                self.commit(|record| {
                    record.state = if action == Action::Freeze { State::Paused } else { State::Running }
                })?;
            }
            Action::Destroy => self.destroy()?,
        }
        tracing::debug!(sandbox = self.sandbox.record().name, ?action);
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
        self.sandbox.published().record = record;
        Ok(())
    }

    async fn launch(&mut self, meanwhile: State) -> Result<()> {
        self.shared.check_open()?;
        self.commit(|record| record.state = meanwhile)?;
        block_in_place(|| self.folders.prepare()).step("make the sandbox's folders")?;
        let Record { id, settings, .. } = self.sandbox.record();
        let spec = Spec {
            backend: self.shared.backend,
            id,
            folder: self.folders.live(),
            images: self.shared.images.clone(),
            user: Some(settings.user),
            limits: settings.limits,
            mounts: Vec::new(),
            life: Life::Independent { home: self.folders.home() },
        };
        let facts = self.shared.launchers.launch(&spec).await?;
        self.take_hold(facts.clone())?;
        self.commit(|record| (record.state, record.facts) = (State::Running, Some(facts)))
    }

    fn take_hold(&mut self, facts: Facts) -> Result<()> {
        let running = Running::find(&self.folders.live()).step("reach the sandbox")?;
        let mut env = default_environment(&facts.layout, None);
        env.extend(
            self.sandbox.record().settings.env.into_iter().map(|(name, value)| (name.into(), value.into())),
        );
        let home = facts.layout.home.clone();
        let instance = Instance::new(running, facts, env, home);
        self.agent_exit =
            Some(arenite_sys::descriptors::watch(instance.exit_signal()).step("watch the sandbox")?);
        let mut published = self.sandbox.published();
        (published.instance, published.last_active) = (Some(instance), Instant::now());
        Ok(())
    }

    /// Lets go of the running sandbox. A full disk must not stand in the way of what frees it, so the
    /// new state takes effect even if it cannot be stored.
    fn wind_down(&mut self, state: State) {
        self.agent_exit = None;
        let mut published = self.sandbox.published();
        (published.instance, published.record.state) = (None, state);
        drop(published);
        if let Err(error) = self.commit(|_| {}) {
            tracing::warn!(sandbox = self.sandbox.record().name, %error);
        }
    }

    fn halt(&mut self) -> Result<()> {
        self.wind_down(State::Stopping);
        let keep_home = self.sandbox.published().record.settings.persistent;
        block_in_place(|| self.folders.clear(keep_home)).step("stop the sandbox")?;
        self.commit(|record| record.state = State::Stopped)
    }

    fn destroy(&mut self) -> Result<()> {
        self.wind_down(State::Deleting);
        block_in_place(|| self.folders.remove()).step("delete the sandbox's files")?;
        let Record { id, name, .. } = self.sandbox.record();
        self.shared.store.remove(&id)?;
        self.shared.sandboxes().remove(&name);
        self.destroyed = true;
        Ok(())
    }

    fn idle_at(&self) -> Option<Instant> {
        let published = self.sandbox.published();
        let timeout =
            published.record.settings.idle_timeout.filter(|_| published.record.state == State::Running)?;
        Some(published.last_active.checked_add(timeout)?.max(self.next_idle_check))
    }

    /// The timer only says when to look: activity may have come since it was set.
    async fn stop_if_idle(&mut self) {
        let Some(timeout) = self.sandbox.record().settings.idle_timeout else { return };
        let Some(instance) = self.sandbox.instance() else { return };
        let usage = instance.usage().await;
        let now = Instant::now();
        self.next_idle_check = now + timeout.clamp(BUSY_RECHECK / 10, BUSY_RECHECK);
        // No answer says nothing about the commands. An agent's death is noticed elsewhere.
        let Ok(usage) = usage else { return };
        let idle = {
            let mut published = self.sandbox.published();
            let last_command = usage.since_last_command.and_then(|since| now.checked_sub(since));
            published.last_active = published.last_active.max(last_command.unwrap_or(published.last_active));
            let idle = usage.running_commands == 0
                && published.sessions == 0
                && now.duration_since(published.last_active) >= timeout;
            // Under the same lock, so that no session can slip in.
            published.instance.take_if(|_| idle).is_some()
        };
        if idle {
            self.carry_out_or_log(Action::Halt).await;
        }
    }
}
