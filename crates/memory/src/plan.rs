//! Makes the restorer for one start: a shared object with the system calls that rebuild a saved process. No I/O.
//!
//! ```text
//! RESERVED.start   the shared object: headers, code, data, steps      The restored program unmaps this.
//! VDSO_SHELTER     the vDSO, while all else is unmapped
//! ARGUMENTS        the arguments and variables that /proc shows
//! ```

use std::ffi::{CStr, CString};
use std::os::fd::RawFd;

use arenite_sys::restorer::{self, Parameters, Step};
use arenite_sys::trace::FLOAT_REGISTERS;
use libc::c_long;

use crate::format::{ADDRESS_LIMIT, Content, PAGE, Process, RESERVED, Region};
use crate::shared_object::{self, CODE_OFFSET};

const VDSO_SHELTER: u64 = RESERVED.start + (1 << 30);
const ARGUMENTS: u64 = RESERVED.start + (2 << 30);

const READ_WRITE: u64 = (libc::PROT_READ | libc::PROT_WRITE) as u64;
const FIXED_PRIVATE: u64 = (libc::MAP_FIXED | libc::MAP_PRIVATE) as u64;
/// The kernel cuts a read short at 2 GiB.
const LONGEST_READ: u64 = 1 << 30;
const SIGNAL_SET_BYTES: u64 = 8;
const ARCH_SET_FS: u64 = 0x1002;

/// What differs from one restore to the next.
pub struct Start<'a> {
    pub executable: &'a CStr,
    pub argv: &'a [CString],
    pub env: &'a [CString],
    /// If a step fails, the program is executed again, with these variables. Without them, it exits.
    pub cold_env: Option<&'a [CString]>,
    pub pid: u32,
    /// This and all above it are closed in the end. The next three are among those.
    pub first_own_descriptor: RawFd,
    /// The descriptor of the restorer itself.
    pub restorer: RawFd,
    pub memory_file: RawFd,
    /// One for each of the process's files.
    pub files: &'a [RawFd],
    /// What else is to be done, once the memory is in place.
    pub before_closing: &'a [Call],
    pub after_closing: &'a [Call],
}

pub struct Call {
    pub number: c_long,
    pub arguments: Vec<u64>,
    /// Unless it is empty, its address is one more argument.
    pub data: Vec<u8>,
}

impl Call {
    pub fn new(number: c_long, arguments: &[u64]) -> Self {
        Self { number, arguments: arguments.into(), data: Vec::new() }
    }
}

struct Plan<'a> {
    start: &'a Start<'a>,
    /// The shared object so far.
    bytes: Vec<u8>,
    steps: Vec<Step>,
}

pub fn plan(process: &Process, start: &Start<'_>) -> Vec<u8> {
    let mut plan = Plan { start, bytes: vec![0; PAGE as usize], steps: Vec::new() };
    plan.give_up();
    let fallback = plan.end_steps(None);

    plan.clear_address_space(process);
    for region in &process.regions {
        plan.map(region);
    }
    plan.describe_to_kernel(process);
    plan.set_up_thread(process);
    let first_step = plan.end_steps(Some(fallback));

    let thread = &process.thread;
    let parameters = Parameters {
        float_registers: thread.float_registers.as_slice().try_into().unwrap_or([0; FLOAT_REGISTERS]),
        descriptor: start.restorer as u64,
        address: RESERVED.start,
        len: plan.bytes.len() as u64,
        code_address: RESERVED.start + CODE_OFFSET,
        first_step,
        instruction_pointer: thread.instruction_pointer,
        stack_pointer: thread.stack_pointer,
        registers: thread.registers,
    };
    let first_page = [shared_object::headers(), restorer::code(&parameters)].concat();
    plan.bytes[..first_page.len()].copy_from_slice(&first_page);
    plan.bytes
}

