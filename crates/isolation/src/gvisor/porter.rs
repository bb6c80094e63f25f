//! The enclosure's first process. It starts `runsc`, and hands each connection from the host in to the
//! agent, so the sandbox needs no right to the host's sockets. When it ends, everything does.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};

use arenite_protocol::{CgroupEntry, Chore, Door, Gauges};
use arenite_sys::process::{Executable, Fork, carry_on_with, exec, reap};
use arenite_sys::signals::{self, SignalQueue};
use arenite_sys::sockets;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Gid, Pid, Resource, Rlimit, Signal, Uid};
use rustix::thread;

use super::{PLACEHOLDER, bundle};
use crate::Life;
use crate::agent::{Briefing, During, Failure, Handover, ROOT_CAPABILITIES, report};
use crate::cgroup::{AgentAccess, Alarm};
use crate::enclosure::Child;

const TOO_OLD: &str = "this runsc is too old for coreutils 9, whose `ls FILE` and `stat` fail with \"Invalid argument\"; \
                       it may not start other users' commands either; install a newer one";

pub fn serve(child: &Child<'_>, cgroups: &AgentAccess, alarm: Option<Alarm>) -> Result<Infallible, Failure> {
    let Handover { host_end, sandbox_end, listener, .. } = child.handover;
    let (spec, (entry, gauges)) = (child.site.spec, cgroups.split());
    let (hatch, inner_hatch) = UnixStream::pair().during("make a socket pair")?;
    // The limit counts each user's tasks, and the agent's are root's.
    let tasks = u64::from(spec.limits.tasks.value())
        + Briefing::own_tasks(spec) * u64::from(child.site.user.uid == 0);
    let briefing = Briefing {
        spec,
        user: child.site.user,
        agent: crate::agent::AGENT_INSIDE,
        door: Door::Hatch(inner_hatch.as_raw_fd()),
        // The host's count of tasks says little about the sandbox's.
        gauges: Gauges { tasks: None, refused_forks: None, ..cgroups.gauges.clone() },
        descriptors: [&gauges[..], &[inner_hatch.as_fd()]].concat(),
        chores: vec![
            Chore::WarnUnlessStatWorks(TOO_OLD.into()),
            Chore::Remove(PLACEHOLDER.into()),
            Chore::LimitTasks(tasks),
            Chore::Filter(child.filter.for_agent()),
        ],
        root_capabilities: ROOT_CAPABILITIES,
    };
    briefing.send(host_end).during("brief the agent")?;
    let children = SignalQueue::divert(&[Signal::CHILD]).during("wait for runsc")?;
    let (complaints, complaining) = io::pipe().during("make a pipe")?;
    let keep = [&entry[..], &[sandbox_end.as_fd(), complaining.as_fd()]].concat();
    let born_in = matches!(cgroups.entry, CgroupEntry::BornIn(_));
    let (cgroup, lists) = if born_in { (entry.first().copied(), &[][..]) } else { (None, &entry[..]) };
    let runsc = Fork { keep: &keep, cgroup, ..Fork::default() }.run(|| {
        let Err(cause) = become_runsc(child, lists, &complaining);
        report(sandbox_end, Failure { step: "execute runsc".into(), cause })
    });
    let porter = Porter {
        runsc: runsc.during("start runsc")?,
        tether: matches!(spec.life, Life::Tethered).then_some(sandbox_end),
        listener,
        hatch,
        children,
        complaints,
        alarm,
    };
    let own = [
        listener.as_fd(),
        sandbox_end.as_fd(),
        porter.hatch.as_fd(),
        porter.children.as_fd(),
        porter.complaints.as_fd(),
    ];
    let _ = thread::set_name(c"arenite-porter");
    carry_on_with(
        &[&own[..], child.leases, porter.alarm.as_ref().map(Alarm::descriptors).as_slice().as_flattened()]
            .concat(),
        || {
            // Once the agent has been heard from, nobody reads this.
            let cause = porter.attend().map_or_else(|error| error, io::Error::other);
            report(sandbox_end, Failure { step: "start runsc".into(), cause })
        },
    )
}

fn become_runsc(
    child: &Child<'_>,
    task_lists: &[BorrowedFd<'_>],
    output: &PipeWriter,
) -> io::Result<Infallible> {
    task_lists.iter().try_for_each(|list| rustix::io::write(list, b"0").map(drop))?;
    // When the whole machine runs short, the sandbox goes before anything else.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let most = process::getrlimit(Resource::Nofile).maximum;
    process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT)?;
    thread::set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT)?;
    rustix::stdio::dup2_stdin(&child.handover.sandbox_end)?;
    rustix::stdio::dup2_stdout(File::options().write(true).open("/dev/null")?)?;
    rustix::stdio::dup2_stderr(output)?;
    signals::reset_all();
    let filter = child.filter.for_own_kernel();
    if !filter.is_empty() {
        arenite_sys::filters::install_seccomp(&filter)?;
    }
    Err(exec(Executable::Path(c"/runsc"), &bundle::command_line(child.site.spec), &[]))
}

struct Porter<'a> {
    runsc: Pid,
    tether: Option<&'a UnixStream>,
    listener: &'a UnixListener,
    hatch: UnixStream,
    children: SignalQueue,
    complaints: PipeReader,
    /// Readable when the sandbox has run out of memory.
    alarm: Option<Alarm>,
}

impl Porter<'_> {
    /// Works until the agent, `runsc` or the tether has gone. Returns the first that `runsc` said.
    fn attend(&self) -> io::Result<String> {
        rustix::io::ioctl_fionbio(&self.complaints, true)?;
        self.listener.set_nonblocking(true)?;
        let (mut said, mut buffer) = (Vec::new(), [0; 4096]);
        loop {
            let mut waits = vec![
                PollFd::new(self.listener, PollFlags::IN),
                PollFd::new(&self.children, PollFlags::IN),
                PollFd::new(&self.complaints, PollFlags::IN),
            ];
            // With no interest in them, these still report that the other end has gone.
            waits.extend(
                [&self.hatch].into_iter().chain(self.tether).map(|end| PollFd::new(end, PollFlags::empty())),
            );
            waits.extend(self.alarm.iter().map(|alarm| PollFd::new(&alarm.bell, PollFlags::IN)));
            rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
            if self.alarm.is_some() && waits.last().is_some_and(|alarm| !alarm.revents().is_empty()) {
                self.alarm.iter().for_each(Alarm::wait_for_the_kill);
                return Ok("it ran out of memory".into());
            }
            let mut over = waits[3..].iter().any(|wait| !wait.revents().is_empty());
            while self.children.take().is_some() {}
            while let Some(reaped) = reap() {
                over |= reaped.pid == self.runsc && !libc::WIFSTOPPED(reaped.status);
            }
            if let Ok(len) = (&self.complaints).read(&mut buffer) {
                said.extend(buffer[..len].iter().take(400usize.saturating_sub(said.len())));
                over |= len == 0;
            }
            if over {
                let said = String::from_utf8_lossy(&said).split_whitespace().collect::<Vec<_>>().join(" ");
                return Ok(if said.is_empty() { "it ended without a word".into() } else { said });
            }
            if let Ok((connection, _)) = self.listener.accept() {
                sockets::pass(self.hatch.as_fd(), 0, &[connection.as_fd()])?;
            }
        }
    }
}
