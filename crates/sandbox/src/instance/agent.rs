//! The way to a running sandbox's agent. Each request has a connection of its own.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arenite_common::{Context, ErrorKind, Result};
use arenite_isolation::{Ability, Backend, Running};
use arenite_protocol::{Opening, Request, VERSION};
use tokio::net::UnixStream;
use tokio::time::Instant;

use super::connection::{Connection, REPLY_TIMEOUT};
use crate::descriptor_budget::{DescriptorBudget, DescriptorPermit, Purpose};

/// Counts a sandbox's pauses and resumes.
#[derive(Clone, Copy, PartialEq)]
pub struct PauseCount(u64);

impl PauseCount {
    fn is_paused(self) -> bool {
        self.0 % 2 == 1
    }

    /// Whether the sandbox has run all the time since it had the `earlier` count.
    pub fn has_run_since(self, earlier: Self) -> bool {
        self == earlier && !self.is_paused()
    }
}

pub struct Agent {
    pub running: Arc<Running>,
    /// Of its workspace, if it is a server's sandbox.
    pub budget: OnceLock<Arc<DescriptorBudget>>,
    backend: Backend,
    pause_count: AtomicU64,
}

impl Agent {
    pub fn new(running: Running, backend: Backend) -> Self {
        Self { running: Arc::new(running), budget: OnceLock::new(), backend, pause_count: AtomicU64::new(0) }
    }

    /// Sends a request. Its replies come on the connection. `step` follows "cannot" in an error.
    pub async fn open(&self, request: Request, step: String) -> Result<Connection> {
        let permit = self.acquire_permit(&request)?;
        let stream = self.connect(&step).await?;
        let mut connection = Connection::new(stream, step, permit);
        connection.send(&Opening { version: VERSION, request }).await?;
        Ok(connection)
    }

    /// As [`Self::open`], and waits for the agent to accept the request.
    pub async fn open_confirmed(&self, request: Request, step: String) -> Result<Connection> {
        let mut connection = self.open(request, step).await?;
        let reply = connection.receive_with_timeout().await?;
        connection.expect_done(reply)?;
        Ok(connection)
    }

    /// For a request that has no other reply than that it is done.
    pub async fn call(&self, request: Request, step: String) -> Result<()> {
        self.open_confirmed(request, step).await?;
        Ok(())
    }

    async fn connect(&self, step: &str) -> Result<UnixStream> {
        let deadline = Instant::now() + REPLY_TIMEOUT;
        loop {
            let error = match self.running.connect() {
                Ok(stream) => return UnixStream::from_std(stream).step(step),
                Err(error) => error,
            };
            match error.kind() {
                io::ErrorKind::WouldBlock if Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound => {
                    return Err(ErrorKind::Interrupted.error(format!("cannot {step}: the sandbox stopped")));
                }
                _ => return Err(error).step(step),
            }
        }
    }

    /// A request that is answered at once is free, so a workspace can always signal and list its commands.
    fn acquire_permit(&self, request: &Request) -> Result<Option<DescriptorPermit>> {
        let purpose = match request {
            Request::Start(_)
            | Request::StartPython(..)
            | Request::Attach { .. }
            | Request::Input { .. }
            | Request::InputAt { .. }
            | Request::Files { .. }
            | Request::Sftp(_) => Purpose::Call,
            Request::Dial { .. } | Request::Connect(..) | Request::Listen(..) | Request::Accept { .. } => {
                Purpose::Port
            }
            _ => return Ok(None),
        };
        let Some(budget) = self.budget.get() else { return Ok(None) };
        Ok(Some(budget.take(purpose)?))
    }

    pub fn pause_count(&self) -> PauseCount {
        PauseCount(self.pause_count.load(Ordering::Relaxed))
    }

    /// Only one task pauses and resumes a sandbox.
    pub fn note_paused(&self, paused: bool) {
        if self.pause_count().is_paused() != paused {
            self.pause_count.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// After the sandbox has stopped by itself: the most memory that it had, if it was for lack of more.
    pub fn peak_if_died_of_memory(&self) -> Option<u64> {
        if self.backend.can(Ability::SurvivingOutOfMemory) {
            return None;
        }
        self.running.peak_if_out_of_memory()
    }
}
