//! The task that owns one named sandbox. It alone changes the sandbox, one request at a time, and stores each state
//! before it acts on it. Each file here has one part of its work.

mod actions;
mod copying;
mod creating;
mod diffing;
mod ending;
mod events;
mod holding;
mod recording;
mod requests;
mod saving;
mod secrets;
mod service;
mod start_command;
mod starting;

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use arenite_catalog::{Life, Record};
use arenite_common::Result;
use arenite_sandbox::Folders;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

pub use self::creating::Creation;
use crate::events::Origin;
use crate::pool::Pool;
use crate::sandbox::{Reply, Request, Sandbox};
use crate::services::Services;

pub struct Owner {
    services: Arc<Services>,
    pool: Arc<Pool>,
    sandbox: Sandbox,
    folders: Folders,
    agent_exit: Option<AsyncFd<Arc<OwnedFd>>>,
    next_idle_check: Instant,
    /// After a delete has failed: when it is tried again, and how long the pause before that is.
    delete_retry: Option<(Instant, Duration)>,
    restart_check: Option<RestartCheck>,
    /// Of what it is doing now.
    origin: Origin,
    /// Those that watch the running sandbox. They end with its processes.
    tasks: JoinSet<()>,
    /// Made once the sandbox has any secret or header rule.
    secrets: std::sync::OnceLock<Arc<arenite_secrets::SandboxSecrets>>,
    destroyed: bool,
}

/// The next look at a service that has a restart policy.
#[derive(Clone, Copy)]
struct RestartCheck {
    at: Instant,
    /// The least time from the next restart to the one after it.
    pause: Duration,
}

impl Owner {
    /// From here on, others can find the sandbox. Their requests wait in the inbox for [`Self::run`].
    pub fn new(
        services: Arc<Services>,
        pool: Arc<Pool>,
        record: Record,
    ) -> (Self, mpsc::Receiver<(Request, Reply)>) {
        let folders = Folders::of(services.machine.data.path(), &record.id);
        let (sandbox, inbox) = Sandbox::new(record, services.journal.clone());
        services.registry.insert(&sandbox);
        let owner = Self {
            services,
            pool,
            sandbox,
            folders,
            agent_exit: None,
            next_idle_check: Instant::now(),
            delete_retry: None,
            restart_check: None,
            origin: Origin::current(),
            tasks: JoinSet::new(),
            secrets: Default::default(),
            destroyed: false,
        };
        (owner, inbox)
    }

    fn life(&self) -> Life {
        self.sandbox.published().record.settings.life.clone()
    }

    /// Stores a change, then publishes it.
    async fn commit(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = self.sandbox.record();
        change(&mut record);
        self.services.catalog.save_sandbox(record.clone()).await?;
        self.publish(record);
        Ok(())
    }

    /// As [`Self::commit`], for a change that needs room in the quota.
    async fn commit_within_quota(&self, record: Record) -> Result<()> {
        self.services.catalog.save_sandbox_within_quota(record.clone()).await?;
        self.publish(record);
        Ok(())
    }

    fn publish(&self, record: Record) {
        let published = &mut self.sandbox.published().record;
        *published = Record { executions: published.executions, ..record };
    }

    /// Wakes those who wait for the sandbox to change.
    fn announce(&self) {
        self.sandbox.changes.send_replace(());
    }
}
