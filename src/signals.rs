//! The signals that ask this process to stop, as something to await.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use arenite_sys::signals::{SignalQueue, is_ignored};
use rustix::process::Signal;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{self, SignalKind};

pub fn stop_signals() -> Vec<Signal> {
    let mut signals = vec![Signal::INT, Signal::TERM, Signal::QUIT];
    // Under `nohup` a hang-up stays ignored.
    if !is_ignored(Signal::HUP) {
        signals.push(Signal::HUP);
    }
    signals
}

pub struct Interrupts {
    queue: SignalQueue,
    ready: Option<AsyncFd<OwnedFd>>,
}

impl Interrupts {
    /// From now on the signals wait here. Threads that are already running must have blocked them.
    pub fn divert() -> io::Result<Self> {
        Ok(Self { queue: SignalQueue::divert(&stop_signals())?, ready: None })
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
            if let Some(ready) = &self.ready
                && let Ok(mut guard) = ready.readable().await
            {
                guard.clear_ready();
            } else {
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
        }
    }
}

/// The exit code that tells of death by `signal`.
pub fn exit_code(signal: Signal) -> u8 {
    128 + signal.as_raw() as u8
}

/// For a server. It installs handlers, since its host command would inherit a mask of blocked signals.
pub struct ShutdownSignals(Vec<(Signal, unix::Signal)>);

impl ShutdownSignals {
    pub fn listen() -> io::Result<Self> {
        let mut handlers = Vec::new();
        for signal in stop_signals() {
            handlers.push((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        }
        Ok(Self(handlers))
    }

    pub async fn next(&mut self) -> Signal {
        let waits = self.0.iter_mut().map(|(signal, handler)| {
            Box::pin(async {
                handler.recv().await;
                *signal
            })
        });
        let (signal, ..) = futures_util::future::select_all(waits).await;
        signal
    }
}
