//! How long a sandbox may run, and what becomes of it then. This is part of the data format. No I/O.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Record, State};

/// The least that a sandbox gets when it is taken up again.
const SHORTEST_RENEWAL: Duration = Duration::from_secs(300);

/// Unlike [`super::Settings::expires`], it does not run while the sandbox is set aside.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lease {
    pub until: SystemTime,
    /// What it was last given.
    pub term: Duration,
    pub then: Lapse,
    /// Whether use takes up a paused sandbox again.
    pub wakes: bool,
    /// How long the sandbox may lie aside before it is deleted.
    pub retention: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lapse {
    Delete,
    Pause,
    Shelve,
}

/// Of a sandbox that was paused or shelved, and has not run since.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Aside {
    pub since: SystemTime,
    pub shelved: bool,
}

impl Lease {
    pub fn new(term: Duration) -> Self {
        Self { until: SystemTime::now() + term, term, then: Lapse::Delete, wakes: false, retention: None }
    }

    /// From now, even if that is sooner.
    pub fn renew(&mut self, term: Duration) {
        (self.until, self.term) = (SystemTime::now() + term, term);
    }
}

impl Record {
    pub(super) fn set_aside(&mut self, shelved: bool) {
        self.aside.get_or_insert(Aside { since: SystemTime::now(), shelved }).shelved |= shelved;
    }

    pub(super) fn take_up(&mut self) {
        if let Some((_, lease)) = self.aside.take().zip(self.settings.lease.as_mut()) {
            lease.until = SystemTime::now() + lease.term.max(SHORTEST_RENEWAL);
        }
    }

    /// When a sandbox that lies aside is deleted.
    pub fn retained_until(&self) -> Option<SystemTime> {
        self.aside?.since.checked_add(self.settings.lease?.retention?)
    }

    /// When the sandbox is deleted, unless someone steps in.
    pub fn deleted_at(&self) -> Option<SystemTime> {
        let by_lease = match self.settings.lease {
            Some(_) if self.aside.is_some() => self.retained_until(),
            Some(lease) if lease.then == Lapse::Delete => Some(lease.until),
            Some(Lease { until, retention: Some(retention), .. }) => until.checked_add(retention),
            _ => None,
        };
        by_lease.into_iter().chain(self.settings.expires).min()
    }

    /// The next thing that the clock brings.
    pub(super) fn due(&self) -> Option<(SystemTime, Lapse)> {
        let deletions = [self.settings.expires, self.retained_until()]
            .into_iter()
            .flatten()
            .map(|at| (at, Lapse::Delete));
        let lease =
            self.settings.lease.filter(|_| self.aside.is_none()).map(|lease| (lease.until, lease.then));
        deletions.chain(lease).min_by_key(|(at, _)| *at).filter(|_| self.state != State::Deleting)
    }
}
