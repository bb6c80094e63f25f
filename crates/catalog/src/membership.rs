//! A sandbox's place in a group, and the service that it runs there. This is part of the data format.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use arenite_image::HealthCheck;
use serde::{Deserialize, Serialize};

/// A group has no record of its own. It exists while it has members.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub name: String,
    /// Tells the group from an earlier or a later one of the same name.
    pub id: String,
    /// Whether only the owner's token sees the group. It is the same for all members.
    pub is_owners_only: bool,
    /// Unique in the group. The member's address follows from it.
    pub number: u16,
    pub attachments: Attachments,
}

/// All host names here are in lower case.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attachments {
    /// Each of its networks, with the names that it has there beside the sandbox's own.
    pub networks: BTreeMap<String, BTreeSet<String>>,
    /// Names that have fixed addresses, for this member alone.
    pub extra_hosts: BTreeMap<String, Vec<Ipv4Addr>>,
}

impl Attachments {
    pub fn is_empty(&self) -> bool {
        self.networks.is_empty() && self.extra_hosts.is_empty()
    }
}

/// A compose file's service, with what its image supplies filled in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub name: String,
    /// Runs at every start of the sandbox. It may be empty.
    pub command: Vec<String>,
    pub has_terminal: bool,
    pub has_stdin: bool,
    /// Its test is `CMD` and the words to run.
    pub health_check: Option<HealthCheck>,
    /// By the other service's name.
    pub depends_on: BTreeMap<String, Condition>,
    pub restart: Restart,
    pub stop_signal: i32,
    pub stop_grace: Duration,
}

/// What a service waits for in another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Started,
    Healthy,
    Completed,
}

/// Whether a service's command is run again when it ends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Restart {
    No,
    Always,
    OnFailure { most_times: Option<u32> },
}
