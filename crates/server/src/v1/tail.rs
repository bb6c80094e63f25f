//! Finds where the end of a command's output begins, for a client that shows only that.

use std::collections::VecDeque;

use arenite_common::Result;
use arenite_sandbox::{Event, Instance, Update};

/// Far more than an agent's log holds. A search must end, whatever the sandbox sends.
const MOST_EVENTS: usize = 1 << 19;

/// The number of the latest event, from `after` on, that at least `wanted` bytes of output follow.
pub async fn event_before_tail(instance: &Instance, command: &str, after: u64, wanted: u64) -> Result<u64> {
    let mut so_far = instance.attach(command, after, false).await?;
    let mut tail = VecDeque::new();
    let (mut before_tail, mut tail_bytes) = (after, 0);
    for _ in 0..MOST_EVENTS {
        let Some(update) = so_far.next().await? else { break };
        let Update::Event { number, event: Event::Output { bytes, .. } } = update else { continue };
        tail.push_back((number, bytes.len() as u64));
        tail_bytes += bytes.len() as u64;
        while let Some(&(oldest, len)) = tail.front()
            && tail_bytes - len >= wanted
        {
            tail.pop_front();
            tail_bytes -= len;
            before_tail = oldest;
        }
    }
    Ok(before_tail)
}
