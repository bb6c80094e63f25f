//! The record of what a sandbox was refused.

use std::collections::VecDeque;
use std::time::SystemTime;

const KEPT: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tcp,
    Udp,
    Dns,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Dns => "dns",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub protocol: Protocol,
    /// A name that was looked up, or a host and a port. Always printable ASCII.
    pub destination: String,
    pub reason: String,
    pub count: u64,
    pub last: SystemTime,
}

/// The latest destinations, oldest first.
#[derive(Default)]
pub(crate) struct Refusals(pub VecDeque<Refusal>);

impl Refusals {
    pub fn add(&mut self, protocol: Protocol, destination: &str, reason: String) {
        let destination: String = destination.escape_default().take(300).collect();
        let same = self.0.iter().rposition(|old| old.protocol == protocol && old.destination == destination);
        let count = same.and_then(|at| self.0.remove(at)).map_or(1, |old| old.count + 1);
        if self.0.len() == KEPT {
            self.0.pop_front();
        }
        self.0.push_back(Refusal { protocol, destination, reason, count, last: SystemTime::now() });
    }
}
