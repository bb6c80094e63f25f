//! What an engine says about itself.

use serde::Deserialize;

use super::client::{Answer, Client};
use crate::cgroup::Enforced;
use crate::error::{Context, Error};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Info {
    pub server_version: String,
    pub cgroup_version: String,
    memory_limit: bool,
    pids_limit: bool,
    cpu_cfs_quota: bool,
}

impl Info {
    pub fn of(client: &Client) -> Result<Self, Error> {
        client.ask("GET", "/info").and_then(Answer::json).step("ask Docker what it can do")
    }

    pub fn enforced(&self) -> Enforced {
        Enforced { memory: self.memory_limit, tasks: self.pids_limit, cpus: self.cpu_cfs_quota }
    }
}