impl Plan<'_> {
    /// Adds data, and returns the address that it will have.
    fn data(&mut self, data: &[u8]) -> u64 {
        let address = RESERVED.start + self.bytes.len() as u64;
        self.bytes.extend_from_slice(data);
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        address
    }

    fn words(&mut self, words: &[u64]) -> u64 {
        let bytes: Vec<u8> = words.iter().copied().flat_map(u64::to_ne_bytes).collect();
        self.data(&bytes)
    }

    /// Adds a list of strings, as `execve` takes it.
    fn strings(&mut self, strings: &[CString]) -> u64 {
        let mut pointers: Vec<u64> =
            strings.iter().map(|string| self.data(string.as_bytes_with_nul())).collect();
        pointers.push(0);
        self.words(&pointers)
    }

    fn call(&mut self, number: c_long, given: &[u64]) -> &mut Step {
        let mut arguments = [0; 6];
        arguments[..given.len()].copy_from_slice(given);
        self.steps.push_mut(Step { number: number as u64, arguments, ..Step::default() })
    }

    /// Adds the steps so far as a list, and returns its address. Without a `fallback`, failures are ignored.
    fn end_steps(&mut self, fallback: Option<u64>) -> u64 {
        self.steps.push(Step { number: Step::END, ..Step::default() });
        let first = self.data(&[]);
        for step in std::mem::take(&mut self.steps) {
            let next = self.data(&[]) + size_of::<Step>() as u64;
            self.data(&Step { on_failure: fallback.unwrap_or(next), ..step }.to_bytes());
        }
        first
    }

    fn write(&mut self, address: u64, data: &[u8]) {
        let offset = self.data(data) - RESERVED.start;
        self.call(libc::SYS_pread64, &[self.start.restorer as u64, address, data.len() as u64, offset]);
    }

    fn add_calls(&mut self, calls: &[Call]) {
        for Call { number, arguments, data } in calls {
            let mut arguments = arguments.clone();
            if !data.is_empty() {
                arguments.push(self.data(data));
            }
            self.call(*number, &arguments);
        }
    }

    fn close_descriptors(&mut self) {
        self.call(libc::SYS_close_range, &[self.start.first_own_descriptor as u64, u32::MAX.into()]);
    }

    fn give_up(&mut self) {
        if let Some(cold_env) = self.start.cold_env {
            self.close_descriptors();
            let executable = self.data(self.start.executable.to_bytes_with_nul());
            let (argv, env) = (self.strings(self.start.argv), self.strings(cold_env));
            self.call(libc::SYS_execve, &[executable, argv, env]);
        }
        self.call(libc::SYS_exit_group, &[126]);
    }

    /// Leaves only the restorer, and the vDSO where the saved C library knows it.
    fn clear_address_space(&mut self, process: &Process) {
        let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as u64;
        let lowest = process.vdso_parts.iter().map(|(address, _)| *address).min().unwrap_or_default();
        let shelter = |address: u64| VDSO_SHELTER + (address - lowest);
        for &(address, len) in &process.vdso_parts {
            let from_vdso = address.wrapping_sub(process.vdso_address);
            self.call(libc::SYS_mremap, &[from_vdso, len, len, flags, shelter(address)]).vdso_mask = u64::MAX;
        }
        self.call(libc::SYS_munmap, &[0, RESERVED.start]);
        self.call(libc::SYS_munmap, &[RESERVED.end, ADDRESS_LIMIT - RESERVED.end]);
        for &(address, len) in &process.vdso_parts {
            self.call(libc::SYS_mremap, &[shelter(address), len, len, flags, address]);
        }
    }

    fn map(&mut self, region: &Region) {
        let Region { address, len, .. } = *region;
        let protection = u64::from(region.protection);
        let is_shared = region.flags & libc::MAP_SHARED as u32 != 0;
        let flags = u64::from(region.flags) | if is_shared { libc::MAP_FIXED as u64 } else { FIXED_PRIVATE };
        let anonymous = flags | libc::MAP_ANONYMOUS as u64;
        let memory_file = self.start.memory_file as u64;
        match region.content {
            Content::Zeros => {
                self.call(libc::SYS_mmap, &[address, len, protection, anonymous]);
            }
            Content::File { index, offset } => {
                let file = self.start.files[index] as u64;
                self.call(libc::SYS_mmap, &[address, len, protection, flags, file, offset]);
            }
            Content::Mapped { offset } => {
                self.call(libc::SYS_mmap, &[address, len, protection, flags, memory_file, offset]);
            }
            Content::Copied { offset } => {
                self.call(libc::SYS_mmap, &[address, len, READ_WRITE, anonymous]);
                for done in (0..len).step_by(LONGEST_READ as usize) {
                    let part = LONGEST_READ.min(len - done);
                    self.call(libc::SYS_pread64, &[memory_file, address + done, part, offset + done]);
                }
                if protection != READ_WRITE {
                    self.call(libc::SYS_mprotect, &[address, len, protection]);
                }
            }
        }
        if region.wipes_on_fork {
            self.call(libc::SYS_madvise, &[address, len, libc::MADV_WIPEONFORK as u64]);
        }
    }

    /// Says where the heap and the stack are, and what `/proc` should show as the command line and the environment.
    fn describe_to_kernel(&mut self, process: &Process) {
        let join = |strings: &[CString]| {
            strings.iter().map(|it| it.as_bytes_with_nul()).collect::<Vec<_>>().concat()
        };
        let (argv, env) = (join(self.start.argv), join(self.start.env));
        let env_start = ARGUMENTS + argv.len() as u64;
        let env_end = env_start + env.len() as u64;
        let anonymous = FIXED_PRIVATE | libc::MAP_ANONYMOUS as u64;
        self.call(libc::SYS_mmap, &[ARGUMENTS, env_end - ARGUMENTS, READ_WRITE, anonymous]);
        self.write(ARGUMENTS, &[argv, env].concat());

        // This is `struct prctl_mm_map`. Its last word has the vector's size, and -1 to leave the executable alone.
        let vector = self.data(&process.auxiliary_vector);
        let last = process.auxiliary_vector.len() as u64 | u64::MAX << 32;
        let map = [&process.bounds[..], &[ARGUMENTS, env_start, env_start, env_end, vector, last]].concat();
        let address = self.words(&map);
        let request = [libc::PR_SET_MM as u64, libc::PR_SET_MM_MAP as u64, address, 8 * map.len() as u64];
        self.call(libc::SYS_prctl, &request);
    }

    fn set_up_thread(&mut self, process: &Process) {
        let thread = &process.thread;
        self.call(libc::SYS_arch_prctl, &[ARCH_SET_FS, thread.thread_pointer]);
        self.write(thread.id_address, &self.start.pid.to_ne_bytes());
        self.call(libc::SYS_set_tid_address, &[thread.id_address]);
        let [area, len, signature] = thread.rseq;
        if area != 0 {
            self.call(libc::SYS_rseq, &[area, len, 0, signature]);
        }
        self.add_calls(self.start.before_closing);
        self.close_descriptors();
        self.add_calls(self.start.after_closing);
        // These come last, since a cold start would inherit them.
        for (signal, action) in &process.signal_actions {
            let action = self.words(action);
            self.call(libc::SYS_rt_sigaction, &[(*signal).into(), action, 0, SIGNAL_SET_BYTES]);
        }
        let blocked = self.words(&[thread.blocked_signals]);
        self.call(libc::SYS_rt_sigprocmask, &[libc::SIG_SETMASK as u64, blocked, 0, SIGNAL_SET_BYTES]);
    }
}
