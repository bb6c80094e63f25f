//! Shares jobs that give rise to more jobs among the machine's cores.

use std::io;
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;

use arenite_common::lock;

/// So few jobs are done sooner than threads are started.
const FEW: usize = 32;

const MOST_THREADS: usize = 8;

struct Queue<T> {
    waiting: Vec<T>,
    running: usize,
    failure: Option<io::Error>,
}

/// Does `first`, and all the jobs that follow from it, the newest first. Stops at the first error.
pub fn run<T: Send>(first: T, work: impl Fn(T) -> io::Result<Vec<T>> + Sync) -> io::Result<()> {
    let mut waiting = vec![first];
    for _ in 0..FEW {
        let Some(job) = waiting.pop() else { return Ok(()) };
        waiting.extend(work(job)?);
    }
    let (queue, changed) = (Mutex::new(Queue { waiting, running: 0, failure: None }), Condvar::new());
    let drain = || {
        let mut state = lock(&queue);
        while state.failure.is_none() {
            let Some(job) = state.waiting.pop() else {
                if state.running == 0 {
                    break;
                }
                state = changed.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            state.running += 1;
            drop(state);
            let outcome = work(job);
            state = lock(&queue);
            state.running -= 1;
            match outcome {
                Ok(more) => state.waiting.extend(more),
                Err(error) => state.failure = Some(error),
            }
            changed.notify_all();
        }
    };
    thread::scope(|scope| {
        for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS) {
            // With fewer threads it only takes longer.
            let _ = thread::Builder::new().spawn_scoped(scope, drain);
        }
        drain();
    });
    let failure = lock(&queue).failure.take();
    match failure {
        Some(error) => Err(error),
        None => Ok(()),
    }
}
