//! Decides which pages of a mapping are saved, and how each comes back. No I/O.

use std::ops::Range;

use crate::format::{Content, PAGE, Region};
use crate::maps::Mapping;

/// A shorter gap between changed pages is saved with them, since each region costs a system call at every restore.
const SHORTEST_GAP: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Page {
    /// It is as in its file, or all zeros.
    Unchanged,
    Changed,
    /// It begins a block that `malloc` has mapped for a single allocation.
    BlockHeader,
}

#[derive(Default)]
pub struct Layout {
    pub regions: Vec<Region>,
    /// The addresses to save, in the order of the file.
    pub saved: Vec<Range<u64>>,
    pub saved_bytes: u64,
}

impl Layout {
    /// `file` is the index of the mapping's file, if it has one.
    pub fn add(&mut self, mapping: &Mapping, file: Option<usize>, pages: &[Page]) {
        // A stack has to be one anonymous mapping, in order to grow.
        if mapping.has_flag("gd") {
            return self.add_saved(mapping, 0..pages.len(), true);
        }
        let mut done = 0;
        for run in changed_runs(pages) {
            self.add_unchanged(mapping, file, done..run.start);
            done = run.end;
            if must_be_anonymous(mapping) {
                self.add_saved(mapping, run, true);
                continue;
            }
            // `realloc` would grow a block with `mremap`, onward through our file. That call refuses a block that is
            // not all one mapping, and `realloc` then copies it.
            let mut start = run.start;
            for header in run.clone().filter(|page| pages[*page] == Page::BlockHeader) {
                self.add_saved(mapping, start..header, false);
                self.add_saved(mapping, header..header + 1, true);
                start = header + 1;
            }
            self.add_saved(mapping, start..run.end, false);
        }
        self.add_unchanged(mapping, file, done..pages.len());
    }

    fn add_unchanged(&mut self, mapping: &Mapping, file: Option<usize>, pages: Range<usize>) {
        let content = match file {
            Some(index) => Content::File { index, offset: mapping.offset + pages.start as u64 * PAGE },
            None => Content::Zeros,
        };
        if !pages.is_empty() {
            self.regions.push(region(mapping, pages, content));
        }
    }

    fn add_saved(&mut self, mapping: &Mapping, pages: Range<usize>, is_copied: bool) {
        if pages.is_empty() {
            return;
        }
        let offset = self.saved_bytes;
        let content = if is_copied { Content::Copied { offset } } else { Content::Mapped { offset } };
        let region = region(mapping, pages, content);
        self.saved.push(region.address..region.address + region.len);
        self.saved_bytes += region.len;
        self.regions.push(region);
    }
}

/// Allocators such as jemalloc reserve their memory with `MAP_NORESERVE`. They count on zeros in a page that they have
/// given back, where a mapped file would show its content again.
fn must_be_anonymous(mapping: &Mapping) -> bool {
    mapping.has_flag("nr") || mapping.has_flag("wf") || mapping.protection & libc::PROT_EXEC as u32 != 0
}

fn changed_runs(pages: &[Page]) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for (index, page) in pages.iter().enumerate() {
        if *page == Page::Unchanged {
            continue;
        }
        match runs.last_mut() {
            Some(run) if index - run.end < SHORTEST_GAP => run.end = index + 1,
            _ => runs.push(index..index + 1),
        }
    }
    runs
}

fn region(mapping: &Mapping, pages: Range<usize>, content: Content) -> Region {
    let mut flags = 0;
    for (code, flag) in [("gd", libc::MAP_GROWSDOWN), ("nr", libc::MAP_NORESERVE)] {
        if mapping.has_flag(code) {
            flags |= flag as u32;
        }
    }
    Region {
        address: mapping.addresses.start + pages.start as u64 * PAGE,
        len: pages.len() as u64 * PAGE,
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
            let mut layout = Layout::default();
            layout.add(&mapping, Some(0), &pages);
            let mut next = 0;
            for region in layout.regions {
                prop_assert_eq!(region.address, next);
                next += region.len;
                let covered = &pages[(region.address / PAGE) as usize..(next / PAGE) as usize];
                match region.content {
                    Content::File { offset, .. } => {
                        prop_assert_eq!(offset, region.address);
                        prop_assert!(covered.iter().all(|page| *page == Page::Unchanged));
                    }
                    Content::Mapped { .. } => prop_assert!(!is_reserved && !covered.contains(&Page::BlockHeader)),
                    Content::Copied { .. } => {}
                    Content::Zeros => prop_assert!(false),
                }
            }
            prop_assert_eq!(next, mapping.addresses.end);
        }
    }
}
