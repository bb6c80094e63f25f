//! Watchers of folders in sandboxes. One can be kept here under an id, for a client that polls.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use arenite_common::{Error, ErrorKind, Result, lock, random_hex};
use arenite_sandbox::{Change, Files};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::sandbox::Sandbox;

/// Of one sandbox. Each is a process in there.
const MOST_WATCHERS: usize = 64;

pub struct Watcher {
    files: Files,
    folder: PathBuf,
    _permit: OwnedSemaphorePermit,
}

impl Watcher {
    /// `files` is watching `folder`, and the permit is from [`Watchers::reserve`].
    pub fn new(files: Files, folder: PathBuf, permit: OwnedSemaphorePermit) -> Self {
        Self { files, folder, _permit: permit }
    }

    /// Waits for some changes. Returns them with the folder that their names start from.
    pub async fn next_changes(&mut self) -> Result<(PathBuf, Vec<Change>)> {
        self.changes(true).await
    }

    async fn changes(&mut self, wait: bool) -> Result<(PathBuf, Vec<Change>)> {
        Ok((self.folder.clone(), self.files.changes(wait).await?))
    }
}

struct SandboxWatchers {
    sandbox: Sandbox,
    /// The start of the sandbox that they belong to.
    started: Option<SystemTime>,
    /// By their ids.
    kept: HashMap<String, Arc<tokio::sync::Mutex<Watcher>>>,
    /// Each watcher takes one, whether it is kept here or not.
    permits: Arc<Semaphore>,
}

impl SandboxWatchers {
    fn is_current(&self) -> bool {
        self.sandbox.instance().is_some() && self.sandbox.record().started == self.started
    }
}

/// By the sandbox's id.
#[derive(Default)]
pub struct Watchers(Mutex<HashMap<String, SandboxWatchers>>);

fn not_found(id: &str) -> Error {
    ErrorKind::NotFound
        .error(format!("there is no watcher {id:?}; watchers end when the sandbox or the server restarts"))
}

impl Watchers {
    /// Counts one more watcher against the sandbox's limit, until the permit is dropped.
    pub fn reserve(&self, sandbox: &Sandbox) -> Result<OwnedSemaphorePermit> {
        let record = sandbox.record();
        let mut all = lock(&self.0);
        all.retain(|_, watchers| watchers.is_current());
        let watchers = all.entry(record.id).or_insert_with(|| SandboxWatchers {
            sandbox: sandbox.clone(),
            started: record.started,
            kept: HashMap::new(),
            permits: Semaphore::new(MOST_WATCHERS).into(),
        });
        let permit = watchers.permits.clone().try_acquire_owned();
        permit.map_err(|_| {
            ErrorKind::Exhausted.error(format!("the sandbox has {MOST_WATCHERS} watchers; stop one"))
        })
    }

    /// Returns its id.
    pub fn keep(&self, sandbox: &Sandbox, watcher: Watcher) -> Result<String> {
        let id = random_hex::<8>();
        let mut all = lock(&self.0);
        let watchers = all.get_mut(&sandbox.record().id).ok_or_else(|| not_found(&id))?;
        watchers.kept.insert(id.clone(), Arc::new(watcher.into()));
        Ok(id)
    }

    /// As [`Watcher::next_changes`], but does not wait.
    pub async fn poll(&self, sandbox: &Sandbox, id: &str) -> Result<(PathBuf, Vec<Change>)> {
        let watcher =
            lock(&self.0).get(&sandbox.record().id).and_then(|watchers| watchers.kept.get(id).cloned());
        let watcher = watcher.ok_or_else(|| not_found(id))?;
        // A caller that is dropped must not leave half an answer for the next.
        let changes = tokio::spawn(async move { watcher.lock().await.changes(false).await });
        changes.await.map_err(|_| not_found(id))?
    }

    pub fn remove(&self, sandbox: &Sandbox, id: &str) -> Result<()> {
        let removed =
            lock(&self.0).get_mut(&sandbox.record().id).and_then(|watchers| watchers.kept.remove(id));
        if removed.is_none() {
            return Err(not_found(id));
        }
        Ok(())
    }
}
