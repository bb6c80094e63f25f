//! The report on a command: one JSON object, or a few words on stderr.

use std::time::Duration;

use anyhow::Result;
use arenite_api::Refused;
use arenite_common::units::{show_duration, show_size};
use arenite_sandbox::{Captured, Status, Verdict};
use serde::Serialize;

use crate::streams;

/// How much of each stream a report holds by default.
pub const REPORT_OUTPUT: u64 = 16 << 20;

const REFUSALS_SHOWN: usize = 10;

#[derive(Serialize)]
pub struct Report {
    pub status: Status,
    exit_code: Option<u8>,
    signal: Option<u8>,
    stdout: String,
    pub stderr: String,
    truncated: bool,
    duration_ms: f64,
    cpu_ms: f64,
    peak_memory_bytes: u64,
    backend: String,
    /// Why the program did not complete, and what to do about it.
    pub message: Option<String>,
    pub warnings: Vec<String>,
    /// How many of those are from the launch, and have been shown.
    #[serde(skip)]
    launch_warnings: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interpreter: Option<String>,
    /// For a Python that could have started from a memory file: whether it did, and if not, why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm_start: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cold_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_files: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleted_files: Option<Vec<String>>,
    /// The patch of a batch's job that asked for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// For a program that had a network.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<Vec<Refused>>,
    /// For a program that had secrets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secrets_used: Option<Vec<SecretUse>>,
    #[serde(skip)]
    pub shell_code: u8,
}

/// How many requests to a host were given a secret's value.
#[derive(Serialize)]
pub struct SecretUse {
    pub secret: String,
    pub host: String,
    pub count: u64,
}

/// The limits that the command ran under, for the words of the report.
#[derive(Default)]
pub struct ReportedLimits {
    pub timeout: Option<Duration>,
    pub cpu_time: Option<Duration>,
    pub memory_bytes: Option<u64>,
    pub tasks: Option<u32>,
    pub disk_bytes: Option<u64>,
}

impl Report {
    pub fn new(verdict: Verdict, captured: &Captured, backend: &str, limits: &ReportedLimits) -> Self {
        let of = |limit: Option<String>| limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
        let memory =
            format!("the memory limit{}; raise it with --memory", of(limits.memory_bytes.map(show_size)));
        let message = match verdict.status {
            Status::TimedOut if verdict.out_of_cpu_time => Some(format!(
                "timed out at the CPU time limit{}; raise it with --cpu-time",
                of(limits.cpu_time.map(show_duration))
            )),
            Status::TimedOut => {
                let after = limits
                    .timeout
                    .map(|timeout| format!(" after {}", show_duration(timeout)))
                    .unwrap_or_default();
                Some(format!("timed out{after}; allow more with --timeout, or 0 for no limit"))
            }
            Status::OutOfMemory => Some(format!("out of memory: killed at {memory}")),
            Status::FailedToStart => verdict.error,
            _ if verdict.out_of_disk && verdict.shell_code != 0 => Some(format!(
                "out of disk: past the disk limit{} or that on inodes, or a volume or the machine's disk is nearly full; \
                 delete some files, or if it is a limit, raise it with --disk, --inodes or their --home forms",
                of(limits.disk_bytes.map(show_size))
            )),
            Status::Completed | Status::Killed => None,
        };
        let mut warnings = Vec::new();
        if verdict.oom_kills > 0 && verdict.status != Status::OutOfMemory {
            warnings.push(format!("out of memory: a process was killed at {memory}"));
        }
        if verdict.refused_forks > 0 {
            let limit = of(limits.tasks.map(|tasks| tasks.to_string()));
            warnings.push(format!(
                "a new process or thread was refused at the process limit{limit}; raise it with --pids"
            ));
        }
        Self {
            status: verdict.status,
            exit_code: verdict.exit_code,
            signal: verdict.signal,
            stdout: String::from_utf8_lossy(&captured.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&captured.stderr).into_owned(),
            truncated: captured.truncated,
            duration_ms: verdict.duration_ms,
            cpu_ms: verdict.cpu_ms,
            peak_memory_bytes: verdict.peak_memory_bytes,
            backend: backend.into(),
            message,
            warnings,
            interpreter: None,
            warm_start: None,
            cold_reason: None,
            changed_files: None,
            deleted_files: None,
            diff: None,
            launch_warnings: 0,
            hint: None,
            refused: None,
            secrets_used: None,
            shell_code: verdict.shell_code,
        }
    }

    /// Of a job that never had a sandbox.
    pub fn not_started(message: String, stderr: String) -> Self {
        let verdict = Verdict { status: Status::FailedToStart, error: Some(message), ..Verdict::default() };
        Self { stderr, ..Self::new(verdict, &Captured::default(), "", &ReportedLimits::default()) }
    }

    /// They go before the report's own, and are not printed a second time.
    pub fn with_launch_warnings(mut self, warnings: Vec<String>) -> Self {
        self.launch_warnings = warnings.len();
        self.warnings.splice(..0, warnings);
        self
    }

    /// Prints the report, and returns the exit code.
    pub fn print(self, json: bool) -> Result<u8> {
        if json {
            streams::print(serde_json::to_string(&self)?)?;
        } else {
            for warning in &self.warnings[self.launch_warnings..] {
                streams::warn(warning);
            }
            let refused = self.refused.unwrap_or_default();
            for Refused { destination, reason, .. } in refused.iter().take(REFUSALS_SHOWN) {
                streams::say(format_args!("warning: refused {destination}: {reason}"));
            }
            if refused.len() > REFUSALS_SHOWN {
                streams::say("warning: more was refused; --json lists the latest 100 destinations");
            }
            if let Some(message) = self.message {
                streams::say(message);
            }
            if let Some(hint) = self.hint {
                streams::say(hint);
            }
        }
        Ok(self.shell_code)
    }
}
