//! A few sandboxes that are started before anyone asks. None has run anything, and none is reused.
//!
//! They are like the last few that were asked for, and are made only while no other launch is under way.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arenite_catalog::Settings;
use arenite_common::{Context, Result, lock, sandbox_id};
use arenite_isolation::{Backend, Facts, HeldMounts, Limits};
use arenite_sandbox::{Folders, SandboxSpec};
use tokio::sync::Notify;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep_until, timeout};

use crate::resources::check_mounts;
use crate::services::Services;

/// A create is usually followed by a command, which should have the cores.
const QUIET: Duration = Duration::from_millis(10);
/// An older one might lack what has since been installed on the host.
const OLDEST: Duration = Duration::from_secs(60);

/// All that the launch of a `native` sandbox on the `host` image depends on.
#[derive(Clone, PartialEq)]
pub struct Shape {
    pub user: String,
    pub limits: Limits,
    pub sudo: bool,
}

impl Shape {
    pub fn of(settings: &Settings) -> Self {
        Self { user: settings.user.clone(), limits: settings.limits, sudo: settings.sudo }
    }

    /// A disk limit that is asked for takes a file system of its own.
    pub fn can_be_pooled(&self, backend: Backend) -> bool {
        backend == Backend::Native && !self.limits.disk.asked() && !self.limits.home_disk.asked()
    }
}

pub struct Spare {
    pub id: String,
    pub facts: Facts,
    shape: Shape,
    made: Instant,
}

#[derive(Default)]
struct Stock {
    spares: Vec<Spare>,
    /// One for each spare that there should be, oldest first.
    wanted: VecDeque<Shape>,
    last_asked: Option<Instant>,
}

enum Task {
    Make(Shape),
    Remove(String),
}

pub struct Pool {
    services: Arc<Services>,
    stock: Mutex<Stock>,
    asked: Notify,
    /// Held while a spare is made or removed.
    turn: tokio::sync::Mutex<()>,
}

impl Pool {
    pub fn new(services: Arc<Services>) -> Arc<Self> {
        Arc::new(Self { services, stock: Mutex::default(), asked: Notify::new(), turn: Default::default() })
    }

    /// Keeps `size` spares from now on, at first of that shape.
    pub fn start(self: &Arc<Self>, size: usize, shape: Shape) {
        lock(&self.stock).wanted.resize(size, shape);
        tokio::spawn(self.clone().keep_filled());
    }

    pub fn take(&self, shape: Shape) -> Option<Spare> {
        let mut stock = lock(&self.stock);
        stock.wanted.pop_front()?;
        let at = stock.spares.iter().position(|spare| spare.shape == shape);
        stock.wanted.push_back(shape);
        stock.last_asked = Some(Instant::now());
        self.asked.notify_one();
        Some(stock.spares.remove(at?))
    }

    /// For a spare whose create was refused before it was touched.
    pub fn put_back(&self, spare: Spare) {
        lock(&self.stock).spares.push(spare);
        self.asked.notify_one();
    }

    pub async fn drain(&self) {
        lock(&self.stock).wanted.clear();
        while self.do_next_task().await.unwrap_or(true) {}
    }

    async fn keep_filled(self: Arc<Self>) {
        while self.services.check_open().is_ok() {
            if let Some(until) = self.busy_until() {
                sleep_until(until).await;
            } else if !self.do_next_task().await.unwrap_or(false) {
                // A create will meet the same error, and say it.
                let _ = timeout(OLDEST / 4, self.asked.notified()).await;
            }
        }
    }

    fn busy_until(&self) -> Option<Instant> {
        let now = Instant::now();
        match lock(&self.stock).last_asked {
            Some(at) if at + QUIET > now => Some(at + QUIET),
            _ if self.services.machine.launchers.are_busy() => Some(now + QUIET),
            _ => None,
        }
    }

    fn next_task(&self) -> Option<Task> {
        let mut stock = lock(&self.stock);
        let mut lacking: Vec<_> = stock.wanted.iter().cloned().collect();
        for (index, spare) in stock.spares.iter().enumerate() {
            match lacking.iter().position(|shape| *shape == spare.shape) {
                Some(at) if spare.made.elapsed() < OLDEST => lacking.remove(at),
                _ => return Some(Task::Remove(stock.spares.remove(index).id)),
            };
        }
        lacking.pop().map(Task::Make)
    }

    /// Returns whether there was one.
    async fn do_next_task(&self) -> Result<bool> {
        let _turn = self.turn.lock().await;
        match self.next_task() {
            Some(Task::Remove(id)) => discard(&self.services, &id)?,
            Some(Task::Make(shape)) => self.make(shape).await?,
            None => return Ok(false),
        }
        Ok(true)
    }

    async fn make(&self, shape: Shape) -> Result<()> {
        let Services { machine, defaults, mode, .. } = &*self.services;
        self.services.check_may_launch().await?;
        machine.disk.check_room()?;
        let spec = SandboxSpec {
            user: Some(shape.user.clone()),
            sudo: shape.sudo,
            resources: defaults.resources_for(None),
            ..SandboxSpec::new(Some(Backend::Native), shape.limits)
        };
        check_mounts(&spec.resources)?;
        let id = sandbox_id();
        match machine.launch(&spec, &Folders::of_spare(machine.data.path(), &id), *mode).await {
            Ok(facts) => {
                lock(&self.stock).spares.push(Spare { id, facts, shape, made: Instant::now() });
                Ok(())
            }
            Err(error) => {
                let _ = discard(&self.services, &id);
                Err(error)
            }
        }
    }
}

/// Removes the spare with that id, if there is one.
pub fn discard(services: &Services, id: &str) -> Result<()> {
    let folders = Folders::of_spare(services.machine.data.path(), id);
    let (mounts, removed) = block_in_place(|| {
        let mounts = HeldMounts::in_folder(&folders.live());
        (mounts, folders.remove())
    });
    services.machine.unmount_soon(mounts);
    removed.step("remove an unused sandbox")
}
