//! The record of what is done to sandboxes: a line in the log, and a count, for each change and each command.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use arenite_catalog::Record;

/// Of a command line or a cell.
const LONGEST_TEXT: usize = 1024;

/// Counts what happens, for a server's metrics.
pub trait Meters: Send + Sync {
    fn changed(&self, event: &'static str);
    /// `kind` is `command` or `cell`.
    fn executed(&self, kind: &'static str);
    fn launched(&self, took: Duration);
}

/// Of one sandbox.
pub(crate) struct Audit {
    sandbox: String,
    id: String,
    workspace: String,
    meters: Option<Arc<dyn Meters>>,
}

impl Audit {
    pub fn new(record: &Record, meters: Option<Arc<dyn Meters>>) -> Self {
        Self {
            sandbox: record.name.clone(),
            id: record.id.clone(),
            workspace: record.workspace.clone(),
            meters,
        }
    }

    pub fn changed(&self, event: &'static str) {
        let Self { sandbox, id, workspace, meters } = self;
        if let Some(meters) = meters {
            meters.changed(event);
        }
        tracing::info!(event, sandbox, id, workspace, "audit");
    }

    /// `event` is `command` or `cell`.
    pub fn executed(&self, event: &'static str, text: &str) {
        let Self { sandbox, id, workspace, meters } = self;
        if let Some(meters) = meters {
            meters.executed(event);
        }
        let text = &text[..text.floor_char_boundary(LONGEST_TEXT)];
        tracing::info!(event, sandbox, id, workspace, text, "audit");
    }

    pub fn launched(&self, took: Duration) {
        if let Some(meters) = &self.meters {
            meters.launched(took);
        }
    }
}

/// Variables are left out, since they often hold secrets.
pub(crate) fn command_line(argv: &[OsString]) -> String {
    let words = argv.iter().map(|word| word.as_encoded_bytes()).take(LONGEST_TEXT);
    let words = words.map(|word| String::from_utf8_lossy(&word[..word.len().min(LONGEST_TEXT)]));
    words.collect::<Vec<_>>().join(" ")
}
