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

pub use self::options::{Options, usual_limits};
use crate::signals::Stops;
use crate::streams;

pub fn main(mut options: Options) -> Result<u8> {
    let data = DataDir::open(&DataDir::locate(options.data_dir.as_deref()))?;
    options.complete(data.path())?;
    let config = options.server()?;
    crate::network::take_all_descriptors()?;
    let scratch = options.temporary().then(|| Scratch::new(&data)).transpose()?;
    let node = options.node(&data)?;
    let on_wait =
        || streams::say("the last server on this data folder is still shutting down; waiting for it");
    let startup = Startup::begin(&data, scratch.as_ref(), on_wait)?;
    let _log = options.log.start(if options.command.is_empty() { Level::INFO } else { Level::WARN });
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let mut stops = Stops::listen()?;
        let server = Server::start(startup, node, config).await?;
        let is_json = options.log.log_format == Some(crate::log::Format::Json);
        for warning in &server.facts.warnings {
            if is_json {
                tracing::warn!("{warning}")
            } else {
                streams::say(format_args!("warning: {warning}"))
            }
        }
        let outcome = match options.command.split_first() {
            Some((program, arguments)) => host_command(program, arguments, &server.address, &mut stops).await,
            None => {
                let url = &server.address.url;
                if is_json {
                    tracing::info!(url, "listening");
                } else {
                    streams::say(format_args!(
                        "listening on {url}; in another shell, run: eval \"$(arenite env)\""
                    ));
                }
                stops.next().await;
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
    stops: &mut Stops,
) -> Result<u8> {
    let mut child = match tokio::process::Command::new(program)
        .args(arguments)
        .envs(crate::env::variables(address, None))
        .spawn()
    {
        Ok(child) => child,
        Err(error) => {
            streams::say(format_args!(
                "cannot run {program:?} on the host: {error}; check its name, and PATH"
            ));
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
        }
    };
    loop {
        tokio::select! {
            status = child.wait() => return Ok(status.map(|status| status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8)?),
            signal = stops.next() => {
                // A terminal sends its keys to the command as well.
                let typed = [Signal::INT, Signal::QUIT].contains(&signal) && in_foreground();
                if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)).filter(|_| !typed) {
                    let _ = process::kill_process(pid, signal);
                }
            }
        }
    }
}

fn in_foreground() -> bool {
    let terminal = std::fs::File::open("/dev/tty").ok().filter(IsTerminal::is_terminal);
    terminal.is_some_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(process::getpgrp()))
}
