//! Writes a process to a memory file. The process is the child of a `fork` that has not run yet.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use arenite_sys::trace::{Registers, Stop, Tracee};
use rustix::process::Pid;

use crate::format::{Manifest, PAGE, Process, Thread};
use crate::inputs::Inputs;
use crate::layout::{Layout, Page};
use crate::maps::{self, Mapping};

const CHUNK_BYTES: u64 = 256 << 10;

/// The length of the `syscall` instruction.
const SYSCALL_BYTES: u64 = 2;

/// The process is of no use afterwards.
pub fn save(child: &Tracee, inputs: Inputs, output: &mut impl Write) -> io::Result<()> {
    let pid = child.pid();
    check_descriptors(pid)?;
    let memory = File::open(format!("/proc/{pid}/mem"))?;
    let registers = child.registers()?;
    let mut process = Process {
        thread: describe_thread(child, &registers)?,
        signal_actions: signal_actions(child, &registers, &memory)?,
        auxiliary_vector: fs::read(format!("/proc/{pid}/auxv"))?,
        ..Process::default()
    };
    let mappings = maps::read(pid)?;
    process.bounds = bounds(pid, &mappings)?;
    let layout = lay_out(pid, &mappings, &memory, &mut process)?;
    process.regions = layout.regions;
    if !process.is_sound(layout.saved_bytes) {
        return Err(io::Error::other("it uses addresses that the restorer needs"));
    }

    output.write_all(&Manifest { inputs, process }.encode())?;
    let mut buffer = vec![0; CHUNK_BYTES as usize];
    for range in layout.saved {
        for address in range.clone().step_by(CHUNK_BYTES as usize) {
            let chunk = &mut buffer[..CHUNK_BYTES.min(range.end - address) as usize];
            memory.read_exact_at(chunk, address)?;
            output.write_all(chunk)?;
        }
    }
    output.flush()
}

fn check_descriptors(pid: Pid) -> io::Result<()> {
    for entry in fs::read_dir(format!("/proc/{pid}/fd"))? {
        let entry = entry?;
        if !matches!(entry.file_name().to_str(), Some("0" | "1" | "2")) {
            return Err(io::Error::other(format!(
                "it keeps {} open",
                fs::read_link(entry.path())?.display()
            )));
        }
    }
    Ok(())
}

fn describe_thread(child: &Tracee, at: &Registers) -> io::Result<Thread> {
    if at.orig_rax != libc::SYS_clone as u64 || at.rdi & libc::CLONE_CHILD_SETTID as u64 == 0 {
        return Err(io::Error::other("its C library does not fork as glibc does"));
    }
    let status = fs::read_to_string(format!("/proc/{}/status", child.pid()))?;
    let blocked =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigBlk:")?.trim(), 16).ok());
    Ok(Thread {
        instruction_pointer: at.rip,
        stack_pointer: at.rsp,
        thread_pointer: at.fs_base,
        registers: [
            at.rbx, at.rbp, at.rdi, at.rsi, at.rdx, at.r8, at.r9, at.r10, at.r12, at.r13, at.r14, at.r15,
        ],
        float_registers: child.float_registers()?.into(),
        // The fourth argument of `clone`.
        id_address: at.r10,
        rseq: child.rseq()?,
        blocked_signals: blocked.ok_or(io::ErrorKind::InvalidData)?,
    })
}

/// Only the process itself can ask for these. So it is sent back to its last system call, with other arguments.
fn signal_actions(child: &Tracee, at: &Registers, memory: &File) -> io::Result<Vec<(u8, [u64; 4])>> {
    let unused_stack = at.rsp - 1024;
    let mut actions = Vec::new();
    for signal in 1..=64 {
        child.set_registers(&Registers {
            rip: at.rip - SYSCALL_BYTES,
            rax: libc::SYS_rt_sigaction as u64,
            rdi: signal.into(),
            rsi: 0,
            rdx: unused_stack,
            r10: size_of::<u64>() as u64,
            ..*at
        })?;
        let stops = [child.resume(0)?, child.resume(0)?];
        if stops != [Stop::SystemCall; 2] || child.registers()?.rax != 0 {
            return Err(io::Error::other("its signal handlers cannot be read"));
        }
        let action: [u64; 4] = read_words(memory, unused_stack)?;
        if action[0] != libc::SIG_DFL as u64 {
            actions.push((signal, action));
        }
    }
    Ok(actions)
}

