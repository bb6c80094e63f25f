//! The system-call filter: an allow-list, and its translation into classic BPF.

mod compile;
#[cfg(target_arch = "x86_64")]
mod i386;
mod lists;
mod policy;

use self::compile::{ARCHITECTURE, Rules, Verdict, compile};
pub use self::policy::{Confinement, Policy, Preallocation};

pub type Program = Vec<[u8; 8]>;

impl Policy {
    /// The filter of the agent, which everything in the sandbox inherits.
    pub fn for_agent(&self) -> Program {
        if self.confinement == Confinement::OwnKernel {
            return compile(&[(ARCHITECTURE, self.rules())], &Verdict::Allow);
        }
        compile(&with_32_bit_calls(self.rules()), &Verdict::Fail(libc::ENOSYS))
    }

    /// What commands get on top of that, which may be nothing.
    pub fn for_commands(&self) -> Program {
        let rules = self.command_rules();
        if rules.is_empty() { Program::new() } else { compile(&with_32_bit_calls(rules), &Verdict::Allow) }
    }

    /// The host's filter around a kernel of the sandbox's own, which may be nothing.
    pub fn for_own_kernel(&self) -> Program {
        let rules = self.own_kernel_rules();
        if rules.is_empty() { Program::new() } else { compile(&[(ARCHITECTURE, rules)], &Verdict::Allow) }
    }
}

#[cfg(target_arch = "x86_64")]
fn with_32_bit_calls(native: Rules) -> Vec<(u32, Rules)> {
    let translated = i386::translate(&native);
    vec![(ARCHITECTURE, native), (i386::ARCHITECTURE, translated)]
}

#[cfg(not(target_arch = "x86_64"))]
fn with_32_bit_calls(native: Rules) -> Vec<(u32, Rules)> {
    vec![(ARCHITECTURE, native)]
}
