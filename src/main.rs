//! The command line.

mod attend;
mod doctor;
mod options;
mod report;
mod run;
mod signals;
mod streams;
mod usage;

use std::process::ExitCode;

use clap::Parser;

/// The exit code when Arenite itself fails, or is called wrongly.
const FAILED: u8 = 125;

/// Sandboxes for untrusted and agent-written code, on your own Linux machine
#[derive(Parser)]
#[command(name = "arenite", version, defer = true)]
enum Command {
    /// Run a script, some code or a program in a fresh sandbox
    Run(Box<run::Options>),
    /// Try each back end, and say what is enforced on this machine
    Doctor(doctor::Options),
}

fn main() -> ExitCode {
    // Left ignored by a parent, this would make children vanish before they can be waited for.
    arenite_sys::signals::restore_default(rustix::process::Signal::CHILD);
    let outcome = match Command::try_parse() {
        Ok(Command::Run(options)) => run::main(*options),
        Ok(Command::Doctor(options)) => doctor::main(options),
        Err(error) => usage::explain(&error),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        streams::say(format_args!("{error:#}"));
        FAILED
    }))
}
