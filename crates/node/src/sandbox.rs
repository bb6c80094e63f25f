//! The handle to a named sandbox. It reads the published record, and sends requests to the owner.

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard};

use arenite_catalog::{Record, Settings, State};
use arenite_common::{Error, ErrorKind, Result, lock};
use arenite_sandbox::interpreter::{Cell, CellEvents};
use arenite_sandbox::{Command, DiskEnforcer, Execution, Instance, Language};
use arenite_upkeep::backup::Held;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use crate::copy::{Copy, CopyOptions};
use crate::diff::{Patch, PendingPatch};
use crate::events::{Journal, Origin, RecordedCell, Recorder, StartingCommand};
use crate::lifecycle::Verb;
use crate::samples::Samples;

const MOST_PUBLISHED: usize = 256;

pub(crate) fn not_found(name: &str) -> Error {
    ErrorKind::NotFound.error(format!("sandbox not found: {name:?}; `arenite ls` lists them"))
}

type SettingsChange = Box<dyn FnOnce(&mut Settings) -> Result<()> + Send>;

pub(crate) enum Request {
    Do(Verb),
    Change(SettingsChange),
    Copy(CopyOptions, oneshot::Sender<Result<Copy>>),
    /// Stand still for a backup, until that lets go.
    Hold {
        with_memory: bool,
        sender: oneshot::Sender<Held>,
    },
    /// Run its service's command for the first time.
    StartService,
    Diff {
        utf8_only: bool,
        sender: oneshot::Sender<Result<PendingPatch>>,
    },
    /// The server is about to exit: do nothing more.
    Retire,
}

impl Request {
    /// Whether it makes it pointless to wait for the sandbox to become ready.
    pub fn ends_start(&self) -> bool {
        matches!(self, Self::Do(Verb::Stop | Verb::Halt | Verb::Delete) | Self::Retire)
    }
}

/// The way back to whoever has asked.
pub(crate) struct Reply {
    pub origin: Origin,
    sender: oneshot::Sender<Result<Option<Session>>>,
}

impl Reply {
    pub fn send(self, answer: Result<Option<Session>>) {
        let _ = self.sender.send(answer);
    }
}

/// Only the owner writes `instance` and `record`, but for the count of executions.
pub(crate) struct Published {
    pub record: Record,
    /// Present while the sandbox runs or is paused.
    pub instance: Option<Instance>,
    pub enforcer: Option<Arc<DiskEnforcer>>,
    /// While its files or its memory are being copied, new work waits for the owner.
    pub is_being_copied: bool,
    pub sessions: usize,
    pub last_active: Instant,
    pub samples: Samples,
}

#[derive(Clone)]
pub struct Sandbox {
    published: Arc<Mutex<Published>>,
    requests: mpsc::Sender<(Request, Reply)>,
    pub(crate) recorder: Arc<Recorder>,
    /// Fires when the settings have changed, or the sandbox was launched, paused or ended.
    pub(crate) changes: watch::Sender<()>,
    /// How many of the requests that wait for the owner would end a start.
    pub(crate) pending_ends: watch::Sender<usize>,
}

impl Sandbox {
    pub(crate) fn new(record: Record, journal: Arc<Journal>) -> (Self, mpsc::Receiver<(Request, Reply)>) {
        let (requests, inbox) = mpsc::channel(16);
        let recorder = Arc::new(Recorder::new(&record, journal));
        let published = Published {
            record,
            instance: None,
            enforcer: None,
            is_being_copied: false,
            sessions: 0,
            last_active: Instant::now(),
            samples: Samples::default(),
        };
        let (changes, pending_ends) = Default::default();
        (
            Self { published: Arc::new(Mutex::new(published)), requests, recorder, changes, pending_ends },
            inbox,
        )
    }

