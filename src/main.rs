//! The command line.

mod archive_file;
mod client;
mod console;
mod doctor;
mod env;
mod exit_code;
mod follow;
mod host_resources;
mod image;
mod log;
mod mcp;
mod network;
mod options;
mod progress;
mod python_start;
mod report;
mod run;
mod secret;
mod secret_options;
mod serve;
mod settings;
mod signals;
mod ssh;
mod streams;
mod terminal;
mod upkeep;
mod usage;
mod volume;
mod volume_mounts;

use std::process::ExitCode;

use arenite_project::packages::installer;
use arenite_project::{diff, filter_sandbox, warm};
use arenite_sandbox::{launcher, worker};
use clap::{CommandFactory, Parser};

/// Sandboxes for untrusted and agent-written code, on your own Linux machine
#[derive(Parser)]
#[command(name = "arenite", version, defer = true)]
enum Command {
    /// Run a script, some code or a program in a fresh sandbox
    Run(Box<run::Options>),
    /// Run the server that the SDKs and the commands below talk to
    Serve(Box<serve::Options>),
    /// Print the variables that point the SDKs at the running server
    Env(env::Options),
    /// Serve MCP on stdin and stdout, with no server
    Mcp(Box<mcp::Options>),
    /// Print the address at which a browser signs in to the running server's console
    Console(console::Options),
    #[command(flatten)]
    Client(client::Command),
    /// Open a shell, run a command or forward ports in a sandbox, with OpenSSH
    Ssh(ssh::Options),
    /// Print a block for ~/.ssh/config, after which `ssh NAME.arenite` works
    SshConfig(ssh::config::Options),
    /// Pull, import, build, list and remove images
    Image(image::Options),
    #[command(flatten)]
    Upkeep(upkeep::Command),
    /// Create, list and remove volumes: folders that outlive sandboxes
    Volume(volume::Options),
    /// Set, list and remove secrets, which sandboxes can use but never see
    Secret(secret::Options),
    /// Try each back end, and say what is enforced on this machine
    Doctor(doctor::Options),
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  arenite completions bash > ~/.local/share/bash-completion/completions/arenite"
    )]
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    // Left ignored by a parent, this would make children vanish before they can be waited for.
    arenite_sys::signals::restore_default(rustix::process::Signal::CHILD);
    arenite_sys::memory::reuse_freed_chunks();
    match std::env::args_os().next().unwrap_or_default().to_str() {
        Some(worker::NAME) => return ExitCode::from(u8::from(worker::main().is_err())),
        Some(diff::NAME) => return ExitCode::from(u8::from(diff::main().is_err())),
        Some(filter_sandbox::NAME) => return ExitCode::from(u8::from(filter_sandbox::main().is_err())),
        Some(installer::NAME) => return ExitCode::from(u8::from(installer::main().is_err())),
        Some(warm::NAME) => return ExitCode::from(u8::from(warm::main().is_err())),
        Some(launcher::NAME) => return ExitCode::from(u8::from(launcher::main().is_err())),
        Some(arenite_upkeep::worker::NAME) => {
            return ExitCode::from(u8::from(arenite_upkeep::worker::main().is_err()));
        }
        _ => {}
    }
    let outcome = match Command::try_parse() {
        Ok(Command::Run(options)) => run::main(*options),
        Ok(Command::Serve(options)) => serve::main(*options),
        Ok(Command::Env(options)) => env::main(options),
        Ok(Command::Mcp(options)) => mcp::main(*options),
        Ok(Command::Console(options)) => console::main(options),
        Ok(Command::Client(command)) => client::main(command),
        Ok(Command::Ssh(options)) => ssh::main(options),
        Ok(Command::SshConfig(options)) => ssh::config::main(options),
        Ok(Command::Completions { shell }) => completions(shell),
        Ok(Command::Image(options)) => image::main(options),
        Ok(Command::Upkeep(command)) => upkeep::main(command),
        Ok(Command::Volume(options)) => volume::main(options),
        Ok(Command::Secret(options)) => secret::main(options),
        Ok(Command::Doctor(options)) => doctor::main(options),
        Err(error) => usage::explain(error, Command::command()),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        streams::say(format_args!("{error:#}"));
        exit_code::FAILED
    }))
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "arenite", &mut script);
    streams::print(String::from_utf8(script)?.trim_end())?;
    Ok(0)
}
