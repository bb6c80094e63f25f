//! Lets a server do a small write on the async thread that asks for it. Moving to another thread and back takes
//! several times as long as such a write.
//!
//! Any write can stall. So only one at a time is done in place, a watchdog keeps the runtime's other threads
//! working if it does stall, and after a slow one, none is done in place for a while.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use crate::sync::lock;

const STALL: Duration = Duration::from_millis(10);
const PAUSE_AFTER_STALL: Duration = Duration::from_secs(1);

/// Counts beginnings and ends, so it is odd while a write is under way.
static STEPS: AtomicU64 = AtomicU64::new(0);
static LAST_STALL: Mutex<Option<Instant>> = Mutex::new(None);

/// Permission to block this thread, until it is dropped. Do not hold it across an `await`.
pub struct BriefBlock {
    began: Instant,
}

impl BriefBlock {
    /// `None` if the work has to go to another thread.
    pub fn begin() -> Option<Self> {
        static WATCHDOG: OnceLock<Option<Thread>> = OnceLock::new();
        let runtime = Handle::try_current().ok()?;
        if runtime.metrics().num_workers() < 2 {
            return None;
        }
        if lock(&LAST_STALL).is_some_and(|at| at.elapsed() < PAUSE_AFTER_STALL) {
            return None;
        }
        let start_watchdog = || {
            let started = thread::Builder::new().spawn(move || watch(&runtime));
            Some(started.ok()?.thread().clone())
        };
        let watchdog = WATCHDOG.get_or_init(start_watchdog).as_ref()?;
        if is_under_way(STEPS.fetch_or(1, Ordering::SeqCst)) {
            return None;
        }
        watchdog.unpark();
        Some(Self { began: Instant::now() })
    }
}

impl Drop for BriefBlock {
    fn drop(&mut self) {
        if self.began.elapsed() > 2 * STALL {
            *lock(&LAST_STALL) = Some(Instant::now());
        }
        STEPS.fetch_add(1, Ordering::SeqCst);
    }
}

fn is_under_way(steps: u64) -> bool {
    steps % 2 == 1
}

/// The blocked thread may be the one that waits for the network, while the others sleep. A new task wakes one of
/// those, which then takes that over.
fn watch(runtime: &Handle) {
    loop {
        let before = STEPS.load(Ordering::SeqCst);
        thread::sleep(STALL);
        if STEPS.load(Ordering::SeqCst) != before {
            continue;
        }
        if is_under_way(before) {
            runtime.spawn(async {});
        } else {
            thread::park();
        }
    }
}

/// As [`crate::on_disk`], for work that usually takes well under a millisecond.
pub fn briefly<T>(work: impl FnOnce() -> T) -> T {
    match BriefBlock::begin() {
        Some(_block) => work(),
        None if crate::blocking::is_multi_threaded() => tokio::task::block_in_place(work),
        None => work(),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn timers_and_other_work_go_on_while_a_brief_block_stalls() {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let (release, released) = mpsc::channel();
        let (report, stall_began) = tokio::sync::oneshot::channel();
        let stalled = runtime.spawn(async move {
            // The thread that wakes from this is the one that was waiting for timers.
            tokio::time::sleep(STALL).await;
            let _block = BriefBlock::begin().unwrap();
            report.send(()).unwrap();
            released.recv_timeout(Duration::from_secs(60))
        });
        runtime.block_on(async {
            stall_began.await.unwrap();
            tokio::time::sleep(STALL).await;
            assert!(BriefBlock::begin().is_none());
            release.send(()).unwrap();
            assert_eq!(stalled.await.unwrap(), Ok(()));
        });
    }
}
