//! Lets one piece of work at a time change a group, and lets a delete cut a long start short.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use arenite_common::{ErrorKind, KeyedMutex, Result, lock};
use tokio::sync::{Notify, OwnedMutexGuard};

/// Those of one workspace, by the group's name.
#[derive(Default)]
pub struct GroupTurns {
    turns: KeyedMutex,
    starts: Mutex<HashMap<String, Weak<Start>>>,
}

/// The turn of work that may wait long for services.
pub struct Start {
    _turn: OwnedMutexGuard<()>,
    is_owners_only: bool,
    interrupted: Notify,
}

impl GroupTurns {
    pub async fn wait(&self, group: &str) -> OwnedMutexGuard<()> {
        self.turns.lock(group.into()).await
    }

    pub async fn wait_to_start(&self, group: &str, is_owners_only: bool) -> Arc<Start> {
        let start =
            Arc::new(Start { _turn: self.wait(group).await, is_owners_only, interrupted: Notify::new() });
        let mut starts = lock(&self.starts);
        starts.retain(|_, start| start.strong_count() > 0);
        starts.insert(group.into(), Arc::downgrade(&start));
        start
    }

    /// Returns whether there was a start that the caller may see.
    pub fn interrupt_start(&self, group: &str, is_owner: bool) -> bool {
        match lock(&self.starts).get(group).and_then(Weak::upgrade) {
            Some(start) if is_owner || !start.is_owners_only => {
                start.interrupted.notify_one();
                true
            }
            _ => false,
        }
    }
}

impl Start {
    /// Drops `work` at an interrupt.
    pub async fn unless_interrupted<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.interrupted.notified() => {
                Err(ErrorKind::Interrupted.error("the group was stopped or deleted while it was starting"))
            }
            outcome = work => outcome,
        }
    }
}
