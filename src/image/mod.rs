//! `arenite image`: on the server that `ARENITE_URL` names, else straight on the data folder.

mod list;
mod local;
pub mod needed;
mod options;
mod progress;
mod remote;

use std::path::Path;

use anyhow::{Context, Result};

use self::options::Command;
pub use self::options::{Options, parse_build_timeout};

pub fn main(Options { command }: Options) -> Result<u8> {
    if let Command::Import { file, .. } = &command
        && file != Path::new("-")
    {
        file.metadata().with_context(|| format!("cannot read {file:?}"))?;
    }
    if remote::names_a_server() { remote::main(command) } else { local::main(command) }
}
