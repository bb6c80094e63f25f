//! Turns a child of the supervisor into `runsc`.

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use arenite_sys::process::{Executable, exec};
use arenite_sys::signals;
use rustix::process::{self, Gid, Resource, Rlimit, Uid};
use rustix::thread;

use super::runsc::Checkpoints;
use crate::container::Child;

/// How many bytes of `runsc`'s own words an error has.
pub const MOST_SAID: usize = 400;

/// One call of `runsc`. A stream that is `None` is `/dev/null`.
pub struct Call<'a> {
    pub child: &'a Child<'a>,
    pub checkpoints: Option<&'a Checkpoints>,
    /// The subcommand and its flags.
    pub words: &'a [&'a str],
    pub stdin: Option<BorrowedFd<'a>>,
    pub stdout: Option<BorrowedFd<'a>>,
    pub stderr: BorrowedFd<'a>,
}

impl Call<'_> {
    pub fn exec(&self) -> io::Result<Infallible> {
        // When the whole machine runs short, the sandbox goes before anything else.
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
        thread::set_thread_groups(&[])?;
        thread::set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT)?;
        thread::set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT)?;
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        rustix::stdio::dup2_stdin(self.stdin.unwrap_or(nothing.as_fd()))?;
        rustix::stdio::dup2_stdout(self.stdout.unwrap_or(nothing.as_fd()))?;
        rustix::stdio::dup2_stderr(self.stderr)?;
        signals::reset_all();
        let filter = self.child.filter.for_own_kernel();
        if !filter.is_empty() {
            arenite_sys::filters::install_seccomp(&filter)?;
        }
        Err(exec(Executable::Path(c"/runsc"), &self.command_line()?, &[]))
    }

    fn command_line(&self) -> io::Result<Vec<CString>> {
        let network = if self.child.inputs.spec.online { "--network=sandbox" } else { "--network=none" };
        // Every version since December 2022 knows these.
        // With an overlay of its own, what the sandbox writes would not reach its layers.
        let mut words = vec!["runsc", "--root=/state", "--ignore-cgroups", "--overlay2=none", network];
        if let Some(checkpoints) = self.checkpoints {
            words.extend(checkpoints.flags.iter().map(String::as_str));
        }
        words.extend(self.words);
        words.push("sandbox");
        Ok(words.into_iter().map(CString::new).collect::<Result<_, _>>()?)
    }
}

/// The start of what `runsc` has written to stderr, on one line, and without a stack trace.
pub fn summarise(stderr: &[u8]) -> String {
    let said = String::from_utf8_lossy(&stderr[..stderr.len().min(MOST_SAID)]);
    let said = said.split_whitespace().take_while(|word| *word != "goroutine").collect::<Vec<_>>().join(" ");
    if said.is_empty() { "it ended without a word".into() } else { said }
}
