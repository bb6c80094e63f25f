//! Keeps blocking work off the threads that serve requests.

use std::io;

use tokio::runtime::{Handle, RuntimeFlavor};

use crate::error::{Context, Error, Result};

pub(crate) fn is_multi_threaded() -> bool {
    Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread)
}

/// Runs `work` on a thread of its own, where it finishes even if the caller stops waiting.
///
/// A single-threaded runtime runs it in place: that is `arenite run`, which must have no other thread when it forks.
pub async fn off_runtime<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    if !is_multi_threaded() {
        return work();
    }
    tokio::task::spawn_blocking(work).await.step("finish")?
}

/// As [`off_runtime`], for work on files.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T> {
    off_runtime(|| work().map_err(|cause| Error::from_cause(&cause))).await
}

/// For work on files that borrows. The runtime's other tasks move to another thread meanwhile.
pub fn on_disk<T>(work: impl FnOnce() -> io::Result<T>) -> Result<T> {
    let outcome = if is_multi_threaded() { tokio::task::block_in_place(work) } else { work() };
    outcome.map_err(|cause| Error::from_cause(&cause))
}
