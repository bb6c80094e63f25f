//! A few sandboxes that are started before anyone asks. None has run anything, and none is ever put back.
//!
//! They are like the last few that were asked for, and are made only while no other launch is under way.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use arenite_common::{Context, Result, lock};
use arenite_isolation::{Backend, Facts, HeldMounts, Limits, Running};
use tokio::sync::Notify;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep_until, timeout};

use super::{Node, Folders, Settings, Shared};

/// A create is usually followed by a command, which should have the cores.
const QUIET: Duration = Duration::from_millis(10);
/// An older one might lack what has since been installed on the host.
const SHELF_LIFE: Duration = Duration::from_secs(60);

/// All of a sandbox's settings that its launch depends on.
#[derive(Clone, PartialEq)]
pub(super) struct Shape {
    user: String,
    limits: Limits,
    sudo: bool,
}

impl Shape {
    /// `None` for a sandbox that is never made in advance.
    pub fn of(settings: &Settings) -> Option<Self> {
        let Settings { user, limits, sudo, .. } = settings;
        let is_plain =
            settings.backend == Some(Backend::Native) && settings.image.is_none() && !settings.for_build;
        (is_plain && !limits.disk.asked() && !limits.home_disk.asked()).then(|| Self {
            user: user.clone(),
            limits: *limits,
            sudo: *sudo,
        })
    }
}

pub(super) struct Spare {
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

#[derive(Default)]
pub(super) struct Pool {
    stock: Mutex<Stock>,
    asked: Notify,
    /// Held while a spare is made or removed.
    turn: tokio::sync::Mutex<()>,
}

enum Chore {
    Make(Shape),
    Remove(String),
}

impl Pool {
    fn stock(&self) -> MutexGuard<'_, Stock> {
        lock(&self.stock)
    }

    pub fn take(&self, shape: Shape) -> Option<Spare> {
        let mut stock = self.stock();
        stock.wanted.pop_front()?;
        let at = stock.spares.iter().position(|spare| spare.shape == shape);
        stock.wanted.push_back(shape);
        stock.last_asked = Some(Instant::now());
        self.asked.notify_one();
        at.map(|at| stock.spares.remove(at))
    }

    fn next_chore(&self) -> Option<Chore> {
        let mut stock = self.stock();
        let mut lacking: Vec<_> = stock.wanted.iter().cloned().collect();
        let is_surplus = |spare: &Spare| {
            let at = lacking
                .iter()
                .position(|shape| *shape == spare.shape)
                .filter(|_| spare.made.elapsed() < SHELF_LIFE);
            at.map(|at| lacking.remove(at)).is_none()
        };
        match stock.spares.iter().position(is_surplus) {
            Some(at) => Some(Chore::Remove(stock.spares.remove(at).id)),
            None => lacking.pop().map(Chore::Make),
        }
    }
}

impl Shared {
    async fn tend_pool(self: Arc<Self>) {
        while self.check_open().is_ok() {
            let quiet_at =
                self.pool.stock().last_asked.map(|at| at + QUIET).filter(|at| *at > Instant::now());
            if let Some(at) = quiet_at.or(self.launchers.are_busy().then(|| Instant::now() + QUIET)) {
                sleep_until(at).await;
            } else if !self.do_a_chore().await.unwrap_or(false) {
                // A create will meet the same error, and say it.
                let _ = timeout(SHELF_LIFE / 4, self.pool.asked.notified()).await;
            }
        }
    }

    /// Returns whether there was one.
    async fn do_a_chore(&self) -> Result<bool> {
        let _turn = self.pool.turn.lock().await;
        match self.pool.next_chore() {
            Some(Chore::Remove(id)) => self.discard(&id)?,
            Some(Chore::Make(shape)) => {
                self.check_machine().and_then(|()| self.disk.check_room())?;
                let id = arenite_common::sandbox_id();
                let Shape { user, limits, sudo } = &shape;
                let settings = Settings { sudo: *sudo, ..Settings::new(user, *limits) };
                let folders = Folders::of_spare(self.data.path(), &id);
                let made = async {
                    block_in_place(|| folders.prepare()).step("make a sandbox's folders")?;
                    self.launch(&folders, &settings).await
                };
                let facts = made.await.inspect_err(|_| drop(self.discard(&id)))?;
                self.pool.stock().spares.push(Spare { id, facts, shape, made: Instant::now() });
            }
            None => return Ok(false),
        }
        Ok(true)
    }

    pub(super) fn discard(&self, id: &str) -> Result<()> {
        let folders = Folders::of_spare(self.data.path(), id);
        let mounts = Running::find(&folders.live()).ok().as_ref().and_then(HeldMounts::of);
        let removed = block_in_place(|| folders.remove());
        self.unmount_soon(mounts);
        removed.step("remove an unused sandbox")
    }

    pub(super) async fn drain_pool(&self) {
        self.pool.stock().wanted.clear();
        while self.do_a_chore().await.unwrap_or(true) {}
    }
}

impl Node {
    /// Keeps `size` sandboxes ready from now on, at first like those with `settings`.
    pub fn keep_pool(&self, size: usize, settings: Settings) {
        if let Some(shape) = Shape::of(&Settings { backend: Some(self.shared.backend), ..settings }) {
            self.shared.pool.stock().wanted.resize(size, shape);
            tokio::spawn(self.shared.clone().tend_pool());
        }
    }
}
