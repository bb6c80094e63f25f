//! The terminals that outlast their viewers. Each has seen its command's output at the size that it was printed for,
//! which a replay cannot know.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use arenite_common::lock;
use arenite_sandbox::{Instance, TerminalSize};
use tokio::task::AbortHandle;

use super::session::{Answers, Terminal};

/// In one workspace. Past this, the one that was used least recently goes.
const MOST_TERMINALS: usize = 32;

const KEPT_AFTER_END: Duration = Duration::from_secs(300);

#[derive(Clone, PartialEq)]
pub struct TerminalKey {
    pub sandbox_id: String,
    /// After a restart, another command may have the same id.
    pub sandbox_started: Option<SystemTime>,
    pub command: String,
}

struct Entry {
    key: TerminalKey,
    terminal: Arc<Terminal>,
    task: AbortHandle,
}

/// The one that was used last is at the back.
#[derive(Clone, Default)]
pub struct KeptTerminals(Arc<Mutex<VecDeque<Entry>>>);

impl KeptTerminals {
    pub fn get(&self, key: &TerminalKey) -> Option<Arc<Terminal>> {
        let mut entries = lock(&self.0);
        let index = entries.iter().position(|entry| entry.key == *key)?;
        let entry = entries.remove(index)?;
        let terminal = entry.terminal.clone();
        entries.push_back(entry);
        Some(terminal)
    }

    /// Does nothing if the command has one.
    pub fn keep(&self, key: TerminalKey, instance: Instance, size: TerminalSize, answers: Answers) {
        let mut entries = lock(&self.0);
        if entries.iter().any(|entry| entry.key == key) {
            return;
        }
        if entries.len() >= MOST_TERMINALS {
            let index = entries.iter().position(|entry| entry.terminal.has_ended()).unwrap_or(0);
            if let Some(oldest) = entries.remove(index) {
                oldest.task.abort();
                oldest.terminal.close();
            }
        }
        let terminal = Terminal::new(size);
        let (all, own, command) = (self.clone(), terminal.clone(), key.command.clone());
        let task = tokio::spawn(async move {
            own.follow(instance, command, answers).await;
            if own.has_ended() {
                tokio::time::sleep(KEPT_AFTER_END).await;
            }
            lock(&all.0).retain(|entry| !Arc::ptr_eq(&entry.terminal, &own));
        });
        entries.push_back(Entry { key, terminal, task: task.abort_handle() });
    }
}
