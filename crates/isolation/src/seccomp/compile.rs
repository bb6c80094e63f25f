//! Turns rules into a BPF program: a binary search over ranges of call numbers. The kernel runs the
//! program once for every call number when it is installed, so a short path makes for a quick start.

use std::sync::Mutex;

use arenite_sys::bpf::{
    AND, ARCHITECTURE, ARCHITECTURE_AT, ARGUMENTS_AT, IF_AT_LEAST, IF_EQUAL, JUMP, LOAD, NUMBER_AT, Program,
    RETURN, branch, fail, plain,
};

use super::policy::{Confinement, Policy};
use super::rules::{Rules, Test, Verdict};

impl Policy {
    /// The filter of the agent, which everything in the sandbox inherits.
    pub fn for_agent(&self) -> Program {
        // The sandboxes of a batch or a server mostly have the same one.
        static LAST: Mutex<Option<(Policy, Program)>> = Mutex::new(None);
        let mut last = arenite_common::lock(&LAST);
        if let Some((policy, program)) = &*last
            && policy == self
        {
            return program.clone();
        }
        let program = self.compile_for_agent();
        *last = Some((*self, program.clone()));
        program
    }

    fn compile_for_agent(&self) -> Program {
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
    let translated = super::i386::translate(&native);
    vec![(ARCHITECTURE, native), (super::i386::ARCHITECTURE, translated)]
}

#[cfg(not(target_arch = "x86_64"))]
fn with_32_bit_calls(native: Rules) -> Vec<(u32, Rules)> {
    vec![(ARCHITECTURE, native)]
}

/// Takes the rules of each architecture. Calls of any other fail with `ENOSYS`. x32 calls are merely high numbers.
fn compile(architectures: &[(u32, Rules)], otherwise: &Verdict) -> Program {
    let mut program = vec![plain(LOAD, ARCHITECTURE_AT)];
    for (architecture, rules) in architectures {
        let body = search(&ranges(rules, otherwise));
        program.push(branch(IF_EQUAL, *architecture, 1, 0));
        program.push(plain(JUMP, body.len() as u32 + 1));
        program.push(plain(LOAD, NUMBER_AT));
        program.extend(body);
    }
    program.push(fail(libc::ENOSYS));
    program
}

/// Each run of call numbers that share a verdict, by its first number.
fn ranges<'a>(rules: &'a Rules, otherwise: &'a Verdict) -> Vec<(u32, &'a Verdict)> {
    let mut ranges = Vec::<(u32, &Verdict)>::new();
    for number in 0..=rules.keys().last().map_or(0, |last| last + 1) {
        let verdict = rules.get(&number).unwrap_or(otherwise);
        if ranges.last().is_none_or(|(_, previous)| *previous != verdict) {
            ranges.push((number, verdict));
        }
    }
    ranges
}

fn search(ranges: &[(u32, &Verdict)]) -> Program {
    let mut backwards = Backwards::default();
    let start = backwards.search(ranges);
    backwards.within(0, start);
    backwards.program.into_iter().rev().collect()
}

/// A program that is built from its end, since jumps lead only forwards. A place in it is the number of
/// instructions from there to the end.
#[derive(Default)]
struct Backwards<'a> {
    program: Program,
    /// Where each verdict is decided. Ranges share these, which halves what the kernel has to compile.
    decisions: Vec<(&'a Verdict, usize)>,
}

impl<'a> Backwards<'a> {
    /// The most instructions that a branch can skip, less one for a jump that may be put between.
    const REACH: usize = u8::MAX as usize - 1;

