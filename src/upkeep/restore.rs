//! `arenite restore`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::target::block_on;
use crate::signals::{self, Interrupts};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  arenite restore arenite.backup --data-dir /srv/arenite")]
pub struct Options {
    /// What `arenite backup` wrote, or - for stdin
    file: PathBuf,
    /// The data folder to make; it must be new or empty
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
}

pub fn main(Options { file, data_dir }: Options) -> Result<u8> {
    let input: Box<dyn Read + Send> = if file == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(&file).with_context(|| format!("cannot read {file:?}"))?)
    };
    let mut interrupts = Interrupts::divert()?;
    block_on(async {
        let mut signal = None;
        let interrupt = async { signal = Some(interrupts.next().await) };
        let restored = arenite_upkeep::backup::restore(input, &data_dir, interrupt).await;
        if let Some(signal) = signal {
            return Ok(signals::exit_code(signal));
        }
        super::backup::report("restored", &restored.with_context(|| format!("cannot restore {file:?}"))?);
        Ok(0)
    })
}
