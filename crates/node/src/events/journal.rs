//! Takes every event of the node: logs it at once, and stores it in the catalog with the next batch.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arenite_catalog::{Catalog, DEFAULT_WORKSPACE, Event, EventBatch, NewEvent, Retention};
use arenite_common::lock;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

/// The events of this long share a transaction. A crash can lose them.
const BATCH_DELAY: Duration = Duration::from_millis(50);
const RETRY_DELAY: Duration = Duration::from_secs(2);
const EXPIRE_EVERY: Duration = Duration::from_secs(3600);

/// What a workspace may have waiting while the catalog is slow or cannot be written.
const MOST_EVENTS: usize = 20_000;
const MOST_TRANSCRIPT_BYTES: usize = 16 << 20;

/// Counts what happens, for a server's metrics.
pub trait Meters: Send + Sync {
    fn changed(&self, event: &'static str);
    /// `kind` is `command` or `cell`.
    fn executed(&self, kind: &'static str);
    fn launched(&self, took: Duration);
}

/// What one workspace has yet to store.
#[derive(Default)]
struct Queue {
    batch: EventBatch,
    transcript_bytes: usize,
    lost_events: u64,
}

impl Queue {
    fn push(&mut self, mut new: NewEvent, transcript_bytes: usize) {
        if self.batch.events.len() >= MOST_EVENTS {
            self.lost_events += 1;
            return;
        }
        if self.transcript_bytes + transcript_bytes > MOST_TRANSCRIPT_BYTES {
            new.drop_transcript();
        } else {
            self.transcript_bytes += transcript_bytes;
        }
        self.batch.events.push(new);
    }

    /// Takes in what has come while this could not be stored.
    fn append(&mut self, later: Self) {
        for mut new in later.batch.events {
            new.drop_transcript();
            self.push(new, 0);
        }
        self.batch.cell_places.extend(later.batch.cell_places);
        self.batch.command_counts.extend(later.batch.command_counts);
        self.lost_events += later.lost_events;
    }
}

pub struct Journal {
    catalog: Catalog,
    pub retention: Retention,
    pub meters: Option<Arc<dyn Meters>>,
    /// By workspace, as is `followers`.
    queues: Mutex<HashMap<String, Queue>>,
    followers: Mutex<HashMap<String, watch::Sender<()>>>,
    has_work: Notify,
    /// Held while a batch is stored, so that batches keep their order.
    storing: tokio::sync::Mutex<()>,
    is_failing: AtomicBool,
    is_closed: AtomicBool,
}

impl Journal {
    pub fn start(catalog: Catalog, retention: Retention, meters: Option<Arc<dyn Meters>>) -> Arc<Self> {
        let journal = Arc::new(Self {
            catalog,
            retention,
            meters,
            queues: Mutex::default(),
            followers: Mutex::default(),
            has_work: Notify::new(),
            storing: Default::default(),
            is_failing: false.into(),
            is_closed: false.into(),
        });
        tokio::spawn(journal.clone().keep_storing());
        tokio::spawn(journal.clone().keep_expiring());
        journal
    }

    pub fn record(&self, new: NewEvent, transcript_bytes: usize) {
        log(&new.event);
        let workspace = new.event.workspace.clone();
        self.with_queue(&workspace, |queue| queue.push(new, transcript_bytes));
    }

    /// For an event that is about no sandbox. Only the owner's token sees it, whichever workspace it names.
    pub async fn record_for_owner(self: &Arc<Self>, event: Event) {
        log(&event);
        let new = NewEvent { event, is_owners_only: true, transcript: None };
        self.with_queue(DEFAULT_WORKSPACE, |queue| queue.push(new, 0));
        self.store(DEFAULT_WORKSPACE).await;
    }

    /// For what else a batch has than events.
    pub fn change_batch(&self, workspace: &str, change: impl FnOnce(&mut EventBatch)) {
        self.with_queue(workspace, |queue| change(&mut queue.batch));
    }

    fn with_queue(&self, workspace: &str, change: impl FnOnce(&mut Queue)) {
        change(lock(&self.queues).entry(workspace.into()).or_default());
        self.has_work.notify_one();
    }

    /// Stores what a workspace has recorded so far. If that fails, it is tried again later.
    pub async fn store(self: &Arc<Self>, workspace: &str) {
        let (journal, workspace) = (self.clone(), workspace.to_owned());
        // A caller that is dropped must not take a batch along.
        let _ = tokio::spawn(async move { journal.store_queue(&workspace).await }).await;
    }

    pub async fn store_all(self: &Arc<Self>) {
        let workspaces: Vec<_> = lock(&self.queues).keys().cloned().collect();
        for workspace in workspaces {
            self.store(&workspace).await;
        }
    }

    async fn store_queue(&self, workspace: &str) {
        let _turn = self.storing.lock().await;
        if self.is_closed() {
            return;
        }
        let Some(mut queue) = lock(&self.queues).remove(workspace) else { return };
        let batch = Arc::new(std::mem::take(&mut queue.batch));
        if let Err(error) = self.catalog.add_events(workspace, batch.clone(), self.retention).await {
            if !self.is_failing.swap(true, Ordering::Relaxed) {
                tracing::warn!(%error, "cannot store events; they wait in memory");
            }
            queue.batch = Arc::unwrap_or_clone(batch);
            self.with_queue(workspace, |waiting| {
                let later = std::mem::replace(waiting, queue);
                waiting.append(later);
            });
            return;
        }
        self.is_failing.store(false, Ordering::Relaxed);
        if let Some(followers) = lock(&self.followers).get(workspace) {
            followers.send_replace(());
        }
        if queue.lost_events > 0 {
            let detail = Some(format!("{} events could not be stored; the log has them", queue.lost_events));
            let event = Event { workspace: workspace.into(), detail, ..Event::new("dropped") };
            self.record(NewEvent { event, is_owners_only: false, transcript: None }, 0);
        }
    }

    async fn keep_storing(self: Arc<Self>) {
        while !self.is_closed() {
            self.has_work.notified().await;
            sleep(if self.is_failing.load(Ordering::Relaxed) { RETRY_DELAY } else { BATCH_DELAY }).await;
            self.store_all().await;
        }
    }

    /// Readers pass over what has expired, so this only frees the space.
    async fn keep_expiring(self: Arc<Self>) {
        loop {
            sleep(self.retention.age.clamp(RETRY_DELAY, EXPIRE_EVERY)).await;
            let _turn = self.storing.lock().await;
            if self.is_closed() {
                return;
            }
            for workspace in self.catalog.workspace_names().await.unwrap_or_default() {
                if let Err(error) = self.catalog.remove_expired_events(&workspace, self.retention).await {
                    tracing::warn!(workspace, %error, "cannot remove expired events");
                }
            }
        }
    }

    /// Changes when the workspace has stored more, and when the journal is closed.
    pub fn follow(&self, workspace: &str) -> watch::Receiver<()> {
        lock(&self.followers).entry(workspace.into()).or_default().subscribe()
    }

    pub fn has_followers(&self, workspace: &str) -> bool {
        lock(&self.followers).get(workspace).is_some_and(|followers| !followers.is_closed())
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }

    /// Stores all events so far, and none after that. The next server finds out how running commands end.
    pub async fn close(self: &Arc<Self>) {
        self.store_all().await;
        let _turn = self.storing.lock().await;
        self.is_closed.store(true, Ordering::SeqCst);
        for followers in lock(&self.followers).values() {
            followers.send_replace(());
        }
    }
}

fn log(event: &Event) {
    let (execution, end) = (event.execution.as_ref(), event.end.as_ref());
    tracing::info!(
        event = &*event.name,
        sandbox = event.sandbox.as_deref(),
        id = event.sandbox_id.as_deref(),
        workspace = event.workspace.as_str(),
        token = event.token.as_deref(),
        text = execution.map(|execution| execution.text.as_str()),
        execution_id = execution.map(|execution| execution.id.as_str()),
        status = end.map(|end| end.status.name()),
        exit_code = end.and_then(|end| end.exit_code),
        signal = end.and_then(|end| end.signal),
        duration_ms = end.and_then(|end| end.duration_ms),
        cause = event.cause.map(|cause| cause.name()),
        by = event.by.as_deref(),
        detail = event.detail.as_deref(),
        "audit"
    );
}
