//! Stops, examines and steers a process with `ptrace`.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{c_uint, user_regs_struct};
use rustix::process::Pid;

use crate::errno::check;

pub type Registers = user_regs_struct;

/// The size of the x87 and SSE registers, as `fxsave` stores them.
pub const FLOAT_REGISTERS: usize = 512;

const OPTIONS: i32 = libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEEXEC;

/// Why a tracee is not running.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// It is about to enter the kernel, or to leave it.
    SystemCall,
    /// It has forked, and the child is a tracee too.
    Forked(Pid),
    /// It has executed another program.
    Executed,
    Signal(i32),
    /// Only if it was seized: it is new or has been continued, with SIGTRAP, or else this signal has stopped it.
    Halted(i32),
    Exited,
}

/// One thread. Its tracer must be the thread that started it.
pub struct Tracee(Pid);

impl Tracee {
    /// Returns it stopped, before the program's first instruction. It dies with this process.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        // SAFETY: the closure makes one system call, and touches no memory.
        unsafe {
            command.pre_exec(|| check(libc::ptrace(libc::PTRACE_TRACEME, 0, 0usize, 0usize)).map(drop))
        };
        let tracee = Self::adopt(Pid::from_child(&command.spawn()?))?;
        tracee.end_with_tracer()?;
        Ok(tracee)
    }

    /// Begins to trace a thread that runs, and goes on running. It outlives this process.
    pub fn seize(pid: Pid) -> io::Result<Self> {
        let tracee = Self(pid);
        tracee.request(libc::PTRACE_SEIZE, 0, OPTIONS as usize)?;
        Ok(tracee)
    }

    /// Waits for the first stop of a new tracee, such as the child of [`Stop::Forked`].
    pub fn adopt(pid: Pid) -> io::Result<Self> {
        let tracee = Self(pid);
        match tracee.wait()? {
            Stop::Signal(_) | Stop::Halted(_) => Ok(tracee),
            _ => Err(io::Error::other("the process ended before it could be traced")),
        }
    }

    /// From now on, its process is killed when this one exits. It must be stopped.
    pub fn end_with_tracer(&self) -> io::Result<()> {
        self.request(libc::PTRACE_SETOPTIONS, 0, (OPTIONS | libc::PTRACE_O_EXITKILL) as usize)
    }

    pub fn pid(&self) -> Pid {
        self.0
    }

    /// For the requests that write nothing to this process's memory.
    fn request(&self, request: c_uint, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: the callers' requests take plain integers.
        check(unsafe { libc::ptrace(request, self.0.as_raw_pid(), address, data) }).map(drop)
    }

    /// # Safety
    /// `request` must write no more than a `T`, and any bytes must be a valid `T`.
    unsafe fn read<T>(&self, request: c_uint) -> io::Result<T> {
        // SAFETY: the caller's promise.
        unsafe {
            let mut value: T = std::mem::zeroed();
            check(libc::ptrace(request, self.0.as_raw_pid(), size_of::<T>(), &raw mut value))?;
            Ok(value)
        }
    }

    fn wait(&self) -> io::Result<Stop> {
        let mut status = 0;
        // SAFETY: the pointer is valid for the write.
        check(unsafe { libc::waitpid(self.0.as_raw_pid(), &mut status, libc::__WALL) })?;
        self.stop_of(status)
    }

    /// `None` while it runs.
    pub fn try_wait(&self) -> io::Result<Option<Stop>> {
        let mut status = 0;
        // SAFETY: the pointer is valid for the write.
        match check(unsafe { libc::waitpid(self.0.as_raw_pid(), &mut status, libc::__WALL | libc::WNOHANG) })?
        {
            0 => Ok(None),
            _ => self.stop_of(status).map(Some),
        }
    }

    fn stop_of(&self, status: i32) -> io::Result<Stop> {
        if !libc::WIFSTOPPED(status) {
            return Ok(Stop::Exited);
        }
        match (status >> 16, libc::WSTOPSIG(status)) {
            (libc::PTRACE_EVENT_FORK, _) => {
                // SAFETY: the message is one word.
                let child: u64 = unsafe { self.read(libc::PTRACE_GETEVENTMSG)? };
                Ok(Stop::Forked(Pid::from_raw(child as i32).ok_or(io::ErrorKind::InvalidData)?))
            }
            (libc::PTRACE_EVENT_EXEC, _) => Ok(Stop::Executed),
            (libc::PTRACE_EVENT_STOP, signal) => Ok(Stop::Halted(signal)),
            (_, signal) if signal == libc::SIGTRAP | 0x80 => Ok(Stop::SystemCall),
            (_, signal) => Ok(Stop::Signal(signal)),
        }
    }

    /// Gives it `signal`, unless that is zero, and lets it run to its next stop.
    pub fn resume(&self, signal: i32) -> io::Result<Stop> {
        self.proceed(signal)?;
        self.wait()
    }

    /// As [`Self::resume`], but does not wait.
    pub fn proceed(&self, signal: i32) -> io::Result<()> {
        self.request(libc::PTRACE_SYSCALL, 0, signal as usize)
    }

    /// Stops at the first page that it could not read itself.
    pub fn read_memory(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let ours = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let theirs = libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize), ..ours };
        // SAFETY: the kernel writes only to `buffer`. The other address is the tracee's.
        let len = check(unsafe { libc::process_vm_readv(self.0.as_raw_pid(), &ours, 1, &theirs, 1, 0) })?;
        Ok(len as usize)
    }

    /// Sends a signal to this very thread. One for the process could go to another, and be handled later.
    pub fn signal(&self, signal: i32) -> io::Result<()> {
        let pid = self.0.as_raw_pid();
        // SAFETY: the call takes plain integers.
        check(unsafe { libc::syscall(libc::SYS_tgkill, pid, pid, signal) }).map(drop)
    }

    pub fn detach(self) -> io::Result<()> {
        self.request(libc::PTRACE_DETACH, 0, 0)
    }

    pub fn registers(&self) -> io::Result<Registers> {
        // SAFETY: this is the request's own structure, of integers.
        unsafe { self.read(libc::PTRACE_GETREGS) }
    }

    pub fn set_registers(&self, registers: &Registers) -> io::Result<()> {
        self.request(libc::PTRACE_SETREGS, 0, std::ptr::from_ref(registers).expose_provenance())
    }

    pub fn float_registers(&self) -> io::Result<[u8; FLOAT_REGISTERS]> {
        // SAFETY: this is the size of the request's structure.
        unsafe { self.read(libc::PTRACE_GETFPREGS) }
    }

    /// The address, size and signature of its restartable-sequences area. The address is zero if it has none.
    pub fn rseq(&self) -> io::Result<[u64; 3]> {
        // SAFETY: this request is told the size, and its structure is of integers.
        let area: libc::ptrace_rseq_configuration =
            unsafe { self.read(libc::PTRACE_GET_RSEQ_CONFIGURATION)? };
        Ok([area.rseq_abi_pointer, area.rseq_abi_size.into(), area.signature.into()])
    }

    /// Makes it stop with SIGTRAP whenever it reaches `address`. This uses a debug register, so its memory stays as
    /// it is, and its threads and children are not affected.
    pub fn break_at(&self, address: u64) -> io::Result<()> {
        let register = |number: usize| std::mem::offset_of!(libc::user, u_debugreg) + 8 * number;
        self.request(libc::PTRACE_POKEUSER, register(0), address as usize)?;
        self.request(libc::PTRACE_POKEUSER, register(7), 1)
    }
}
