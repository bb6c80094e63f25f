//! The classic BPF instructions that seccomp programs are made of.

/// In the kernel's layout.
pub type Instruction = [u8; 8];
pub type Program = Vec<Instruction>;

/// The `AUDIT_ARCH_*` value of this program's own system calls.
#[cfg(target_arch = "x86_64")]
pub const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
pub const ARCHITECTURE: u32 = 0xc000_00b7;

pub const LOAD: u32 = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
pub const AND: u32 = libc::BPF_ALU | libc::BPF_AND | libc::BPF_K;
pub const IF_EQUAL: u32 = libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K;
pub const IF_AT_LEAST: u32 = libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K;
pub const IF_ANY_BIT: u32 = libc::BPF_JMP | libc::BPF_JSET | libc::BPF_K;
pub const JUMP: u32 = libc::BPF_JMP | libc::BPF_JA;
pub const RETURN: u32 = libc::BPF_RET | libc::BPF_K;

/// Offsets into `struct seccomp_data`.
pub const NUMBER_AT: u32 = 0;
pub const ARCHITECTURE_AT: u32 = 4;
pub const ARGUMENTS_AT: u32 = 16;

/// `if_true` and `if_false` are the numbers of instructions to skip.
pub fn branch(code: u32, operand: u32, if_true: usize, if_false: usize) -> Instruction {
    let skip = |count| u8::try_from(count).expect("a rule fits in a short jump");
    let [c0, c1] = (code as u16).to_ne_bytes();
    let [k0, k1, k2, k3] = operand.to_ne_bytes();
    [c0, c1, skip(if_true), skip(if_false), k0, k1, k2, k3]
}

pub fn plain(code: u32, operand: u32) -> Instruction {
    branch(code, operand, 0, 0)
}

/// Ends the program, and makes the call fail.
pub fn fail(errno: i32) -> Instruction {
    plain(RETURN, libc::SECCOMP_RET_ERRNO | errno as u32)
}
