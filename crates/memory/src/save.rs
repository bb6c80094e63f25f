//! Describes the child of a fork, and writes its pages.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::child::Child;
use crate::format::{Details, Manifest, MappedFile, PAGE, Process, RESERVED, Thread};
use crate::layout::{Layout, Source, add_page, make_anonymous};
use crate::mapped_files::{MappedFiles, within_file};
use crate::maps::{self, Mapping};
use crate::sharing::Sharing;

const CHUNK_BYTES: u64 = 256 << 10;

/// A shorter gap between changed pages is saved with them, since each region costs a system call at every restore.
const SHORTEST_GAP: u64 = 64;
/// The same within an earlier memory file, where the gaps are worth sharing.
const SHORTEST_SHARED_GAP: u64 = 8;

/// An earlier memory file is used again if the process needs this much of it, and half of all that it has.
const LEAST_REUSE: u64 = 4 << 20;

/// A memory file that has yet to be written.
#[derive(Default)]
pub struct Draft {
    pub layout: Layout,
    pub files: MappedFiles,
    /// The earlier memory files that have to lie beside it.
    pub earlier: Vec<PathBuf>,
    sharing: Sharing,
    process: Process,
}

impl Draft {
    /// `memory_folders` have the memory files that the child may have been restored from.
    pub fn describe(&mut self, child: &Child, memory_folders: &[PathBuf]) -> io::Result<()> {
        self.process.thread = describe_thread(child)?;
        self.process.signal_actions = signal_actions(child)?;
        self.process.auxiliary_vector = fs::read(child.path("auxv"))?;
        self.process.bounds = bounds(child)?;

        let page_map = File::open(child.path("pagemap"))?;
        let mut mappings = Vec::new();
        let mut unchanged_bytes = BTreeMap::<String, u64>::new();
        for mapping in maps::read(child.tracee.pid())? {
            if mapping.name == "[vdso]" {
                self.process.vdso_address = mapping.addresses.start;
            }
            if mapping.is_vdso() {
                self.process.vdso_parts.push((mapping.addresses.start, mapping.len()));
                continue;
            }
            // An earlier restore has left the second kind.
            if mapping.name == "[vsyscall]" || RESERVED.contains(&mapping.addresses.start) {
                continue;
            }
            let is_earlier = memory_folders.iter().any(|folder| Path::new(&mapping.name).starts_with(folder));
            let gap = if is_earlier { SHORTEST_SHARED_GAP } else { SHORTEST_GAP };
            let changed = changed_pages(&mapping, &page_map, gap)?;
            if is_earlier {
                let changed_bytes: u64 = changed.iter().map(|run| run.end - run.start).sum();
                *unchanged_bytes.entry(mapping.name.clone()).or_default() += mapping.len() - changed_bytes;
            }
            mappings.push((mapping, changed));
        }

        let earlier = self.choose_earlier_files(unchanged_bytes);
        for (mapping, changed) in mappings {
            match earlier.get(&mapping.name) {
                Some(index) => self.layout.add(&mapping, Some(*index), &changed),
                None => self.add_mapping(child, &mapping, &changed)?,
            }
        }
        Ok(())
    }

    /// Returns the index of each one that is worth keeping, by its path.
    fn choose_earlier_files(&mut self, unchanged_bytes: BTreeMap<String, u64>) -> BTreeMap<String, usize> {
        let mut chosen = BTreeMap::new();
        for (path, bytes) in unchanged_bytes {
            if fs::metadata(&path).is_ok_and(|file| bytes >= LEAST_REUSE.max(file.len() / 2)) {
                let name = path.rsplit('/').next().unwrap_or_default();
                let index = self.files.index_of(MappedFile::Earlier(name.into()));
                self.earlier.push(path.clone().into());
                chosen.insert(path, index);
            }
        }
        chosen
    }

    fn add_mapping(&mut self, child: &Child, mapping: &Mapping, changed: &[Range<u64>]) -> io::Result<()> {
        if mapping.is_shared {
            let index = self.files.add_shared(child, mapping, &mut self.layout)?;
            self.layout.add(mapping, Some(index), &[]);
        } else if !mapping.is_file() || mapping.name == "/dev/zero" {
            if mapping.name != "[heap]" {
                self.sharing.add_anonymous_mapping(mapping.addresses.clone());
            }
            self.layout.add(mapping, None, changed);
        } else if let Some(index) = self.files.add_fixed(child, mapping) {
            self.layout.add(mapping, Some(index), changed);
        } else {
            self.layout.add(mapping, None, within_file(child, mapping).as_slice());
        }
        Ok(())
    }

