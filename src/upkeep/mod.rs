//! `df`, `prune`, `backup`, `restore` and `remove-data`. The first three ask the server if there is one, and else work
//! on the data folder itself.

mod backup;
mod confirm;
mod df;
mod prune;
mod remove_data;
mod restore;
mod target;

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Show what takes the room in the data folder, by workspace and kind
    Df(df::Options),
    /// List the caches and leftovers that nothing is using, and then remove them
    Prune(prune::Options),
    /// Write the whole data folder to one file, while the sandboxes go on running
    Backup(backup::Options),
    /// Make a new data folder from a backup
    Restore(restore::Options),
    /// Delete a data folder, with all its sandboxes, whatever ids own their files
    RemoveData(remove_data::Options),
}

pub fn main(command: Command) -> Result<u8> {
    match command {
        Command::Df(options) => df::main(options),
        Command::Prune(options) => prune::main(options),
        Command::Backup(options) => backup::main(options),
        Command::Restore(options) => restore::main(options),
        Command::RemoveData(options) => remove_data::main(options),
    }
}
