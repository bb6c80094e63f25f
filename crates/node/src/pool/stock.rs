//! The spares that there are, and what to do next about them. No I/O.

use std::time::Duration;

use tokio::time::Instant;

use super::demand::Demand;
use super::shape::Shape;
use super::spare::Spare;

/// A create is usually followed by a command, which should have the cores. So each puts refills off by this much.
pub const QUIET: Duration = Duration::from_millis(10);
const LONGEST_QUIET: Duration = Duration::from_secs(1);
/// An older spare might lack what has since been installed on the host.
const OLDEST: Duration = Duration::from_secs(60);
/// After spares had to make room for a create, none is made for this long.
const PAUSE_WHEN_SHORT: Duration = Duration::from_secs(60);

#[allow(clippy::large_enum_variant, reason = "it is never stored")]
pub enum Task {
    Make(Shape),
    Remove(Spare),
}

pub struct Stock {
    pub demand: Demand<Shape>,
    /// Oldest first.
    pub spares: Vec<Spare>,
    /// They wait to be removed.
    pub unwanted: Vec<Spare>,
    being_made: Vec<Shape>,
    being_removed: usize,
    quiet_until: Instant,
    /// Creates have come too fast for a quiet moment, and the spares have run out. So refills no longer wait for one.
    is_behind: bool,
    paused_until: Instant,
}

impl Stock {
    pub fn new(demand: Demand<Shape>) -> Self {
        Self {
            demand,
            spares: Vec::new(),
            unwanted: Vec::new(),
            being_made: Vec::new(),
            being_removed: 0,
            quiet_until: Instant::now(),
            is_behind: false,
            paused_until: Instant::now(),
        }
    }

    pub fn take(&mut self, shape: &Shape) -> Option<Spare> {
        let now = Instant::now();
        let found = self.spares.iter().position(|spare| spare.shape == *shape && now - spare.made < OLDEST);
        self.is_behind |= found.is_none() && now < self.quiet_until;
        self.quiet_until = (self.quiet_until.max(now) + QUIET).min(now + LONGEST_QUIET);
        Some(self.spares.remove(found?))
    }

    /// How long refills should wait, if they should.
    pub fn quiet_until(&self) -> Option<Instant> {
        let now = Instant::now();
        if self.is_behind || self.quiet_until <= now {
            return None;
        }
        // It may fall behind meanwhile.
        Some(self.quiet_until.min(now + 5 * QUIET))
    }

    /// When the oldest spare is due to be replaced.
    pub fn next_expiry(&self) -> Option<Instant> {
        Some(self.spares.iter().map(|spare| spare.made).min()? + OLDEST)
    }

    /// Gives up all spares.
    pub fn take_all(&mut self) -> Vec<Spare> {
        let mut all = std::mem::take(&mut self.spares);
        all.append(&mut self.unwanted);
        self.demand.forget_bursts();
        self.paused_until = Instant::now() + PAUSE_WHEN_SHORT;
        all
    }

    /// The caller reports the end of the task, with [`Self::finish_making`] or [`Self::finish_removing`].
    pub fn begin_task(&mut self) -> Option<Task> {
        let now = Instant::now();
        let mut lacking = self.demand.targets(now);
        // Of too many, the newest stay.
        for index in (0..self.spares.len()).rev() {
            let spare = &self.spares[index];
            match lacking.iter_mut().find(|(shape, count)| *count > 0 && **shape == spare.shape) {
                Some((_, count)) if now - spare.made < OLDEST => *count -= 1,
                _ => self.unwanted.push(self.spares.remove(index)),
            }
        }
        if let Some(spare) = self.unwanted.pop() {
            self.being_removed += 1;
            return Some(Task::Remove(spare));
        }
        lacking
            .retain(|(shape, count)| *count > self.being_made.iter().filter(|other| other == shape).count());
        let in_stock = |shape: &Shape| self.spares.iter().filter(|spare| spare.shape == *shape).count();
        let Some((shape, _)) = lacking.into_iter().min_by_key(|(shape, _)| in_stock(shape)) else {
            self.is_behind = false;
            return None;
        };
        let held = self.spares.len() + self.being_made.len() + self.being_removed;
        if held >= self.demand.most() || now < self.paused_until {
            return None;
        }
        self.being_made.push(shape.clone());
        Some(Task::Make(shape.clone()))
    }

    pub fn finish_making(&mut self, shape: &Shape) {
        if let Some(index) = self.being_made.iter().position(|other| other == shape) {
            self.being_made.swap_remove(index);
        }
    }

    pub fn finish_removing(&mut self) {
        self.being_removed -= 1;
    }
}
