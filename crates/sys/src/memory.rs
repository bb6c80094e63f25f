//! Memory that is mapped, cached or kept in a special way.

use std::io;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

/// Zeroed bytes that cost nothing until written. A forked child sees zeros, so it neither pays for
/// copying the page tables nor keeps old pages alive.
pub struct UnforkedBytes(NonNull<[u8]>);

impl UnforkedBytes {
    pub fn new(len: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, at an address of the kernel's choice, disturbs nothing.
        let start =
            unsafe { mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE | MapFlags::NORESERVE)? };
        for advice in [Advice::LinuxWipeOnFork, Advice::LinuxNoHugepage] {
            // SAFETY: the range is our own, and zeros are valid bytes. Both hints are optional.
            let _ = unsafe { madvise(start, len, advice) };
        }
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self(NonNull::slice_from_raw_parts(start, len)))
    }
}

impl Deref for UnforkedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping is initialised and lives as long as `self`.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for UnforkedBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and `self` is the only way to the mapping.
        unsafe { self.0.as_mut() }
    }
}

impl Drop for UnforkedBytes {
    fn drop(&mut self) {
        // SAFETY: no borrow of the mapping outlives `self`.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}

/// Reads a whole file into the page cache, at the caller's cgroup's expense. Costs little if it is there.
pub fn preload(file: &std::fs::File) -> io::Result<()> {
    let len = file.metadata()?.len() as usize;
    // SAFETY: the mapping is new, is never looked at, and is removed at once.
    unsafe {
        let flags = MapFlags::SHARED | MapFlags::POPULATE;
        let start = rustix::mm::mmap(std::ptr::null_mut(), len, ProtFlags::READ, flags, file, 0)?;
        Ok(rustix::mm::munmap(start, len)?)
    }
}

/// For a process that moves bytes in large chunks. Left alone, the allocator gives each one back to the kernel, and
/// faulting in the next takes longer than copying it.
pub fn reuse_freed_chunks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these change only the allocator's thresholds, under its own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}
