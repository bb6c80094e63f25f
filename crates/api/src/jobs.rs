//! Jobs: one command in a sandbox that is made for it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::commands::{Base64, CommandResult, NewCommand};
use crate::sandboxes::NewSandbox;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewJob {
    /// Its `timeout` is 15 seconds by default, and `0s` is none. It cannot have `stdin` or `pty`.
    pub command: NewCommand,
    /// Unlike other sandboxes, by default it can reach only the hosts of its secrets.
    #[serde(default)]
    pub sandbox: NewSandbox,
    /// The contents of files, by path. A relative path starts at the sandbox's working folder. A file that
    /// starts with `#!` is made executable.
    #[serde(default)]
    pub files: BTreeMap<String, Base64>,
    /// The command reads this from a file, so it can seek in it.
    pub stdin: Option<Base64>,
    /// Like the command's `timeout`, but it counts CPU time. None by default.
    pub cpu_time: Option<String>,
    /// How much of each stream the report has. 16 MiB by default, and at most.
    pub max_output_bytes: Option<u64>,
    /// Whether the report has the patch of the sandbox's project. False by default.
    #[serde(default)]
    pub diff: bool,
}

/// Bytes that are not UTF-8 become U+FFFD.
#[derive(Serialize, ToSchema)]
pub struct JobReport {
    pub stdout: String,
    pub stderr: String,
    /// Whether some output is missing.
    pub truncated: bool,
    pub result: CommandResult,
    /// What could not be enforced, and what the patch lacks.
    pub warnings: Vec<String>,
    /// Null unless it was asked for, and has at most 64 MiB.
    pub diff: Option<String>,
}