    pub(crate) fn published(&self) -> MutexGuard<'_, Published> {
        lock(&self.published)
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.published, &other.published)
    }

    pub fn record(&self) -> Record {
        self.published().record.clone()
    }

    pub fn id(&self) -> String {
        self.published().record.id.clone()
    }

    pub fn workspace(&self) -> String {
        self.published().record.workspace.clone()
    }

    pub fn state(&self) -> State {
        self.published().record.state
    }

    /// The request is carried out even if the caller stops waiting.
    async fn ask(&self, request: Request) -> Result<Option<Session>> {
        let (sender, answer) = oneshot::channel();
        let place = self.requests.reserve().await.map_err(|_| self.gone())?;
        if request.ends_start() {
            self.pending_ends.send_modify(|count| *count += 1);
        }
        place.send((request, Reply { origin: Origin::current(), sender }));
        answer.await.map_err(|_| self.gone())?
    }

    pub(crate) fn gone(&self) -> Error {
        not_found(&self.published().record.name)
    }

    /// Says so if an operation was interrupted because the sandbox was deleted.
    pub fn blame(&self, error: Error) -> Error {
        if error.kind == ErrorKind::Interrupted && self.state() == State::Deleting {
            self.gone()
        } else {
            error
        }
    }

    pub(crate) async fn retire(&self) {
        let _ = self.ask(Request::Retire).await;
    }

    /// Starts or resumes it, unless it runs.
    pub async fn start(&self) -> Result<()> {
        self.ask(Request::Do(Verb::Start)).await.map(drop)
    }

    pub(crate) async fn start_service(&self) -> Result<()> {
        self.ask(Request::StartService).await.map(drop)
    }

    pub(crate) async fn halt(&self) -> Result<()> {
        self.ask(Request::Do(Verb::Halt)).await.map(drop)
    }

    pub async fn stop(&self) -> Result<()> {
        self.ask(Request::Do(Verb::Stop)).await.map(drop)
    }

    pub async fn pause(&self) -> Result<()> {
        self.ask(Request::Do(Verb::Pause)).await.map(drop)
    }

    /// A pause that is a suspend where that loses nothing.
    pub async fn park(&self) -> Result<()> {
        self.ask(Request::Do(Verb::Park)).await.map(drop)
    }

    /// Writes its memory to the disk, and ends its processes. The next start or use goes on from there.
    pub async fn suspend(&self) -> Result<()> {
        self.ask(Request::Do(Verb::Suspend)).await.map(drop)
    }

    /// A pause that keeps all of its files, and none of its processes.
    pub async fn archive(&self) -> Result<()> {
        self.ask(Request::Do(Verb::Archive)).await.map(drop)
    }

    pub async fn resume(&self) -> Result<()> {
        self.ask(Request::Do(Verb::Resume)).await.map(drop)
    }

    /// Succeeds too if another delete got there first.
    pub async fn delete(&self) -> Result<()> {
        match self.ask(Request::Do(Verb::Delete)).await {
            Err(error) if error.kind != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    /// Checks the quota, stores the change, and applies it to the sandbox if that runs.
    pub async fn change(&self, change: impl FnOnce(&mut Settings) + Send + 'static) -> Result<()> {
        self.try_change(|settings| {
            change(settings);
            Ok(())
        })
        .await
    }

    /// As [`Self::change`]. After an error of `change`, the settings are as they were.
    pub async fn try_change(
        &self,
        change: impl FnOnce(&mut Settings) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.ask(Request::Change(Box::new(change))).await.map(drop)
    }

    /// Returns the port's secret, which is new unless the port was published already.
    pub async fn publish(&self, port: u16) -> Result<String> {
        let (sender, secret) = oneshot::channel();
        self.change(move |settings| {
            if settings.published.len() < MOST_PUBLISHED || settings.published.contains_key(&port) {
                let secret = settings.published.entry(port).or_insert_with(arenite_common::random_hex::<16>);
                let _ = sender.send(secret.clone());
            }
        })
        .await?;
        secret.await.map_err(|_| {
            ErrorKind::Exhausted
                .error(format!("the sandbox has {MOST_PUBLISHED} published ports; unpublish one"))
        })
    }

    /// Returns whether the port was published.
    pub async fn unpublish(&self, port: u16) -> Result<bool> {
        let (sender, secret) = oneshot::channel();
        self.change(move |settings| drop(sender.send(settings.published.remove(&port)))).await?;
        Ok(secret.await.is_ok_and(|secret| secret.is_some()))
    }

    /// Gives access to the running sandbox, and starts it first if it is stopped.
    pub async fn enter(&self) -> Result<Session> {
        arenite_sandbox::check_descriptors_for_command()?;
        let mut changes = self.changes.subscribe();
        // Its owner may not answer until a start command is ready, but the launch is enough.
        while self.is_being_created() && changes.changed().await.is_ok() {}
        let is_being_copied = self.published().is_being_copied;
        let ready = if is_being_copied { None } else { self.session() };
        let session = match ready {
            Some(session) => session,
            None => self.ask(Request::Do(Verb::Use)).await?.ok_or_else(|| self.gone())?,
        };
        let enforcer = self.published().enforcer.clone();
        if let Some(enforcer) = enforcer {
            enforcer.refresh().await;
        }
        Ok(session)
    }

    fn is_being_created(&self) -> bool {
        let record = &self.published().record;
        record.state == State::Creating && record.started.is_none()
    }

    /// Ends once the sandbox is paused, when nothing that was asked of it would be answered.
    pub fn paused(&self) -> impl Future<Output = ()> + use<> {
        let (sandbox, mut changes) = (self.clone(), self.changes.subscribe());
        async move { while !sandbox.is_paused_with_memory() && changes.changed().await.is_ok() {} }
    }

    /// Ends once the processes that it has now are gone, or it is being deleted.
    pub(crate) fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let (sandbox, mut changes) = (self.clone(), self.changes.subscribe());
        let started = self.published().record.started;
        let has_stopped = move || {
            let record = &sandbox.published().record;
            let is_down =
                record.state.is_stopped() || matches!(record.state, State::Starting | State::Deleting);
            is_down || record.started != started
        };
        async move { while !has_stopped() && changes.changed().await.is_ok() {} }
    }

    fn is_paused_with_memory(&self) -> bool {
        let record = &self.published().record;
        record.state == State::Paused || (record.settings.life.paused_at.is_some() && record.memory.is_some())
    }

    pub(crate) async fn copy(&self, options: CopyOptions) -> Result<Copy> {
        let (sender, copied) = oneshot::channel();
        self.ask(Request::Copy(options, sender)).await?;
        copied.await.map_err(|_| self.gone())?
    }

    pub(crate) async fn hold(&self, with_memory: bool) -> Result<Held> {
        let (sender, held) = oneshot::channel();
        // The owner answers the request only after the release.
        tokio::select! {
            biased;
            Ok(held) = held => Ok(held),
            answer = self.ask(Request::Hold { with_memory, sender }) => Err(answer.err().unwrap_or_else(|| self.gone())),
        }
    }

    /// All that it has changed in its project. This does not start or resume it. With `utf8_only`, a file that is not
    /// UTF-8 counts as binary.
    pub async fn diff(&self, utf8_only: bool) -> Result<Patch> {
        let (sender, read) = oneshot::channel();
        self.ask(Request::Diff { utf8_only, sender }).await?;
        read.await.map_err(|_| self.gone())??.finish().await
    }

    /// To be called before a command is sent a signal, so that its end can say who asked.
    pub fn note_signal(&self, command_id: &str, signal: i32) {
        self.recorder.note_signal(command_id, signal);
    }

    pub(crate) fn count_executions(&self, more: u64) {
        let record = &mut self.published().record;
        record.executions += more;
        self.recorder.store_command_count(record.executions);
    }

    /// For looking on: neither starts the sandbox nor counts as activity.
    pub fn instance(&self) -> Option<Instance> {
        self.published().instance.clone()
    }

    pub(crate) fn session(&self) -> Option<Session> {
        let mut published = self.published();
        let instance = published.instance.clone().filter(|instance| {
            let Record { state, started, settings, .. } = &published.record;
            // One can look into a new sandbox whose start command is slow to become ready.
            let is_up = *state == State::Running || (*state == State::Creating && started.is_some());
            is_up && settings.life.paused_at.is_none() && !instance.is_lost()
        })?;
        published.sessions += 1;
        self.recorder.note_activity();
        Some(Session { instance, sandbox: self.clone(), secret: None })
    }
}

