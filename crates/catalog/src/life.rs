//! A sandbox's life: its state, what a stop keeps, and its deadlines. This is part of the data format. No I/O.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// The least time that a sandbox with a timeout gets when it is resumed.
const SHORTEST_RENEWAL: Duration = Duration::from_secs(300);

/// The node's `lifecycle` module draws these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Recorded, but not yet acknowledged to anyone.
    Creating,
    Starting,
    Running,
    /// Its processes are frozen.
    Paused,
    /// Its processes are ending, and the files that it does not keep will be removed.
    Stopping,
    /// Its processes are ending, and no file will be removed.
    Halting,
    Archiving,
    Stopped,
    /// It was suspended, or was paused and its processes have ended since. Its deadlines treat it as paused.
    Suspended,
    /// As `Suspended`, but someone asked to keep only its files, so no use wakes it.
    Archived,
    Deleting,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Creating | Self::Starting => "starting",
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Stopping | Self::Halting | Self::Archiving => "stopping",
            Self::Stopped | Self::Suspended | Self::Archived => "stopped",
            Self::Deleting => "deleting",
        }
    }

    /// Whether it has no processes, and nothing is under way.
    pub fn is_stopped(self) -> bool {
        matches!(self, Self::Stopped | Self::Suspended | Self::Archived)
    }
}

/// Which files outlive a stop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Keep {
    Nothing,
    Home,
    #[default]
    All,
}

impl Keep {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nothing => "nothing",
            Self::Home => "home",
            Self::All => "all",
        }
    }

    /// The error says what to write.
    pub fn parse(name: &str) -> Result<Self, &'static str> {
        let is_meant = |keep: &Self| keep.name().eq_ignore_ascii_case(name.trim());
        [Self::All, Self::Home, Self::Nothing].into_iter().find(is_meant).ok_or("choose all, home or nothing")
    }
}

