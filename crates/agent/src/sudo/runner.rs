//! The root process that carries out one `sudo`. If its client dies first, all that it has started dies too.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use arenite_protocol::{Account, ByteBuf, CommandSpec, Ids, StartStep, Stdio, frame};
use arenite_sys::process::{Fork, kill, reap};
use arenite_sys::signals::SignalQueue;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal};

use super::options::Options;
use super::request::SudoRequest;
use crate::program::exec_program;
use crate::workload::Workload;
use crate::{accounts, tree};

/// Beside `LC_*`. The sandbox's `PATH` is as safe as any other here.
const KEPT: [&str; 8] =
    ["PATH", "TERM", "COLORTERM", "LANG", "LANGUAGE", "TZ", "DISPLAY", "PYTHONUNBUFFERED"];

pub fn serve(mut client: &UnixStream, workload: &Workload, root: Ids) -> io::Result<()> {
    let _ = rustix::thread::set_name(c"arenite-sudo");
    let (_, descriptors) = arenite_sys::sockets::receive_descriptors(client.as_fd())?;
    let [stdio @ .., here] = &<[OwnedFd; 4]>::try_from(descriptors).or(Err(Errno::BADF))?;
    let request: SudoRequest = frame::receive(client, frame::MAX_REQUEST)?;
    let caller = rustix::net::sockopt::socket_peercred(client)?.uid.as_raw();
    let is_sudoer = [0, workload.uid()].contains(&caller)
        || accounts::find("user").is_some_and(|it| it.ids.uid == caller);
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        arenite_sys::signals::ignore(signal);
    }
    process::fchdir(here)?;
    process::set_child_subreaper(Some(process::getpid()))?;
    let children = SignalQueue::divert(&[Signal::CHILD])?;
    let main = Fork { keep: &stdio.each_ref().map(AsFd::as_fd), ..Fork::default() }.run(|| {
        let refused = || Err("only `user` and the sandbox's own user may use it".into());
        let Err(why) = if is_sudoer { run(request, stdio, workload, root) } else { refused() };
        let _ = rustix::io::write(&stdio[2], format!("sudo: {why}\n").as_bytes());
        1
    })?;
    // Whoever reads or writes at the other ends must see when the command lets go of these.
    arenite_sys::process::continue_with_only(&[client.as_fd(), children.as_fd()], || {
        match follow_command(main, client, &children) {
            Ok(code) => {
                let _ = client.write_all(&[code]);
                // It stays the ancestor of what was left in the background.
                while process::wait(process::WaitOptions::empty()).is_ok() {}
                0
            }
            Err(_) => {
                tree::everything().kill();
                1
            }
        }
    })
}

