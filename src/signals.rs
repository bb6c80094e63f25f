//! The signals that ask this process to stop, as something to await.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use arenite_sys::signals::{SignalQueue, is_ignored};
use rustix::process::Signal;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{self, SignalKind};

pub fn stopping() -> Vec<Signal> {
    // Under `nohup` a hang-up stays ignored.
    let hang_up = Some(Signal::HUP).filter(|signal| !is_ignored(*signal));
    [Signal::INT, Signal::TERM, Signal::QUIT].into_iter().chain(hang_up).collect()
}

pub struct Interrupts {
    queue: SignalQueue,
    ready: Option<AsyncFd<OwnedFd>>,
}

impl Interrupts {
    /// From now on the signals wait here. Threads that are already running must have blocked them.
    pub fn divert() -> io::Result<Self> {
        Ok(Self { queue: SignalQueue::divert(&stopping())?, ready: None })
    }

    /// Does `work`, unless a signal comes first.
    pub async fn or<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Signal> {
        tokio::select! {
            biased;
            signal = self.next() => Err(signal),
            done = work => Ok(done),
        }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Signal {
        loop {
            if let Some(signal) = self.queue.take() {
                return signal;
            }
            if self.ready.is_none() {
                self.ready = arenite_sys::descriptors::watch(self.queue.as_fd()).ok();
            }
            match async { self.ready.as_ref()?.readable().await.ok() }.await {
                Some(mut ready) => ready.clear_ready(),
                None => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
            }
        }
    }
}

/// The exit code that tells of death by `signal`.
pub fn exit_code(signal: Signal) -> u8 {
    128 + signal.as_raw() as u8
}

/// Handlers, and not a blocked mask, which the host command would inherit.
pub struct Stops(Vec<(Signal, unix::Signal)>);

impl Stops {
    pub fn listen() -> io::Result<Self> {
        let listen = |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        stopping().into_iter().map(listen).collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        let waits =
            self.0.iter_mut().map(|(signal, stream)| Box::pin(async { (stream.recv().await, *signal).1 }));
        futures_util::future::select_all(waits).await.0
    }
}
