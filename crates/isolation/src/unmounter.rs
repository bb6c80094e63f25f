//! Unmounts the file systems of sandboxes that have ended, in the background.
//!
//! When an overlay that honours `fsync` is unmounted, the kernel syncs the whole file system beneath it,
//! with all that other sandboxes have written. The last process of a mount namespace would wait for that as
//! it exits. So the namespace is held open while the sandbox ends, and closed here afterwards.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use crate::agent_process::AgentProcess;

/// Syncs that run together share their writes, so a batch is worked by this many threads.
const THREADS: usize = 32;

/// The least time between two batches. Each slows all work on the disk a little.
const BATCH_EVERY: Duration = Duration::from_millis(500);

/// Keeps a sandbox's file systems mounted. Dropping it unmounts them, and may wait for the disk.
pub struct HeldMounts {
    _namespace: File,
}

impl HeldMounts {
    /// For a sandbox that is about to be [cleaned](crate::clean). `None` if none runs in `folder`.
    pub fn in_folder(folder: &Path) -> Option<Self> {
        Self::of(AgentProcess::find(folder).ok()?.pid)
    }

    /// `None` if the sandbox has gone.
    pub(crate) fn of(agent: Pid) -> Option<Self> {
        let namespace = File::open(format!("/proc/{}/ns/mnt", agent.as_raw_pid())).ok()?;
        Some(Self { _namespace: namespace })
    }
}

enum Job {
    Unmount(HeldMounts),
    /// Is dropped once all earlier jobs are done.
    Finish(mpsc::Sender<()>),
}

pub struct Unmounter {
    jobs: SyncSender<Job>,
}

impl Unmounter {
    /// At most `backlog` sandboxes wait for their turn, each with one descriptor.
    pub fn start(backlog: usize) -> io::Result<Self> {
        let (jobs, inbox) = mpsc::sync_channel(backlog);
        thread::Builder::new().name("arenite-unmount".into()).spawn(move || work(&inbox, backlog))?;
        Ok(Self { jobs })
    }

    /// Blocks only while the backlog is full.
    pub fn add(&self, mounts: HeldMounts) {
        let _ = self.jobs.send(Job::Unmount(mounts));
    }

    /// Blocks until all that was added is unmounted.
    pub fn finish(&self) {
        let (done, wait) = mpsc::channel();
        let _ = self.jobs.send(Job::Finish(done));
        let _ = wait.recv();
    }
}

fn work(inbox: &Receiver<Job>, largest_batch: usize) {
    let mut next_batch = Instant::now();
    while let Ok(mut job) = inbox.recv() {
        let mut batch = Vec::new();
        let _waiting = loop {
            match job {
                Job::Unmount(mounts) => batch.push(mounts),
                Job::Finish(waiting) => break Some(waiting),
            }
            if batch.len() >= largest_batch {
                break None;
            }
            job = match inbox.recv_timeout(next_batch.saturating_duration_since(Instant::now())) {
                Ok(job) => job,
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => break None,
            };
        };
        unmount(batch);
        next_batch = Instant::now() + BATCH_EVERY;
    }
}

fn unmount(batch: Vec<HeldMounts>) {
    let threads = batch.len().min(THREADS);
    let batch = Mutex::new(batch);
    let next = || batch.lock().unwrap_or_else(PoisonError::into_inner).pop();
    let drain = || {
        while let Some(mounts) = next() {
            drop(mounts);
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // With fewer threads it only takes longer.
            let _ = thread::Builder::new().spawn_scoped(scope, drain);
        }
        drain();
    });
}