/// Returns the exit code, and fails if the client goes first.
fn follow_command(main: Pid, mut client: &UnixStream, children: &SignalQueue) -> io::Result<u8> {
    loop {
        let mut waits = [PollFd::new(client, PollFlags::IN), PollFd::new(children, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
        while children.take().is_some() {}
        while let Some(reaped) = reap() {
            let status = ExitStatus::from_raw(reaped.status);
            if reaped.pid == main
                && let Some(code) = status.code().or(status.signal().map(|signal| 128 + signal))
            {
                return Ok(code as u8);
            }
        }
        if !waits[0].revents().is_empty() {
            let mut signal = [0];
            client.read_exact(&mut signal)?;
            // It may not have a group of its own yet.
            let _ = kill(-main.as_raw_pid(), signal[0].into())
                .or_else(|_| kill(main.as_raw_pid(), signal[0].into()));
        }
    }
}

fn run(
    request: SudoRequest,
    stdio: &[OwnedFd; 3],
    workload: &Workload,
    root: Ids,
) -> Result<Infallible, String> {
    let options = Options::parse(request.arguments)?;
    if let Some(answer) = options.answer {
        let _ = rustix::io::write(&stdio[1], answer.as_bytes());
        std::process::exit(0);
    }
    let name = options.user.clone().filter(|name| name != "root").unwrap_or(root.uid.to_string());
    let mut account = accounts::find(name.trim_start_matches('#')).ok_or(format!("unknown user {name}"))?;
    if let Some(group) = &options.group {
        account.ids.gid =
            accounts::group(group.trim_start_matches('#')).ok_or(format!("unknown group {group}"))?;
    }
    let workdir = match &options.folder {
        Some(folder) => folder.as_str(),
        None if options.login => &account.home,
        None => ".",
    };
    let spec = CommandSpec {
        id: String::new(),
        note: String::new(),
        argv: argv(&options, &account),
        env: environment(&options, &account, &request.env, request.caller),
        workdir: workdir.as_bytes().to_vec().into(),
        user: account.ids,
        groups: account.groups,
        stdio: Stdio::Pipes { stdin: true, merged: false },
        timeout: None,
        cpu_time: None,
    };
    let entered = workload.become_user(spec.user, spec.groups.as_deref());
    let Err((step, errno)) = exec_program(&spec, None, stdio, workload, entered, drop);
    let program = String::from_utf8_lossy(&spec.argv[0]);
    let cause = io::Error::from_raw_os_error(errno);
    Err(match step {
        StartStep::Exec if cause.kind() == io::ErrorKind::NotFound => format!("{program}: command not found"),
        StartStep::Confine => format!("cannot become {}: {cause}", account.name),
        StartStep::Workdir => format!("cannot enter the working folder: {cause}"),
        _ => format!("{program}: {cause}"),
    })
}

fn argv(options: &Options, account: &Account) -> Vec<ByteBuf> {
    if !options.login && !options.shell {
        return options.command.clone();
    }
    // The shell expands variables, and nothing else.
    let escape = |byte: &u8| match *byte {
        b'\n' => b"'\n'".to_vec(),
        byte if byte.is_ascii_alphanumeric() || b"_-$".contains(&byte) || !byte.is_ascii() => vec![byte],
        byte => vec![b'\\', byte],
    };
    let quote = |word: &ByteBuf| {
        if word.is_empty() { b"''".to_vec() } else { word.iter().flat_map(escape).collect() }
    };
    let line = options.command.iter().map(quote).collect::<Vec<_>>().join(&b' ');
    let mut argv = vec![account.shell.clone().into_bytes()];
    if options.login {
        argv.push(b"-l".into());
    }
    if !line.is_empty() {
        argv.extend([b"-c".into(), line]);
    }
    argv.into_iter().map(Into::into).collect()
}

fn environment(options: &Options, account: &Account, given: &[ByteBuf], caller: Ids) -> Vec<ByteBuf> {
    let named = |entry: &ByteBuf| {
        (
            String::from_utf8_lossy(entry.split(|byte| *byte == b'=').next().unwrap_or_default())
                .into_owned(),
            entry.clone(),
        )
    };
    let is_kept = |name: &String| {
        options.keep_all
            || KEPT.contains(&name.as_str())
            || name.starts_with("LC_")
            || options.keep.contains(name)
    };
    let mut env: BTreeMap<_, _> = given.iter().map(named).filter(|(name, _)| is_kept(name)).collect();
    let path = env
        .get("PATH")
        .map_or("PATH=/usr/local/bin:/usr/bin:/bin".into(), |path| String::from_utf8_lossy(path));
    let missing = ["/usr/local/sbin", "/usr/sbin", "/sbin"]
        .into_iter()
        .filter(|own| !path.split([':', '=']).any(|it| it == *own));
    let own = [
        [&*path].into_iter().chain(missing).collect::<Vec<_>>().join(":"),
        format!("HOME={}", account.home),
        format!("USER={}", account.name),
        format!("LOGNAME={}", account.name),
        format!("SHELL={}", account.shell),
        format!(
            "SUDO_USER={}",
            accounts::find(&caller.uid.to_string()).map(|it| it.name).unwrap_or_default()
        ),
        format!("SUDO_UID={}", caller.uid),
        format!("SUDO_GID={}", caller.gid),
    ];
    env.extend(
        own.map(|entry| ByteBuf::from(entry.into_bytes())).iter().chain(&options.assignments).map(named),
    );
    env.into_values().collect()
}
