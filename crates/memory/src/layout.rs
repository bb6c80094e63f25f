//! Decides how each part of a mapping comes back, and in what order the saved pages lie. No I/O.

use std::fs::File;
use std::ops::Range;
use std::rc::Rc;

use crate::format::{Content, PAGE, Region};
use crate::maps::Mapping;

/// Where some of the saved pages come from.
pub enum Source {
    Memory(Range<u64>),
    /// It is filled up to whole pages.
    File(Rc<File>, Range<u64>),
}

#[derive(Default)]
pub struct Layout {
    pub regions: Vec<Region>,
    pub sources: Vec<Source>,
    pub saved_bytes: u64,
}

impl Layout {
    /// Returns the offset that its pages will have.
    pub fn save(&mut self, source: Source) -> u64 {
        let (Source::Memory(range) | Source::File(_, range)) = &source;
        let offset = self.saved_bytes;
        self.saved_bytes += (range.end - range.start).next_multiple_of(PAGE);
        self.sources.push(source);
        offset
    }

    /// `file` is the index of the mapping's file, if it has one. `changed` are the addresses, in order, that are not
    /// as in that file, or all zeros.
    pub fn add(&mut self, mapping: &Mapping, file: Option<usize>, changed: &[Range<u64>]) {
        // A stack has to be one anonymous mapping, in order to grow.
        if mapping.has_flag("gd") {
            return self.add_saved(mapping, mapping.addresses.clone());
        }
        let mut done = mapping.addresses.start;
        for run in changed {
            self.add_unchanged(mapping, file, done..run.start);
            self.add_saved(mapping, run.clone());
            done = run.end;
        }
        self.add_unchanged(mapping, file, done..mapping.addresses.end);
    }

    fn add_unchanged(&mut self, mapping: &Mapping, file: Option<usize>, addresses: Range<u64>) {
        let content = match file {
            Some(index) => {
                Content::File { index, offset: mapping.offset + (addresses.start - mapping.addresses.start) }
            }
            None => Content::Zeros,
        };
        if !addresses.is_empty() {
            self.regions.push(region(mapping, addresses, content));
        }
    }

    fn add_saved(&mut self, mapping: &Mapping, addresses: Range<u64>) {
        let offset = self.save(Source::Memory(addresses.clone()));
        let content =
            if must_be_anonymous(mapping) { Content::Copied { offset } } else { Content::Mapped { offset } };
        self.regions.push(region(mapping, addresses, content));
    }
}

/// Allocators such as jemalloc reserve their memory with `MAP_NORESERVE`. They count on zeros in a page that they have
/// given back, where a mapped file would show its content again.
fn must_be_anonymous(mapping: &Mapping) -> bool {
    ["gd", "nr", "wf"].iter().any(|flag| mapping.has_flag(flag))
        || mapping.protection & libc::PROT_EXEC as u32 != 0
}

/// Adds a page to runs that lie before it. A gap of under `shortest_gap` pages becomes part of a run.
pub fn add_page(runs: &mut Vec<Range<u64>>, address: u64, shortest_gap: u64) {
    match runs.last_mut() {
        Some(run) if address - run.end < shortest_gap * PAGE => run.end = address + PAGE,
        _ => runs.push(address..address + PAGE),
    }
}

/// Makes the saved pages within `ranges`, which are in order, anonymous.
pub fn make_anonymous(regions: Vec<Region>, ranges: Vec<Range<u64>>) -> Vec<Region> {
    let mut ranges = ranges.into_iter().peekable();
    let mut split = Vec::with_capacity(regions.len());
    for whole in regions {
        let Content::Mapped { offset: first_offset } = whole.content else {
            split.push(whole);
            continue;
        };
        let (mut done, whole_end) = (whole.address, whole.address + whole.len);
        let mut add_up_to = |end: u64, is_anonymous: bool| {
            let (end, offset) = (end.min(whole_end), first_offset + (done - whole.address));
            let content = if is_anonymous { Content::Copied { offset } } else { Content::Mapped { offset } };
            if done < end {
                split.push(Region { address: done, len: end - done, content, ..whole });
                done = end;
            }
        };
        while let Some(range) = ranges.peek().filter(|range| range.start < whole_end) {
            add_up_to(range.start, false);
            add_up_to(range.end, true);
            if range.end > whole_end {
                break;
            }
            ranges.next();
        }
        add_up_to(whole_end, false);
    }
    split
}

fn region(mapping: &Mapping, addresses: Range<u64>, content: Content) -> Region {
    let mut flags = if mapping.is_shared { libc::MAP_SHARED as u32 } else { 0 };
    for (code, flag) in [("gd", libc::MAP_GROWSDOWN), ("nr", libc::MAP_NORESERVE)] {
        if mapping.has_flag(code) {
            flags |= flag as u32;
        }
    }
    Region {
        address: addresses.start,
        len: addresses.end - addresses.start,
        protection: mapping.protection,
        flags,
        wipes_on_fork: mapping.has_flag("wf"),
        content,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Page {
        Unchanged,
        Changed,
        BlockHeader,
    }

    fn pages() -> impl Strategy<Value = Vec<Page>> {
        let kind = prop::sample::select(vec![Page::Unchanged, Page::Changed, Page::BlockHeader]);
        let runs = prop::collection::vec((kind, 1..100usize), 1..8);
        runs.prop_map(|runs| runs.into_iter().flat_map(|(page, count)| vec![page; count]).collect())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_page_comes_back_once_and_in_a_safe_way(pages in pages(), is_reserved: bool) {
            let flags = if is_reserved { vec!["nr".into()] } else { Vec::new() };
            let mapping = Mapping { addresses: 0..pages.len() as u64 * PAGE, flags, ..Mapping::default() };
            let (mut changed, mut headers) = (Vec::new(), Vec::new());
            for (page, address) in pages.iter().zip((0..).step_by(PAGE as usize)) {
                if *page != Page::Unchanged {
                    add_page(&mut changed, address, 64);
                }
                if *page == Page::BlockHeader {
                    headers.push(address..address + PAGE);
                }
            }
            let mut layout = Layout::default();
            layout.add(&mapping, Some(0), &changed);
            let (mut next_address, mut next_offset) = (0, 0);
            for region in make_anonymous(layout.regions, headers) {
                prop_assert_eq!(region.address, next_address);
                next_address += region.len;
                let covered = &pages[(region.address / PAGE) as usize..(next_address / PAGE) as usize];
                match region.content {
                    Content::File { offset, .. } => {
                        prop_assert_eq!(offset, region.address);
                        prop_assert!(covered.iter().all(|page| *page == Page::Unchanged));
                    }
                    Content::Mapped { .. } => prop_assert!(!is_reserved && !covered.contains(&Page::BlockHeader)),
                    Content::Copied { .. } => {}
                    Content::Zeros => prop_assert!(false),
                }
                if let Content::Mapped { offset } | Content::Copied { offset } = region.content {
                    prop_assert_eq!(offset, next_offset);
                    next_offset += region.len;
                }
            }
            prop_assert_eq!((next_address, next_offset), (mapping.addresses.end, layout.saved_bytes));
        }
    }
}
