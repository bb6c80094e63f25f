//! `arenite remove-data`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use arenite_node::{ServerLock, ServerStatus};
use arenite_upkeep::Removal;

use super::confirm;
use crate::streams;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  arenite remove-data ~/.local/share/arenite")]
pub struct Options {
    /// The data folder; no server may be running on it
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Delete without asking
    #[arg(short, long, short_alias = 'f', alias = "force")]
    yes: bool,
}

pub fn main(Options { folder, yes }: Options) -> Result<u8> {
    let removal = Removal::of(&folder)?;
    let folder = removal.folder();
    ensure!(
        ServerStatus::of(folder) != ServerStatus::Running,
        "a server is running on {folder:?}; stop it first"
    );
    let (own, others) = removal.entries()?;
    if !yes {
        streams::say(format_args!(
            "this deletes every sandbox in {folder:?}, and these entries: {}",
            own.join(", ")
        ));
        match confirm::ask("Delete them for good?")? {
            Some(true) => {}
            Some(false) => bail!("nothing was deleted"),
            None => bail!("nothing was deleted; add --yes"),
        }
    }
    let _no_server = ServerLock::take(folder, || streams::say(crate::env::SHUTTING_DOWN))?;
    removal.run()?;
    if !others.is_empty() {
        streams::say(format_args!("{folder:?} stays, for what is not arenite's: {}", others.join(", ")));
    } else if let Err(cause) = std::fs::remove_dir(folder) {
        streams::say(format_args!("{folder:?} is empty, and stays: {}", arenite_common::plain(&cause)));
    }
    Ok(0)
}