    /// Writes the saved pages, and returns the rest of the file.
    pub fn write(self, child: &Child, details: impl Details, output: &mut impl Write) -> io::Result<Vec<u8>> {
        let Self { layout, files, mut process, mut sharing, .. } = self;
        let mut buffer = vec![0; CHUNK_BYTES as usize];
        let mut filled = 0;
        for source in &layout.sources {
            let (Source::Memory(range) | Source::File(_, range)) = source;
            let mut at = range.start;
            while at < range.end {
                let len = (buffer.len() - filled).min((range.end - at) as usize);
                let part = &mut buffer[filled..filled + len.next_multiple_of(PAGE as usize)];
                match source {
                    Source::Memory(_) => {
                        child.read(at, part)?;
                        for (page, address) in part.chunks(PAGE as usize).zip((at..).step_by(PAGE as usize)) {
                            sharing.look_at(address, page);
                        }
                    }
                    Source::File(file, _) => {
                        file.read_exact_at(&mut part[..len], at)?;
                        part[len..].fill(0);
                    }
                }
                filled += part.len();
                at += len as u64;
                if filled == buffer.len() {
                    output.write_all(&buffer)?;
                    filled = 0;
                }
            }
        }
        output.write_all(&buffer[..filled])?;

        process.regions = make_anonymous(layout.regions, sharing.into_unshared());
        process.files = files.files;
        process.unnamed_files = files.unnamed;
        if !process.is_sound(layout.saved_bytes) {
            return Err(io::Error::other("it uses addresses that the restorer needs"));
        }
        Manifest { details, process }.encode(layout.saved_bytes)
    }
}

fn describe_thread(child: &Child) -> io::Result<Thread> {
    let at = &child.registers;
    Ok(Thread {
        instruction_pointer: at.rip,
        stack_pointer: at.rsp,
        thread_pointer: at.fs_base,
        registers: [
            at.rbx, at.rbp, at.rdi, at.rsi, at.rdx, at.r8, at.r9, at.r10, at.r12, at.r13, at.r14, at.r15,
        ],
        float_registers: child.tracee.float_registers()?.into(),
        // The fourth argument of `clone`.
        id_address: at.r10,
        rseq: child.tracee.rseq()?,
        blocked_signals: child.status("SigBlk", 16)?,
    })
}

fn signal_actions(child: &Child) -> io::Result<Vec<(u8, [u64; 4])>> {
    let changed = child.status("SigCgt", 16)? | child.status("SigIgn", 16)?;
    let mut actions = Vec::new();
    for signal in (1..=64u8).filter(|signal| changed >> (signal - 1) & 1 == 1) {
        child.call(libc::SYS_rt_sigaction, [signal.into(), 0, child.scratch(), size_of::<u64>() as u64])?;
        actions.push((signal, child.read_words(child.scratch())?));
    }
    Ok(actions)
}

fn bounds(child: &Child) -> io::Result<[u64; 7]> {
    let stat = String::from_utf8_lossy(&fs::read(child.path("stat"))?).into_owned();
    let after_name: Vec<&str> = stat.rsplit(") ").next().unwrap_or_default().split(' ').collect();
    // By the numbers in proc_pid_stat(5), where the name is the second.
    let field = |number: usize| -> io::Result<u64> {
        let value = after_name.get(number - 3).and_then(|text| text.parse().ok());
        Ok(value.ok_or(io::ErrorKind::InvalidData)?)
    };
    let heap_end = child.call(libc::SYS_brk, [0; 4])?;
    Ok([field(26)?, field(27)?, field(45)?, field(46)?, field(47)?, heap_end, field(28)?])
}

/// The addresses whose pages are neither a file's nor untouched.
fn changed_pages(mapping: &Mapping, page_map: &File, shortest_gap: u64) -> io::Result<Vec<Range<u64>>> {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    const OF_A_FILE: u64 = 1 << 61;
    const GUARD: u64 = 1 << 58;
    const ENTRIES_AT_ONCE: u64 = 32 << 10;

    let mut runs = Vec::new();
    if mapping.is_shared || !(mapping.has_anonymous_pages || mapping.has_swapped_pages) {
        return Ok(runs);
    }
    let mut gap = shortest_gap;
    for start in mapping.addresses.clone().step_by((ENTRIES_AT_ONCE * PAGE) as usize) {
        let mut entries = vec![[0; 8]; ENTRIES_AT_ONCE.min((mapping.addresses.end - start) / PAGE) as usize];
        page_map.read_exact_at(entries.as_flattened_mut(), start / PAGE * 8)?;
        for (entry, address) in
            entries.into_iter().map(u64::from_ne_bytes).zip((start..).step_by(PAGE as usize))
        {
            if entry & GUARD != 0 {
                // It cannot be read, so no run may cover it.
                gap = 0;
            } else if entry & PRESENT_OR_SWAPPED != 0 && entry & OF_A_FILE == 0 {
                add_page(&mut runs, address, gap);
                gap = shortest_gap;
            }
        }
    }
    Ok(runs)
}
