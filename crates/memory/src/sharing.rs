//! Decides which saved pages copies may share, as part of the memory file. No I/O.
//!
//! A mapped file differs from anonymous memory in two calls. After `mremap` has grown it, or `madvise` has emptied it,
//! it shows the file's content and not zeros. So only memory whose owner never counts on those zeros is shared:
//! the heap, the blocks that glibc's `malloc` has mapped, and the pools of Python's small objects.

use std::ops::Range;

use crate::format::PAGE;
use crate::layout::add_page;

#[derive(Default)]
pub struct Sharing {
    /// The mappings that the program has asked for as anonymous, in order.
    asked: Vec<Range<u64>>,
    /// The end of the last block or pool.
    shared_until: u64,
    unshared: Vec<Range<u64>>,
}

impl Sharing {
    pub fn add_anonymous_mapping(&mut self, addresses: Range<u64>) {
        self.asked.push(addresses);
    }

    /// Takes each saved page, in the order of their addresses.
    pub fn look_at(&mut self, address: u64, page: &[u8]) {
        if let Some(len) = malloc_block(page) {
            // `mremap` refuses memory that is not all one mapping, and `realloc` then copies it.
            add_page(&mut self.unshared, address, 1);
            if address >= self.shared_until {
                self.shared_until = address.saturating_add(len);
            }
        } else if address >= self.shared_until {
            match python_pool(address, page) {
                Some(len) => self.shared_until = address + len,
                None if self.was_anonymous(address) => add_page(&mut self.unshared, address, 1),
                None => {}
            }
        }
    }

    fn was_anonymous(&self, address: u64) -> bool {
        let next = self.asked.partition_point(|mapping| mapping.end <= address);
        self.asked.get(next).is_some_and(|mapping| mapping.contains(&address))
    }

    /// The addresses that each copy has to read into memory of its own, in order.
    pub fn into_unshared(self) -> Vec<Range<u64>> {
        self.unshared
    }
}

/// The length of the block that begins with this page, if `malloc` has mapped it for a single allocation.
fn malloc_block(page: &[u8]) -> Option<u64> {
    const IS_MAPPED: u64 = 2;
    let [padding, size, ..] = page.as_chunks().0 else { return None };
    let size = u64::from_ne_bytes(*size);
    if *padding == [0; 8] && size > PAGE && size % PAGE == IS_MAPPED { Some(size - IS_MAPPED) } else { None }
}

/// The length of the pool that begins with this page. Its header has the size class, the next free offset, and the
/// offset of the last object. Pools have 16 KiB, or 4 KiB before Python 3.10, and lie at a multiple of that.
fn python_pool(address: u64, page: &[u8]) -> Option<u64> {
    let [class, next, last, ..] = page.get(36..)?.as_chunks().0 else { return None };
    let [class, next, last] = [class, next, last].map(|word| u64::from(u32::from_ne_bytes(*word)));
    let len = last + (class + 1) * 16;
    let is_pool = class < 32 && [PAGE, 4 * PAGE].contains(&len) && next <= len && address.is_multiple_of(len);
    if is_pool { Some(len) } else { None }
}
