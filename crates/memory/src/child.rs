//! The child of a fork, stopped before its first instruction.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use arenite_sys::trace::{Registers, Stop, Tracee};
use libc::c_long;

/// The length of the `syscall` instruction.
const SYSCALL_BYTES: u64 = 2;

/// How much [`Child::scratch`] has room for.
pub const SCRATCH_BYTES: u64 = 2048;

/// Below the stack pointer, a function may use this much.
const RED_ZONE_BYTES: u64 = 128;

pub struct Child {
    pub tracee: Tracee,
    /// As they were at the fork.
    pub registers: Registers,
    memory: File,
    status: String,
}

impl Child {
    pub fn new(tracee: Tracee) -> io::Result<Self> {
        let registers = tracee.registers()?;
        if registers.orig_rax != libc::SYS_clone as u64
            || registers.rdi & libc::CLONE_CHILD_SETTID as u64 == 0
        {
            return Err(io::Error::other("its C library does not fork as glibc does"));
        }
        let pid = tracee.pid();
        let memory = File::open(format!("/proc/{pid}/mem"))?;
        let status = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/status"))?).into();
        Ok(Self { tracee, registers, memory, status })
    }

    /// One of its entries in `/proc`.
    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.tracee.pid()).into()
    }

    /// The first number on a line of its `status`.
    pub fn status(&self, name: &str, radix: u32) -> io::Result<u64> {
        let line = self.status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        let number = line.and_then(|line| u64::from_str_radix(line.split_whitespace().next()?, radix).ok());
        Ok(number.ok_or(io::ErrorKind::InvalidData)?)
    }

    /// An address on its stack that it does not use.
    pub fn scratch(&self) -> u64 {
        self.registers.rsp - RED_ZONE_BYTES - SCRATCH_BYTES
    }

    /// Sends it back to its last system call, with other arguments. Some things only a process itself can ask for.
    pub fn call(&self, number: c_long, [rdi, rsi, rdx, r10]: [u64; 4]) -> io::Result<u64> {
        let rip = self.registers.rip - SYSCALL_BYTES;
        self.tracee.set_registers(&Registers {
            rip,
            rax: number as u64,
            rdi,
            rsi,
            rdx,
            r10,
            ..self.registers
        })?;
        let mut stops = 0;
        while stops < 2 {
            match self.tracee.resume(0)? {
                Stop::SystemCall => stops += 1,
                // What is sent to its process group is not meant for it.
                Stop::Signal(signal) if ![libc::SIGSEGV, libc::SIGBUS, libc::SIGILL].contains(&signal) => {}
                Stop::Halted(_) => {}
                _ => return Err(io::Error::other("it ended while it was being saved")),
            }
        }
        match self.tracee.registers()?.rax as i64 {
            error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as i32)),
            result => Ok(result as u64),
        }
    }

    /// `process_vm_readv` would give it its own copy of each page that it shares with its parent.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.memory.read_exact_at(buffer, address)
    }

    pub fn read_words<const COUNT: usize>(&self, address: u64) -> io::Result<[u64; COUNT]> {
        let mut words = [[0; 8]; COUNT];
        self.read(address, words.as_flattened_mut())?;
        Ok(words.map(u64::from_ne_bytes))
    }
}
