//! What a filter does with each system call.

use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Allow,
    Fail(i32),
    /// The first refusal whose tests all hold gives its `errno`. Otherwise the call is allowed.
    AllowUnless(Vec<(Vec<Test>, i32)>),
    /// The call waits for the answer of the filter's listener.
    Notify,
    /// The same, if the test holds.
    NotifyIf(Test, Box<Verdict>),
}

pub type Rules = BTreeMap<u32, Verdict>;

/// A test of one 32-bit word of the arguments: whether, masked, it is among `values`.
#[derive(Clone, Debug, PartialEq)]
pub struct Test {
    pub word: u32,
    pub mask: u32,
    pub values: Vec<u32>,
    pub among: bool,
}

impl Test {
    /// Looks at the low half of an argument, which is all that the kernel takes of an `int`.
    pub fn is(argument: u32, values: &[u32]) -> Self {
        Self { word: 2 * argument, mask: u32::MAX, values: values.to_vec(), among: true }
    }

    pub fn is_not(argument: u32, values: &[u32]) -> Self {
        Self { among: false, ..Self::is(argument, values) }
    }

    pub fn has_any(argument: u32, bits: u32) -> Self {
        Self::is_not(argument, &[0]).masked(bits)
    }

    pub fn masked(self, mask: u32) -> Self {
        Self { mask, ..self }
    }

    pub fn in_high_half(self) -> Self {
        Self { word: self.word + 1, ..self }
    }

    /// For an architecture that passes the low and the high half of a 64-bit argument as two arguments.
    #[cfg(target_arch = "x86_64")]
    pub fn move_argument(&mut self, argument: u32, halves: [u32; 2]) {
        if self.word / 2 == argument {
            self.word = 2 * halves[self.word as usize % 2];
        }
    }
}