    /// Returns the place at which the search starts.
    fn search(&mut self, ranges: &[(u32, &'a Verdict)]) -> usize {
        if let [(_, verdict)] = ranges {
            return self.decision(verdict);
        }
        let (low, high) = ranges.split_at(ranges.len() / 2);
        let boundary = high[0].0;
        let (high, low) = (self.search(high), self.search(low));
        let (high, low) = (self.within(Self::REACH, high), self.within(Self::REACH, low));
        let here = self.program.len();
        self.program.push(branch(IF_AT_LEAST, boundary, here - high, here - low));
        self.program.len()
    }

    fn decision(&mut self, verdict: &'a Verdict) -> usize {
        if let Some((_, place)) = self.decisions.iter().rfind(|(known, _)| *known == verdict)
            && self.program.len() - place <= Self::REACH
        {
            return *place;
        }
        self.program.extend(decide(verdict).into_iter().rev());
        self.decisions.push((verdict, self.program.len()));
        self.program.len()
    }

    /// A place that leads to `target`, and that the next instruction reaches by skipping at most `reach`.
    fn within(&mut self, reach: usize, target: usize) -> usize {
        let distance = self.program.len() - target;
        if distance <= reach {
            return target;
        }
        self.program.push(plain(JUMP, distance as u32));
        self.program.len()
    }
}

fn decide(verdict: &Verdict) -> Program {
    let allow = plain(RETURN, libc::SECCOMP_RET_ALLOW);
    match verdict {
        Verdict::Allow => vec![allow],
        Verdict::Fail(errno) => vec![fail(*errno)],
        Verdict::AllowUnless(refusals) => {
            let refusal =
                |(tests, errno): &(Vec<Test>, i32)| tests.iter().rfold(vec![fail(*errno)], enforcement);
            refusals.iter().flat_map(refusal).chain([allow]).collect()
        }
        Verdict::Notify => vec![plain(RETURN, libc::SECCOMP_RET_USER_NOTIF)],
        Verdict::NotifyIf(test, otherwise) => {
            [enforcement(decide(&Verdict::Notify), test), decide(otherwise)].concat()
        }
    }
}

/// Runs `body` if `test` holds, and skips it otherwise.
fn enforcement(body: Program, test: &Test) -> Program {
    let mut program = vec![plain(LOAD, ARGUMENTS_AT + 4 * test.word)];
    if test.mask != u32::MAX {
        program.push(plain(AND, test.mask));
    }
    for (later, value) in (0..test.values.len()).rev().zip(&test.values) {
        if test.among {
            program.push(branch(IF_EQUAL, *value, later, if later == 0 { body.len() } else { 0 }));
        } else {
            program.push(branch(IF_EQUAL, *value, later + body.len(), 0));
        }
    }
    [program, body].concat()
}

#[cfg(test)]
mod tests {
    use super::super::policy::tests::policies;
    use super::*;

    fn run(program: &Program, architecture: u32, number: u32, words: &[u32; 12]) -> u32 {
        let data = [&[number, architecture, 0, 0][..], words].concat();
        let (mut at, mut accumulator) = (0, 0);
        loop {
            let [c0, c1, if_true, if_false, k0, k1, k2, k3] = program[at];
            let operand = u32::from_ne_bytes([k0, k1, k2, k3]);
            let skip = |holds| usize::from(if holds { if_true } else { if_false });
            at += 1;
            match u32::from(u16::from_ne_bytes([c0, c1])) {
                LOAD => accumulator = data[operand as usize / 4],
                AND => accumulator &= operand,
                IF_EQUAL => at += skip(accumulator == operand),
                IF_AT_LEAST => at += skip(accumulator >= operand),
                JUMP => at += operand as usize,
                RETURN => return operand,
                other => panic!("unknown instruction {other}"),
            }
        }
    }

    fn expected(verdict: Option<&Verdict>, words: &[u32; 12]) -> u32 {
        let holds =
            |test: &Test| test.values.contains(&(words[test.word as usize] & test.mask)) == test.among;
        let errno = match verdict {
            None => Some(libc::ENOSYS),
            Some(Verdict::Allow) => None,
            Some(Verdict::Fail(errno)) => Some(*errno),
            Some(Verdict::AllowUnless(refusals)) => {
                refusals.iter().find(|(tests, _)| tests.iter().all(holds)).map(|(_, errno)| *errno)
            }
            Some(Verdict::Notify) => return libc::SECCOMP_RET_USER_NOTIF,
            Some(Verdict::NotifyIf(test, _)) if holds(test) => return libc::SECCOMP_RET_USER_NOTIF,
            Some(Verdict::NotifyIf(_, otherwise)) => return expected(Some(otherwise), words),
        };
        errno.map_or(libc::SECCOMP_RET_ALLOW, |errno| libc::SECCOMP_RET_ERRNO | errno as u32)
    }

    #[test]
    fn the_compiled_filter_agrees_with_its_rules() {
        let telling = [
            0,
            0,
            1,
            2,
            3,
            5,
            6,
            8,
            10,
            16,
            17,
            40,
            0o100,
            0o4755,
            0x5412,
            0x1000_0000,
            0x0200_0000,
            u32::MAX,
        ];
        let mut state = 1u64;
        let mut pick = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            telling[(state >> 33) as usize % telling.len()]
        };
        for policy in policies() {
            let program = policy.for_agent();
            for (architecture, rules) in with_32_bit_calls(policy.rules()) {
                for number in (0..600).chain([0x4000_0000, 0x4000_0001, u32::MAX]) {
                    let rule = rules.get(&number);
                    let has_tests = matches!(rule, Some(Verdict::AllowUnless(_) | Verdict::NotifyIf(..)));
                    for _ in 0..if has_tests { 3000 } else { 2 } {
                        let words = std::array::from_fn(|_| pick());
                        assert_eq!(
                            run(&program, architecture, number, &words),
                            expected(rule, &words),
                            "call {number}, {words:?}"
                        );
                    }
                    assert_eq!(run(&program, ARCHITECTURE ^ 1, number, &[0; 12]), expected(None, &[0; 12]));
                }
            }
        }
    }
}
