//! How a backup has a sandbox's owner hold it still.

use arenite_catalog::Record;
use arenite_common::{ErrorKind, Result};
use arenite_image::memory::Memory;
use arenite_image::store::Staging;
use tokio::sync::oneshot;

pub trait Sandboxes: Send + Sync + 'static {
    /// Whether anything could want to use a sandbox meanwhile. If not, its files are read where they lie.
    const ARE_LIVE: bool;

    /// Those that mount the volume with that id, and may write to it.
    fn writers_of(&self, volume: &str) -> Vec<Record>;

    /// Freezes it if it runs, and keeps it from changing otherwise. `None` if it has been deleted.
    fn hold(&self, listed: &Record, with_memory: bool) -> impl Future<Output = Result<Option<Held>>> + Send;
}

/// Of a running sandbox, as of the moment at which it was held.
pub struct SavedMemory {
    pub memory: Memory,
    /// Keeps its layer from the collector.
    pub hold: Option<Staging>,
}

type Outcome = Result<Option<SavedMemory>>;

/// The sandbox goes on once this is released or dropped.
pub struct Held {
    pub record: Record,
    owner: Option<(oneshot::Sender<()>, oneshot::Receiver<Outcome>)>,
}

/// The owner's end of a [`Held`].
pub struct Holder {
    release: oneshot::Receiver<()>,
    outcome: oneshot::Sender<Outcome>,
}

impl Held {
    pub fn new(record: Record) -> (Self, Holder) {
        let ((releaser, release), (outcome, awaited)) = (oneshot::channel(), oneshot::channel());
        (Self { record, owner: Some((releaser, awaited)) }, Holder { release, outcome })
    }

    pub(super) fn without_owner(record: Record) -> Self {
        Self { record, owner: None }
    }

    /// Fails if the sandbox has not been still all along.
    pub(super) async fn release(self) -> Outcome {
        let Some((releaser, outcome)) = self.owner else { return Ok(None) };
        drop(releaser);
        outcome.await.map_err(|_| ErrorKind::Interrupted.error("it was let go too early"))?
    }
}

impl Holder {
    /// Safe to cancel.
    pub async fn released(&mut self) {
        let _ = (&mut self.release).await;
    }

    pub fn answer(self, outcome: Outcome) {
        let _ = self.outcome.send(outcome);
    }
}
