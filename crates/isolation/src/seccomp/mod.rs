//! The system-call filter: an allow-list, and its translation into classic BPF.

mod compile;
mod lists;
mod policy;

pub use policy::{Confinement, Policy};

pub type Program = Vec<[u8; 8]>;

impl Policy {
    /// The filter of the agent, which everything in the sandbox inherits.
    pub fn for_agent(&self) -> Program {
        let lenient = self.confinement == Confinement::OwnKernel;
        compile::compile(
            &self.rules(),
            if lenient { compile::Verdict::Allow } else { compile::Verdict::Fail(libc::ENOSYS) },
        )
    }

    /// What commands get on top of that, which may be nothing.
    pub fn for_commands(&self) -> Program {
        let rules = self.command_rules();
        if rules.is_empty() { Program::new() } else { compile::compile(&rules, compile::Verdict::Allow) }
    }
}
