//! A batch's progress bar and summary, for a terminal.

use std::io::IsTerminal;
use std::time::Instant;

use indicatif::{ProgressBar, ProgressStyle};

use crate::streams;

#[derive(Clone, Copy)]
pub enum JobResult {
    Passed,
    Failed,
    TimedOut,
    OutOfMemory,
    NotRun,
}

impl JobResult {
    pub const ALL: [(Self, &str); 5] = [
        (Self::Passed, "passed"),
        (Self::Failed, "failed"),
        (Self::TimedOut, "timed out"),
        (Self::OutOfMemory, "out of memory"),
        (Self::NotRun, "could not be run"),
    ];
}

pub struct Summary {
    counts: [u64; JobResult::ALL.len()],
    began: Instant,
    bar: ProgressBar,
}

impl Summary {
    /// `total` is asked only if there is a terminal.
    pub fn new(total: impl FnOnce() -> Option<u64>) -> Self {
        let (bar, template) = if !std::io::stderr().is_terminal() {
            (ProgressBar::hidden(), "")
        } else if let Some(total) = total() {
            (ProgressBar::new(total), "{bar:30} {pos}/{len} {eta} {wide_msg}")
        } else {
            (ProgressBar::no_length(), "{spinner} {pos} {wide_msg}")
        };
        bar.set_style(
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
        );
        bar.tick();
        Self { counts: Default::default(), began: Instant::now(), bar }
    }

    /// `print` may write to the terminal that has the bar.
    pub fn add<T>(&mut self, result: JobResult, print: impl FnOnce() -> T) -> T {
        self.counts[result as usize] += 1;
        self.bar.inc(1);
        self.bar.set_message(self.counts());
        if std::io::stdout().is_terminal() { self.bar.suspend(print) } else { print() }
    }

    fn counts(&self) -> String {
        let counts = JobResult::ALL.iter().zip(self.counts).filter(|(_, count)| *count > 0);
        counts.map(|((_, name), count)| format!("{count} {name}")).collect::<Vec<_>>().join(", ")
    }

    /// Returns whether every job was run.
    pub fn finish(self) -> bool {
        self.bar.finish_and_clear();
        let total: u64 = self.counts.iter().sum();
        let not_run = self.counts[JobResult::NotRun as usize];
        if std::io::stderr().is_terminal() && total > 0 {
            streams::say(format_args!(
                "{total} job{} in {:.1}s: {}",
                if total == 1 { "" } else { "s" },
                self.began.elapsed().as_secs_f64(),
                self.counts()
            ));
        } else if not_run > 0 {
            streams::say(format_args!("{not_run} of {total} jobs could not be run; their reports say why"));
        }
        not_run == 0
    }
}