/// A running sandbox in use. While one exists, the sandbox is not idle.
pub struct Session {
    instance: Instance,
    sandbox: Sandbox,
    /// Of the published port by which it was entered.
    pub(crate) secret: Option<String>,
}

impl Session {
    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    pub async fn start(&self, mut command: Command) -> Result<Execution> {
        let starting = StartingCommand::new(&self.sandbox.recorder, &mut command, None, Origin::current());
        let execution = starting.finish(self.instance.start(command).await)?;
        self.sandbox.count_executions(1);
        Ok(execution)
    }

    pub async fn start_code(
        &self,
        language: Language,
        code: &str,
        mut options: Command,
    ) -> Result<Execution> {
        let starting =
            StartingCommand::new(&self.sandbox.recorder, &mut options, Some(code), Origin::current());
        let execution = starting.finish(self.instance.start_code(language, code, options).await)?;
        self.sandbox.count_executions(1);
        Ok(execution)
    }

    /// Returns at once. The cell then waits for the context's earlier ones.
    pub async fn run_cell(self, context: &str, cell: Cell) -> Result<CellEvents> {
        let accepted = self.instance.accept_cell(context, cell).await?;
        let observer = RecordedCell::begin(&self.sandbox.recorder, &accepted);
        self.sandbox.count_executions(1);
        Ok(accepted.run(self, observer))
    }

    /// Ends once the published port by which the session was entered is published no more.
    pub fn withdrawn(&self) -> impl Future<Output = ()> + use<> {
        let (sandbox, secret) = (self.sandbox.clone(), self.secret.clone());
        async move {
            let mut changes = sandbox.changes.subscribe();
            let stands =
                |secret| sandbox.published().record.settings.published.values().any(|own| own == secret);
            while secret.as_ref().is_none_or(stands) && changes.changed().await.is_ok() {}
        }
    }
}

impl Deref for Session {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.instance
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let mut published = self.sandbox.published();
        published.sessions -= 1;
        published.last_active = Instant::now();
    }
}
