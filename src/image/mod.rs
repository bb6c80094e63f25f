//! `arenite image`: on the server that `ARENITE_URL` names, else straight on the data folder.

mod build_request;
mod list;
mod local;
mod options;
mod remote;
pub mod resolve;

use std::path::Path;

use anyhow::{Context, Result};

pub use self::build_request::BuildRequest;
use self::options::Command;
pub use self::options::Options;
pub use self::remote::build_on_server;

pub fn main(Options { command }: Options) -> Result<u8> {
    if let Command::Import { file, .. } = &command
        && file != Path::new("-")
    {
        file.metadata().with_context(|| format!("cannot read {file:?}"))?;
    }
    if let Command::Build(options) = &command
        && options.check
    {
        return build_request::print_steps(options);
    }
    if let Command::Build(options) = &command
        && options.pack
    {
        return build_request::print_archive(options);
    }
    if remote::names_a_server() { remote::main(command) } else { local::main(command) }
}