fn read_words<const COUNT: usize>(file: &File, offset: u64) -> io::Result<[u64; COUNT]> {
    let mut words = [[0; 8]; COUNT];
    file.read_exact_at(words.as_flattened_mut(), offset)?;
    Ok(words.map(u64::from_ne_bytes))
}

fn bounds(pid: Pid, mappings: &[Mapping]) -> io::Result<[u64; 7]> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let after_name: Vec<&str> = stat.rsplit(") ").next().unwrap_or_default().split(' ').collect();
    // By the numbers in proc_pid_stat(5), where the name is the second.
    let field = |number: usize| -> io::Result<u64> {
        let value = after_name.get(number - 3).and_then(|text| text.parse().ok());
        Ok(value.ok_or(io::ErrorKind::InvalidData)?)
    };
    let heap_end = match mappings.iter().rfind(|mapping| mapping.name == "[heap]") {
        Some(heap) => heap.addresses.end,
        None => field(47)?,
    };
    Ok([field(26)?, field(27)?, field(45)?, field(46)?, field(47)?, heap_end, field(28)?])
}

/// Also notes the vDSO and the mapped files in `process`.
fn lay_out(pid: Pid, mappings: &[Mapping], memory: &File, process: &mut Process) -> io::Result<Layout> {
    let page_map = File::open(format!("/proc/{pid}/pagemap"))?;
    let mut layout = Layout::default();
    for mapping in mappings {
        if mapping.name == "[vsyscall]" {
            continue;
        }
        if mapping.name == "[vdso]" {
            process.vdso_address = mapping.addresses.start;
        }
        if mapping.name == "[vdso]" || mapping.name.starts_with("[vvar") {
            process.vdso_parts.push((mapping.addresses.start, mapping.len()));
            continue;
        }
        if mapping.is_shared && mapping.has_flag("mw") {
            return Err(io::Error::other(format!(
                "it shares memory with other processes ({})",
                mapping.name
            )));
        }
        let file = if mapping.is_file() { Some(index_of(&mapping.name, &mut process.files)?) } else { None };
        layout.add(mapping, file, &classify_pages(mapping, &page_map, memory)?);
    }
    Ok(layout)
}

fn index_of(name: &str, files: &mut Vec<PathBuf>) -> io::Result<usize> {
    let path = PathBuf::from(name);
    if let Some(index) = files.iter().position(|file| *file == path) {
        return Ok(index);
    }
    if !path.is_file() {
        return Err(io::Error::other(format!("it has mapped {name}, which is not a file")));
    }
    files.push(path);
    Ok(files.len() - 1)
}

fn classify_pages(mapping: &Mapping, page_map: &File, memory: &File) -> io::Result<Vec<Page>> {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    const OF_A_FILE: u64 = 1 << 61;
    /// In glibc's header of a block: the flag for one that has a mapping to itself.
    const IS_MAPPED: u64 = 2;

    let mut entries = vec![[0; 8]; (mapping.len() / PAGE) as usize];
    page_map.read_exact_at(entries.as_flattened_mut(), mapping.addresses.start / PAGE * 8)?;
    let mut pages = Vec::with_capacity(entries.len());
    for (entry, address) in entries.into_iter().zip(mapping.addresses.clone().step_by(PAGE as usize)) {
        let entry = u64::from_ne_bytes(entry);
        if entry & PRESENT_OR_SWAPPED == 0 || entry & OF_A_FILE != 0 {
            pages.push(Page::Unchanged);
            continue;
        }
        let [padding, size] = read_words(memory, address)?;
        let is_header = padding == 0 && size > PAGE && size % PAGE == IS_MAPPED;
        pages.push(if is_header { Page::BlockHeader } else { Page::Changed });
    }
    Ok(pages)
}
