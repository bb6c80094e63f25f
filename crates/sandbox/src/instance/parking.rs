//! Waits for descriptors without counting them against this process's limit. They are parked in threads that have
//! descriptor tables of their own, and another thread is started when those are full.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use arenite_common::lock;
use arenite_sys::descriptors::{parking, watch_both_ways};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::descriptors::descriptor_limit;

pub type Pair = [OwnedFd; 2];

/// The limit is the process's, so the list is too.
static LOTS: Mutex<Vec<Arc<Lot>>> = Mutex::new(Vec::new());

/// One thread.
struct Lot {
    socket: AsyncFd<OwnedFd>,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Option<Pair>>>>,
    runtime: Handle,
}

/// A place in a lot. Dropping it closes what is parked there.
struct Ticket {
    lot: Arc<Lot>,
    number: u64,
}

/// Gives the pair back when one of the two is readable, or at once if it cannot be parked. `None` if it was lost on
/// the way, as when this process has no descriptor left. Cancelling this closes the pair.
pub async fn park_until_readable(pair: Pair) -> Option<Pair> {
    let (sender, returned) = oneshot::channel();
    let Ok(ticket) = Ticket::new(sender) else { return Some(pair) };
    if ticket.lot.send(ticket.number, &pair).await.is_err() {
        return Some(pair);
    }
    drop(pair);
    returned.await.ok()?
}

impl Ticket {
    fn new(sender: oneshot::Sender<Option<Pair>>) -> io::Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let pairs_in_a_lot = descriptor_limit().saturating_sub(parking::OWN_DESCRIPTORS) / 2;
        let mut lots = lock(&LOTS);
        let lot = match lots.iter().find(|lot| lock(&lot.waiting).len() < pairs_in_a_lot) {
            Some(lot) => lot.clone(),
            None => {
                let lot = Lot::start()?;
                lots.push(lot.clone());
                lot
            }
        };
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        lock(&lot.waiting).insert(number, sender);
        Ok(Self { lot, number })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let is_parked = lock(&self.lot.waiting).remove(&self.number).is_some();
        if is_parked && parking::send(self.lot.socket.as_fd(), self.number, &[]).is_err() {
            let (lot, number) = (self.lot.clone(), self.number);
            self.lot.runtime.spawn(async move { lot.send(number, &[]).await });
        }
    }
}

impl Lot {
    fn start() -> io::Result<Arc<Self>> {
        let socket = watch_both_ways(parking::start()?)?;
        let lot = Arc::new(Self { socket, waiting: Mutex::default(), runtime: Handle::current() });
        tokio::spawn(lot.clone().hand_back());
        Ok(lot)
    }

    async fn send(&self, ticket: u64, descriptors: &[OwnedFd]) -> io::Result<()> {
        let send = |socket: &OwnedFd| parking::send(socket.as_fd(), ticket, descriptors);
        self.socket.async_io(Interest::WRITABLE, send).await
    }

    async fn hand_back(self: Arc<Self>) {
        let receive = |socket: &OwnedFd| parking::receive(socket.as_fd());
        while let Ok((ticket, descriptors)) = self.socket.async_io(Interest::READABLE, receive).await {
            if let Some(waiter) = lock(&self.waiting).remove(&ticket) {
                let _ = waiter.send(descriptors.and_then(|descriptors| descriptors.try_into().ok()));
            }
        }
        // The thread has gone, with all that it held.
        lock(&LOTS).retain(|lot| !Arc::ptr_eq(lot, &self));
        lock(&self.waiting).clear();
    }
}
