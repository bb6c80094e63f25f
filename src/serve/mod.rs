//! `arenite serve`: runs the server until a signal, or for as long as one command.

mod options;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;

use anyhow::Result;
use arenite_builder::images::Collector;
use arenite_common::DataDir;
use arenite_node::Startup;
use arenite_sandbox::Scratch;
use arenite_server::{Address, Server};
use rustix::process::{self, Pid, Signal};
use tracing::Level;

pub use self::options::Options;
use crate::signals::ShutdownSignals;
use crate::streams;

pub fn main(options: Options) -> Result<u8> {
    let data = DataDir::open(&DataDir::locate(options.data_dir.as_deref()))?;
    let options = options.complete(data.path())?;
    let config = options.server()?;
    crate::network::raise_open_file_limit()?;
    let scratch = if options.temporary() { Some(Scratch::new(&data)?) } else { None };
    let node = options.node(&data)?;
    let on_wait =
        || streams::say("the last server on this data folder is still shutting down; waiting for it");
    let startup = Startup::begin(&data, scratch.as_ref(), on_wait)?;
    let _log = options.log.start(if options.command.is_empty() { Level::INFO } else { Level::WARN });
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let mut shutdown = ShutdownSignals::listen()?;
        let server = Server::start(startup, node, config).await?;
        let is_json = options.log.is_json();
        for warning in &server.facts.warnings {
            if is_json { tracing::warn!("{warning}") } else { streams::warn(warning) }
        }
        let outcome = match options.command.split_first() {
            Some((program, arguments)) => {
                host_command(program, arguments, &server.address, &mut shutdown).await
            }
            None => {
                let url = &server.address.url;
                if is_json {
                    tracing::info!(url, "listening");
                } else {
                    streams::say(format_args!(
                        "listening on {url}; in another shell, run: eval \"$(arenite env)\""
                    ));
                }
                shutdown.next().await;
                Ok(0)
            }
        };
        server.stop(options.keep_running).await;
        outcome
    });
    runtime.shutdown_timeout(std::time::Duration::from_secs(5));
    // Temporary snapshots go with their folder, and their layers after them.
    drop(scratch);
    let _ = Collector::new(&data).collect();
    outcome
}

async fn host_command(
    program: &OsString,
    arguments: &[OsString],
    address: &Address,
    shutdown: &mut ShutdownSignals,
) -> Result<u8> {
    let mut command = tokio::process::Command::new(program);
    command.args(arguments).envs(crate::env::variables(address, None));
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            streams::say(format_args!(
                "cannot run {program:?} on the host: {error}; check its name, and PATH"
            ));
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
        }
    };
    loop {
        let signal = tokio::select! {
            status = child.wait() => return Ok(exit_code(status?)),
            signal = shutdown.next() => signal,
        };
        // A terminal sends its keys to the command as well.
        let was_typed = [Signal::INT, Signal::QUIT].contains(&signal) && in_foreground();
        if !was_typed && let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = process::kill_process(pid, signal);
        }
    }
}

fn exit_code(status: std::process::ExitStatus) -> u8 {
    status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8
}

fn in_foreground() -> bool {
    let Ok(terminal) = std::fs::File::open("/dev/tty") else { return false };
    terminal.is_terminal() && rustix::termios::tcgetpgrp(terminal) == Ok(process::getpgrp())
}
