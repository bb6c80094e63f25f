//! The handle to a named sandbox. It reads the published record, and sends requests to the owner.

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::lifecycle::Verb;
use super::{Record, Settings, State};
use crate::Instance;
use crate::error::{Error, ErrorKind, Result};

pub(super) enum Request {
    Do(Verb),
    Change(Box<dyn FnOnce(&mut Settings) + Send>),
}

pub(super) type Reply = oneshot::Sender<Result<Option<Session>>>;

/// Only the owner writes `record` and `instance`.
pub(super) struct Published {
    pub record: Record,
    /// Present while the sandbox runs or is paused.
    pub instance: Option<Instance>,
    pub sessions: usize,
    pub last_active: Instant,
}

#[derive(Clone)]
pub struct Sandbox {
    published: Arc<Mutex<Published>>,
    requests: mpsc::Sender<(Request, Reply)>,
}

impl Sandbox {
    pub(super) fn new(record: Record) -> (Self, mpsc::Receiver<(Request, Reply)>) {
        let (requests, inbox) = mpsc::channel(16);
        let published = Published { record, instance: None, sessions: 0, last_active: Instant::now() };
        (Self { published: Arc::new(Mutex::new(published)), requests }, inbox)
    }

    pub(super) fn published(&self) -> MutexGuard<'_, Published> {
        self.published.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn record(&self) -> Record {
        self.published().record.clone()
    }

    pub fn state(&self) -> State {
        self.published().record.state
    }

    /// The request is carried out even if the caller stops waiting.
    async fn ask(&self, request: Request) -> Result<Option<Session>> {
        let (reply, answer) = oneshot::channel();
        self.requests.send((request, reply)).await.map_err(|_| self.gone())?;
        answer.await.map_err(|_| self.gone())?
    }

    pub(super) fn gone(&self) -> Error {
        super::not_found(&self.published().record.name)
    }

    pub async fn start(&self) -> Result<()> {
        self.ask(Request::Do(Verb::Start)).await.map(drop)
    }

    pub async fn stop(&self) -> Result<()> {
        self.ask(Request::Do(Verb::Stop)).await.map(drop)
    }

    pub async fn pause(&self) -> Result<()> {
        self.ask(Request::Do(Verb::Pause)).await.map(drop)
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

    pub async fn change(&self, change: impl FnOnce(&mut Settings) + Send + 'static) -> Result<()> {
        self.ask(Request::Change(Box::new(change))).await.map(drop)
    }

    /// Gives access to the running sandbox, and starts it first if it is stopped.
    pub async fn enter(&self) -> Result<Session> {
        match self.session() {
            Some(session) => Ok(session),
            None => self.ask(Request::Do(Verb::Use)).await?.ok_or_else(|| self.gone()),
        }
    }

    /// For looking on: neither starts the sandbox nor counts as activity.
    pub fn instance(&self) -> Option<Instance> {
        self.published().instance.clone()
    }

    pub(super) fn session(&self) -> Option<Session> {
        let mut published = self.published();
        let instance = published.instance.clone().filter(|_| published.record.state == State::Running)?;
        published.sessions += 1;
        Some(Session { instance, sandbox: self.clone() })
    }
}

/// A running sandbox in use. While one exists, the sandbox is not idle.
pub struct Session {
    instance: Instance,
    sandbox: Sandbox,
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
