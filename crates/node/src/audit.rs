//! The record of what is done to sandboxes: a line in the log, and a count, for each change and each command.

use std::ffi::OsString;
use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};

use super::Sandbox;

/// Of a command line or a cell.
const LONGEST_TEXT: usize = 1024;

struct Meters {
    changes: Family<[(&'static str, &'static str); 1], Counter>,
    executions: Family<[(&'static str, &'static str); 1], Counter>,
    launches: Histogram,
}

static METERS: LazyLock<Meters> = LazyLock::new(|| Meters {
    changes: Family::default(),
    executions: Family::default(),
    launches: Histogram::new(exponential_buckets(0.002, 2.0, 12)),
});

pub fn register_meters(registry: &mut Registry) {
    registry.register("lifecycle_changes", "Changes of a sandbox, by event", METERS.changes.clone());
    registry.register("executions", "Commands and cells that were started", METERS.executions.clone());
    registry.register_with_unit(
        "launch",
        "How long a sandbox took to start",
        Unit::Seconds,
        METERS.launches.clone(),
    );
}

pub(super) fn launched(took: Duration) {
    METERS.launches.observe(took.as_secs_f64());
}

/// Variables are left out, since they often hold secrets.
pub(super) fn command_line(argv: &[OsString]) -> String {
    let words = argv.iter().map(|word| word.as_encoded_bytes()).take(LONGEST_TEXT);
    words
        .map(|word| String::from_utf8_lossy(&word[..word.len().min(LONGEST_TEXT)]))
        .collect::<Vec<_>>()
        .join(" ")
}

impl Sandbox {
    fn names(&self) -> (String, String, String) {
        let record = &self.published().record;
        (record.name.clone(), record.id.clone(), record.workspace.clone())
    }

    pub(super) fn audit(&self, event: &'static str) {
        let (sandbox, id, workspace) = self.names();
        METERS.changes.get_or_create(&[("event", event)]).inc();
        tracing::info!(event, sandbox, id, workspace, "audit");
    }

    /// `event` is `command` or `cell`.
    pub(super) fn audit_execution(&self, event: &'static str, text: &str) {
        let (sandbox, id, workspace) = self.names();
        METERS.executions.get_or_create(&[("kind", event)]).inc();
        tracing::info!(
            event,
            sandbox,
            id,
            workspace,
            text = &text[..text.floor_char_boundary(LONGEST_TEXT)],
            "audit"
        );
    }
}