/// What a deadline counts. A sandbox has at most one deadline of each kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Timer {
    /// Time since a running sandbox was last used.
    Idle,
    /// Time on the clock, in any state.
    Lifetime,
    /// Time while it is not paused. Clients renew it, and a resume does too.
    Timeout,
    /// Time since it was paused.
    Retention,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnExpiry {
    Stop,
    Pause,
    Archive,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deadline {
    pub timer: Timer,
    /// How long it was last given.
    pub term: Duration,
    /// When a lifetime or a timeout ends. The other timers start at an event.
    pub at: Option<SystemTime>,
    pub then: OnExpiry,
}

impl Deadline {
    pub fn idle(term: Duration) -> Self {
        Self { timer: Timer::Idle, term, at: None, then: OnExpiry::Stop }
    }

    pub fn lifetime(term: Duration) -> Self {
        Self { timer: Timer::Lifetime, term, at: Some(SystemTime::now() + term), then: OnExpiry::Delete }
    }

    pub fn timeout(term: Duration, then: OnExpiry) -> Self {
        Self { timer: Timer::Timeout, term, at: Some(SystemTime::now() + term), then }
    }

    pub fn retention(term: Duration) -> Self {
        Self { timer: Timer::Retention, term, at: None, then: OnExpiry::Delete }
    }

    /// With its whole term from now.
    pub fn restarted(self) -> Self {
        Self { at: self.at.map(|_| SystemTime::now() + self.term), ..self }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Life {
    pub keep: Keep,
    pub deadlines: Vec<Deadline>,
    /// Whether traffic from a client that would not start the sandbox resumes it.
    pub wakes_on_use: bool,
    /// When it was paused, if it has not run since. The retention counts from here.
    pub paused_at: Option<SystemTime>,
}

impl Life {
    pub fn deadline(&self, timer: Timer) -> Option<Deadline> {
        self.deadlines.iter().find(|deadline| deadline.timer == timer).copied()
    }

    pub fn term(&self, timer: Timer) -> Option<Duration> {
        Some(self.deadline(timer)?.term)
    }

    /// Replaces any deadline with the same timer.
    pub fn set(&mut self, new: Deadline) {
        match self.deadlines.iter_mut().find(|deadline| deadline.timer == new.timer) {
            Some(deadline) => *deadline = new,
            None => self.deadlines.push(new),
        }
    }

    /// Sets the deadline of `timer`, or with `None` removes it.
    pub fn replace(&mut self, timer: Timer, new: Option<Deadline>) {
        match new {
            Some(deadline) => self.set(deadline),
            None => self.remove(timer),
        }
    }

    pub fn remove(&mut self, timer: Timer) {
        self.deadlines.retain(|deadline| deadline.timer != timer);
    }

    /// Sets the timeout to `term` from now, even if that is sooner. A new timeout ends in a delete.
    pub fn set_timeout(&mut self, term: Duration) {
        let then = self.deadline(Timer::Timeout).map_or(OnExpiry::Delete, |timeout| timeout.then);
        self.set(Deadline::timeout(term, then));
    }

    /// Sets the timeout, if there is one, to `term` from now, unless it ends later than that already.
    pub fn extend_timeout(&mut self, term: Duration) {
        let timeout = self.deadline(Timer::Timeout).and_then(|timeout| timeout.at);
        if timeout.is_some_and(|at| at < SystemTime::now() + term) {
            self.set_timeout(term);
        }
    }

    /// Gives the timeout, if there is one, its whole term again.
    pub fn renew_timeout(&mut self) {
        if let Some(term) = self.term(Timer::Timeout) {
            self.set_timeout(term);
        }
    }

    pub fn postpone_timeout(&mut self, by: Duration) {
        if let Some(timeout) = self.deadline(Timer::Timeout) {
            self.set(Deadline { at: timeout.at.map(|at| at + by), ..timeout });
        }
    }

    /// Every timer gets that much more time, as if the clock had stood still.
    pub fn postpone_all(&mut self, by: Duration) {
        let times = self.deadlines.iter_mut().map(|deadline| &mut deadline.at).chain([&mut self.paused_at]);
        for time in times.flatten() {
            *time = time.checked_add(by).unwrap_or(*time);
        }
    }

    /// Stops the timeout, and starts the retention.
    pub fn pause(&mut self) {
        self.paused_at.get_or_insert_with(SystemTime::now);
    }

    /// Undoes [`Self::pause`].
    pub fn resume(&mut self) {
        if self.paused_at.take().is_some()
            && let Some(timeout) = self.deadline(Timer::Timeout)
        {
            self.set(Deadline {
                at: Some(SystemTime::now() + timeout.term.max(SHORTEST_RENEWAL)),
                ..timeout
            });
        }
    }

    /// When a timer runs out, if it is running. Only the sandbox's owner task knows that of the idle timer.
    pub fn expiry(&self, timer: Timer) -> Option<SystemTime> {
        let deadline = self.deadline(timer)?;
        match (timer, self.paused_at) {
            (Timer::Lifetime, _) | (Timer::Timeout, None) => deadline.at,
            (Timer::Retention, Some(paused_at)) => paused_at.checked_add(deadline.term),
            _ => None,
        }
    }

    /// The running timer that ends first, and what happens then.
    pub fn next_expiry(&self) -> Option<(SystemTime, OnExpiry)> {
        let running = self.deadlines.iter().filter_map(|it| Some((self.expiry(it.timer)?, it.then)));
        running.min_by_key(|(at, _)| *at)
    }

    /// When the sandbox is deleted, unless someone steps in.
    pub fn deleted_at(&self) -> Option<SystemTime> {
        let ends =
            [self.expiry(Timer::Lifetime), self.expiry(Timer::Retention), self.deleted_after_timeout()];
        ends.into_iter().flatten().min()
    }

    fn deleted_after_timeout(&self) -> Option<SystemTime> {
        let timeout = self.expiry(Timer::Timeout)?;
        match self.deadline(Timer::Timeout)?.then {
            OnExpiry::Delete => Some(timeout),
            OnExpiry::Pause | OnExpiry::Archive => timeout.checked_add(self.term(Timer::Retention)?),
            OnExpiry::Stop => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn a_pause_stops_the_timeout_and_starts_the_retention_but_leaves_the_lifetime() {
        let mut life = Life::default();
        life.set(Deadline::timeout(MINUTE, OnExpiry::Pause));
        life.set(Deadline::retention(2 * MINUTE));
        life.set(Deadline::lifetime(60 * MINUTE));
        let (timeout, lifetime) = (life.expiry(Timer::Timeout).unwrap(), life.expiry(Timer::Lifetime));
        assert_eq!(life.next_expiry(), Some((timeout, OnExpiry::Pause)));
        assert_eq!(life.deleted_at(), Some(timeout + 2 * MINUTE));

        life.pause();
        assert_eq!(life.next_expiry(), Some((life.paused_at.unwrap() + 2 * MINUTE, OnExpiry::Delete)));

        life.resume();
        assert!(life.expiry(Timer::Timeout).unwrap() >= timeout - MINUTE + SHORTEST_RENEWAL);
        assert_eq!((life.expiry(Timer::Retention), life.expiry(Timer::Lifetime)), (None, lifetime));
    }
}
