//! Machine code that turns a process into another, by making a list of system calls. It is only data here. It runs
//! in another program, as the initialiser of a shared object, and needs no stack once it has begun.

use std::arch::global_asm;
use std::arch::x86_64::__cpuid_count;
use std::mem::offset_of;

use crate::trace::FLOAT_REGISTERS;

/// One system call.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Step {
    /// [`Step::END`] ends the list.
    pub number: u64,
    pub arguments: [u64; 6],
    /// With all bits set, the first argument counts from the start of the process's vDSO.
    pub vdso_mask: u64,
    /// The address of the step that comes next if this one fails.
    pub on_failure: u64,
}

impl Step {
    pub const END: u64 = u64::MAX;

    pub fn to_bytes(self) -> Vec<u8> {
        let words = [&[self.number][..], &self.arguments, &[self.vdso_mask, self.on_failure]].concat();
        words.into_iter().flat_map(u64::to_ne_bytes).collect()
    }
}

/// The registers that outlast a system call, in the order in which they are loaded:
/// `rbx`, `rbp`, `rdi`, `rsi`, `rdx`, and `r8` to `r15` without `r11`.
pub type GeneralRegisters = [u64; 12];

/// These follow the code directly.
#[repr(C)]
pub struct Parameters {
    pub float_registers: [u8; FLOAT_REGISTERS],
    /// The code first maps the file that it lies in, from this descriptor to this address, and goes on there.
    pub descriptor: u64,
    pub address: u64,
    pub len: u64,
    /// Where the code then lies. A multiple of 16.
    pub code_address: u64,
    pub first_step: u64,
    /// After the last step, the process goes on from here, as if a system call had returned zero.
    pub instruction_pointer: u64,
    pub stack_pointer: u64,
    pub registers: GeneralRegisters,
}

global_asm!(
    ".pushsection .rodata.arenite_restorer, \"a\"",
    ".balign 16",
    ".globl arenite_restorer, arenite_restorer_end",
    ".hidden arenite_restorer, arenite_restorer_end",
    "arenite_restorer:",
    "2:",
    // The third argument is the environment. The auxiliary vector follows it, and has the vDSO's address.
    "3: add rdx, 8",
    "   cmp qword ptr [rdx - 8], 0",
    "   jne 3b",
    "4: mov rax, [rdx]",
    "   add rdx, 16",
    "   test rax, rax",
    "   jz 5f",
    "   cmp rax, {vdso_key}",
    "   jne 4b",
    "   push qword ptr [rdx - 8]",
    "   mov eax, {mmap}",
    "   mov rdi, [rip + 9f + {address}]",
    "   mov rsi, [rip + 9f + {len}]",
    "   mov edx, {protection}",
    "   mov r10d, {flags}",
    "   mov r8, [rip + 9f + {descriptor}]",
    "   xor r9d, r9d",
    "   syscall",
    "   pop rdx",
    "   cmp rax, rdi",
    "   je 6f",
    // Nothing has changed yet, so the program can start as usual.
    "5: ret",
    "6: mov r15, rdx",
    "   mov rbx, [rip + 9f + {first_step}]",
    "   mov rsp, [rip + 9f + {stack_pointer}]",
    "   lea rax, [rip + 7f]",
    "   lea rcx, [rip + 2b]",
    "   sub rax, rcx",
    "   add rax, [rip + 9f + {code_address}]",
    "   jmp rax",
    // Here rbx is the step, and r15 the vDSO.
    "7: mov rax, [rbx]",
    "   test rax, rax",
    "   js 8f",
    "   mov rdi, [rbx + {vdso_mask}]",
    "   and rdi, r15",
    "   add rdi, [rbx + 8]",
    "   mov rsi, [rbx + 16]",
    "   mov rdx, [rbx + 24]",
    "   mov r10, [rbx + 32]",
    "   mov r8, [rbx + 40]",
    "   mov r9, [rbx + 48]",
    "   syscall",
    "   lea rcx, [rbx + {step}]",
    "   mov rbx, [rbx + {on_failure}]",
    "   cmp rax, -4095",
    "   cmovb rbx, rcx",
    "   jmp 7b",
    "8: fxrstor64 [rip + 9f]",
    "   lea rcx, [rip + 9f + {registers}]",
    "   mov rbx, [rcx]",
    "   mov rbp, [rcx + 8]",
    "   mov rdi, [rcx + 16]",
    "   mov rsi, [rcx + 24]",
    "   mov rdx, [rcx + 32]",
    "   mov r8, [rcx + 40]",
    "   mov r9, [rcx + 48]",
    "   mov r10, [rcx + 56]",
    "   mov r12, [rcx + 64]",
    "   mov r13, [rcx + 72]",
    "   mov r14, [rcx + 80]",
    "   mov r15, [rcx + 88]",
    "   xor eax, eax",
    "   jmp qword ptr [rip + 9f + {instruction_pointer}]",
    ".balign 16",
    "9:",
    "arenite_restorer_end:",
    ".popsection",
    vdso_key = const libc::AT_SYSINFO_EHDR,
    mmap = const libc::SYS_mmap,
    protection = const libc::PROT_READ | libc::PROT_EXEC,
    flags = const libc::MAP_PRIVATE | libc::MAP_FIXED_NOREPLACE,
    descriptor = const offset_of!(Parameters, descriptor),
    address = const offset_of!(Parameters, address),
    len = const offset_of!(Parameters, len),
    code_address = const offset_of!(Parameters, code_address),
    first_step = const offset_of!(Parameters, first_step),
    instruction_pointer = const offset_of!(Parameters, instruction_pointer),
    stack_pointer = const offset_of!(Parameters, stack_pointer),
    registers = const offset_of!(Parameters, registers),
    vdso_mask = const offset_of!(Step, vdso_mask),
    on_failure = const offset_of!(Step, on_failure),
    step = const size_of::<Step>(),
);

/// The code, and then its parameters.
pub fn code(parameters: &Parameters) -> Vec<u8> {
    unsafe extern "C" {
        static arenite_restorer: u8;
        static arenite_restorer_end: u8;
    }
    let (start, end) = (&raw const arenite_restorer, &raw const arenite_restorer_end);
    // SAFETY: the two labels enclose constant bytes. `Parameters` is all integers, with no padding.
    unsafe {
        let code = std::slice::from_raw_parts(start, end.addr() - start.addr());
        let parameters = std::ptr::from_ref(parameters).cast::<u8>();
        [code, std::slice::from_raw_parts(parameters, size_of::<Parameters>())].concat()
    }
}

/// The processor's model and features, by which libraries choose their code once and for all.
pub fn processor() -> [u32; 8] {
    let [basic, extended, saved_state] = [1, 7, 13].map(|leaf| __cpuid_count(leaf, 0));
    // The rest of the first leaf differs from core to core.
    [
        basic.eax,
        basic.ecx,
        basic.edx,
        extended.ebx,
        extended.ecx,
        extended.edx,
        saved_state.eax,
        saved_state.ebx,
    ]
}
