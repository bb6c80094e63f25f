//! Sandboxes that are started before anyone asks. None has run anything, and none is reused.
//!
//! `demand` says how many of each `shape` there should be, and `stock` what to do next. The tasks here do it, when
//! creates leave them the time and the room.

mod demand;
mod shape;
mod spare;
mod stock;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use arenite_common::{ErrorKind, Result, briefly, lock};
use arenite_sandbox::{descriptor_limit, free_memory};
use tokio::sync::{Notify, RwLock};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use self::demand::{Alive, Demand};
pub use self::shape::{Shape, can_be_pooled};
use self::spare::LayerFolders;
pub use self::spare::{Spare, remove_spare};
use self::stock::{QUIET, Stock, Task};
use crate::services::Services;

const USUAL_SPARES: usize = 4;
const MOST_SPARES: usize = 256;
/// A spare takes one descriptor and about 1 MiB. The pool grows to this part of either, at most.
const SHARE: usize = 64;
const REVIEW_EVERY: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PoolSize {
    /// A few, and more after a burst of creates.
    Auto,
    Fixed(usize),
}

pub struct Pool {
    stock: Mutex<Stock>,
    has_work: Notify,
    review_is_due: Notify,
    /// Each task that makes or removes a spare has this to read.
    turn: RwLock<()>,
}

impl Pool {
    /// It wants no spare until it is started.
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            stock: Mutex::new(Stock::new(Demand::new(0, 0, None))),
            has_work: Notify::new(),
            review_is_due: Notify::new(),
            turn: RwLock::default(),
        })
    }

    /// Keeps spares from now on, at first of the `expected` shape.
    pub fn start(self: &Arc<Self>, services: &Arc<Services>, size: PoolSize, expected: Option<Shape>) {
        let (usual, most) = match size {
            PoolSize::Fixed(0) => return,
            PoolSize::Fixed(size) => (size, size),
            PoolSize::Auto => {
                let room = descriptor_limit().min((free_memory() >> 20) as usize);
                (USUAL_SPARES, (room / SHARE).clamp(USUAL_SPARES, MOST_SPARES))
            }
        };
        lock(&self.stock).demand = Demand::new(usual, most, expected);
        // Half of the cores are left to the commands.
        for _ in 0..services.machine.launchers.cores().div_ceil(2) {
            tokio::spawn(self.clone().keep_filled(services.clone()));
        }
        tokio::spawn(self.clone().keep_reviewing(services.clone()));
    }

    /// The caller keeps the layers of the shape's image from being removed.
    pub fn take(&self, services: &Services, shape: &Shape) -> Option<Spare> {
        let spare = lock(&self.stock).take(shape)?;
        if shape.image.is_none()
            || briefly(|| LayerFolders::of(shape, services)).as_ref() == Some(&spare.layers)
        {
            return Some(spare);
        }
        lock(&self.stock).unwanted.push(spare);
        self.review_soon();
        None
    }

    /// For a spare whose create was refused before it was touched.
    pub fn put_back(&self, services: &Services, spare: Spare) {
        let mut stock = lock(&self.stock);
        // A shutdown drains the pool only once.
        if services.check_open().is_err() {
            drop(stock);
            return spare.remove(services);
        }
        stock.spares.insert(0, spare);
        self.has_work.notify_one();
    }

    /// For a create that the catalog has accepted, whether or not it got a spare.
    pub fn note_create(&self, shape: Shape) -> Alive {
        let alive = lock(&self.stock).demand.note_create(shape, Instant::now());
        self.has_work.notify_one();
        alive
    }

    /// Says that layers may have been removed.
    pub fn review_soon(&self) {
        self.review_is_due.notify_one();
    }

    /// As [`Services::check_may_launch`], but the spares give way if room is short.
    pub async fn make_room_for_launch(&self, services: &Services) -> Result<()> {
        match services.check_may_launch().await {
            Err(error) if error.kind == ErrorKind::Exhausted => {
                self.drain(services).await;
                services.check_may_launch().await
            }
            checked => checked,
        }
    }

    /// Removes all spares, and makes none for a while.
    pub async fn drain(&self, services: &Services) {
        let _turn = self.turn.write().await;
        let spares = lock(&self.stock).take_all();
        if spares.is_empty() {
            return;
        }
        for spare in spares {
            spare.remove(services);
        }
        block_in_place(|| services.machine.finish_unmounting());
    }

    async fn keep_filled(self: Arc<Self>, services: Arc<Services>) {
        while services.check_open().is_ok() {
            let quiet_until = lock(&self.stock).quiet_until();
            if let Some(until) = quiet_until {
                sleep_until(until).await;
            } else if services.machine.launchers.are_busy() {
                sleep(QUIET).await;
            } else if !self.do_next_task(&services).await {
                self.has_work.notified().await;
            }
        }
    }

    /// Returns whether to go on at once.
    async fn do_next_task(&self, services: &Services) -> bool {
        let _turn = self.turn.read().await;
        let Some(task) = lock(&self.stock).begin_task() else { return false };
        let shape = match task {
            Task::Make(shape) => shape,
            Task::Remove(spare) => {
                spare.remove(services);
                lock(&self.stock).finish_removing();
                return true;
            }
        };
        if check_room(services).await.is_err() {
            lock(&self.stock).finish_making(&shape);
            return false;
        }
        // There may be work for another task too.
        self.has_work.notify_one();
        let started = Spare::start(shape.clone(), services).await;
        let mut stock = lock(&self.stock);
        stock.finish_making(&shape);
        match started {
            Ok(spare) => stock.spares.push(spare),
            // A create will meet the same error, and say it.
            Err(_) => stock.demand.forget(&shape),
        }
        true
    }

    async fn keep_reviewing(self: Arc<Self>, services: Arc<Services>) {
        while services.check_open().is_ok() {
            let now = Instant::now();
            let expiry = lock(&self.stock).next_expiry().unwrap_or(now + REVIEW_EVERY);
            let due = expiry.clamp(now + Duration::from_secs(1), now + REVIEW_EVERY);
            let _ = timeout_at(due, self.review_is_due.notified()).await;
            self.give_up_removed_images(&services);
            if check_room(&services).await.is_err() {
                lock(&self.stock).demand.forget_bursts();
            }
            self.has_work.notify_one();
        }
    }

    fn give_up_removed_images(&self, services: &Services) {
        let mut shapes: Vec<Shape> = Vec::new();
        for spare in &lock(&self.stock).spares {
            if spare.shape.image.is_some() && !shapes.contains(&spare.shape) {
                shapes.push(spare.shape.clone());
            }
        }
        for shape in shapes {
            let layers = block_in_place(|| LayerFolders::of(&shape, services));
            let is_stale = |spare: &mut Spare| spare.shape == shape && layers.as_ref() != Some(&spare.layers);
            let Stock { spares, unwanted, demand, .. } = &mut *lock(&self.stock);
            unwanted.extend(spares.extract_if(.., is_stale));
            if layers.is_none() {
                demand.forget(&shape);
            }
        }
    }
}

async fn check_room(services: &Services) -> Result<()> {
    services.check_may_launch().await?;
    services.machine.disk.check_room()
}
