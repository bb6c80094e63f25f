//! A command's output as numbered events, in pages that all of a sandbox's logs share.

use std::collections::VecDeque;
use std::io;

use arenite_protocol::{CHUNK, Stream};
use arenite_sys::memory::UnforkedBytes;

const PAGE: usize = 4096;

/// Events start at multiples of this, so that many tiny ones cannot outgrow the budget in bookkeeping.
const ALIGNMENT: u64 = 64;

pub struct Pages {
    bytes: UnforkedBytes,
    freed: Vec<usize>,
    /// Pages from here on have never been touched.
    fresh: usize,
}

impl Pages {
    pub fn new(budget: usize) -> io::Result<Self> {
        Ok(Self { bytes: UnforkedBytes::new(budget)?, freed: Vec::new(), fresh: 0 })
    }

    /// Whether any log can take `len` more bytes.
    pub fn have_room_for(&self, len: usize) -> bool {
        self.freed.len() + self.bytes.len() / PAGE - self.fresh > len.div_ceil(PAGE)
    }

    fn take(&mut self) -> usize {
        self.freed.pop().unwrap_or_else(|| {
            self.fresh += 1;
            self.fresh - 1
        })
    }
}

struct Entry {
    start: u64,
    len: u32,
    stream: Stream,
}

/// Positions count bytes from the start of the log, including those that were dropped.
pub struct OutputLog {
    entries: VecDeque<Entry>,
    /// The number of the oldest event that is still held.
    first: u64,
    pages: VecDeque<usize>,
    /// The position of the oldest page.
    base: u64,
    end: u64,
    /// Whether the newest event may still grow, which holds until someone has read or skipped it.
    open: bool,
}

impl OutputLog {
    pub fn new(first: u64) -> Self {
        Self { entries: VecDeque::new(), first, pages: VecDeque::new(), base: 0, end: 0, open: false }
    }

    pub fn first(&self) -> u64 {
        self.first
    }

    /// The number that the next event will have.
    pub fn next(&self) -> u64 {
        self.first + self.entries.len() as u64
    }

    /// The room taken by the events from `number` on.
    pub fn size_from(&self, number: u64) -> u64 {
        self.entries.get(number.saturating_sub(self.first) as usize).map_or(0, |entry| self.end - entry.start)
    }

    /// Whether event `number` is the newest, and has plenty of room for more.
    pub fn is_growing(&self, number: u64) -> bool {
        self.open
            && number + 1 == self.next()
            && self.entries.back().is_some_and(|last| last.len as usize <= CHUNK / 4 * 3)
    }

    /// Adds output, for which `pages` must have room.
    pub fn append(&mut self, stream: Stream, mut bytes: &[u8], pages: &mut Pages) {
        let len = bytes.len() as u32;
        match self.entries.back_mut() {
            Some(last) if self.open && last.stream == stream && (last.len + len) as usize <= CHUNK => {
                last.len += len
            }
            _ => {
                self.end = self.end.next_multiple_of(ALIGNMENT);
                self.entries.push_back(Entry { start: self.end, len, stream });
            }
        }
        // Whoever waits for one of these should not wait longer.
        self.open = stream != Stream::Side;
        while !bytes.is_empty() {
            if self.end == self.base + (self.pages.len() * PAGE) as u64 {
                self.pages.push_back(pages.take());
            }
            let place = self.locate(self.end, bytes.len());
            let (now, later) = bytes.split_at(place.len());
            pages.bytes[place].copy_from_slice(now);
            self.end += now.len() as u64;
            bytes = later;
        }
    }

    /// A reader has passed event `number`, and would miss whatever was added to it.
    pub fn seal(&mut self, number: u64) {
        self.open &= number < self.next() - 1;
    }

    pub fn read(&mut self, number: u64, pages: &Pages) -> Option<(Stream, Vec<u8>)> {
        self.seal(number);
        let entry = self.entries.get(number.checked_sub(self.first)? as usize)?;
        let len = entry.len as usize;
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            bytes.extend_from_slice(
                &pages.bytes[self.locate(entry.start + bytes.len() as u64, len - bytes.len())],
            );
        }
        Some((entry.stream, bytes))
    }

    pub fn drop_oldest(&mut self, pages: &mut Pages) {
        if self.entries.pop_front().is_none() {
            return;
        }
        self.first += 1;
        if self.entries.is_empty() {
            self.end = self.end.next_multiple_of(PAGE as u64);
            self.entries.shrink_to_fit();
        }
        let needed_from = self.entries.front().map_or(self.end, |entry| entry.start);
        while self.base + PAGE as u64 <= needed_from {
            if let Some(page) = self.pages.pop_front() {
                pages.freed.push(page);
            }
            self.base += PAGE as u64;
        }
    }

    /// Where up to `len` bytes at `position` lie, without crossing into another page.
    fn locate(&self, position: u64, len: usize) -> std::ops::Range<usize> {
        let offset = (position - self.base) as usize;
        let start = self.pages[offset / PAGE] * PAGE + offset % PAGE;
        start..start + len.min(PAGE - offset % PAGE)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[derive(Clone, Debug)]
    enum Step {
        Append(Stream, usize),
        ReadNewest,
        Drop,
    }

    fn step() -> impl Strategy<Value = Step> {
        let stream = prop_oneof![Just(Stream::Stdout), Just(Stream::Stderr)];
        let len = prop_oneof![1..100usize, 4000..4200usize, 1..70_000usize];
        prop_oneof![3 => (stream, len).prop_map(|(s, n)| Step::Append(s, n)), 1 => Just(Step::ReadNewest), 2 => Just(Step::Drop)]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn logs_that_share_pages_keep_their_own_bytes(steps in prop::collection::vec((0..2usize, step()), 0..80)) {
            const BUDGET: usize = 64 * PAGE;
            let mut pages = Pages::new(BUDGET)?;
            let mut logs = [OutputLog::new(2), OutputLog::new(2)];
            let mut models = [Vec::<(Stream, Vec<u8>)>::new(), Vec::new()];
            let mut seen = [0, 0];
            for (round, (which, step)) in steps.into_iter().enumerate() {
                let (log, model) = (&mut logs[which], &mut models[which]);
                match step {
                    Step::Append(stream, len) if pages.have_room_for(len) => {
                        let bytes: Vec<u8> = (0..len).map(|i| (i / 7 + round) as u8).collect();
                        log.append(stream, &bytes, &mut pages);
                        let index = log.next() as usize - 3;
                        prop_assert!(index >= seen[which], "an event that was read has changed");
                        model.resize(index + 1, (stream, Vec::new()));
                        prop_assert_eq!(model[index].0, stream);
                        model[index].1.extend(bytes);
                    }
                    Step::Append(..) => {}
                    Step::ReadNewest => {
                        log.read(log.next() - 1, &pages);
                        seen[which] = model.len();
                    }
                    Step::Drop => log.drop_oldest(&mut pages),
                }
            }
            for (log, model) in logs.iter_mut().zip(&models) {
                prop_assert!(log.read(log.first() - 1, &pages).is_none());
                while log.first() < log.next() {
                    prop_assert!(log.read(log.first(), &pages).as_ref() == model.get(log.first() as usize - 2));
                    log.drop_oldest(&mut pages);
                }
            }
            prop_assert!(pages.have_room_for(BUDGET - PAGE), "pages leaked");
        }
    }
}
