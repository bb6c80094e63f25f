//! `arenite ssh-config`.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use arenite_common::DataDir;
use arenite_server::Address;
use arenite_server::ssh::OWN_USER;
use clap::Args;

use super::options::{SUFFIX, open_data_dir, ssh_options};
use crate::streams;

const EPILOGUE: &str = "Examples:
  arenite ssh-config >> ~/.ssh/config
  ssh dev.arenite";

#[derive(Args)]
#[command(after_help = EPILOGUE)]
pub struct Options {
    /// For another machine's server: the env.sh that `arenite env --export` has written
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
}

pub fn main(options: Options) -> Result<u8> {
    let data = open_data_dir()?;
    let mut env_file = None;
    if let Some(file) = &options.env_file {
        env_file = Some(file.canonicalize().with_context(|| format!("cannot use --env-file {file:?}"))?);
    } else if variables_choose_another_server(&data) {
        streams::warn(
            "ARENITE_URL and ARENITE_TOKEN are not stored, so an editor that lacks them will not use them; see --env-file",
        );
    }
    if user_forwards_agent() {
        streams::warn(
            "your SSH settings forward your agent to every host; put this block above that ForwardAgent line",
        );
    }
    // The file that this is added to may lack its last newline.
    let mut block = format!("\nHost *{SUFFIX}\n    User {OWN_USER}\n    ForwardAgent no\n    ForwardX11 no");
    for (option, value) in ssh_options(&data, env_file.as_deref())? {
        block += &format!("\n    {option} {value}");
    }
    streams::print(block)?;
    Ok(0)
}

fn variables_choose_another_server(data: &DataDir) -> bool {
    let Some(token) = std::env::var("ARENITE_TOKEN").ok().filter(|token| !token.is_empty()) else {
        return false;
    };
    Address::find(data.path()).is_none_or(|local| local.token != token.trim())
}

/// In OpenSSH's settings the first value counts, so a block at the end cannot turn it off.
fn user_forwards_agent() -> bool {
    let asked = Command::new("ssh").args(["-G", &format!("any{SUFFIX}")]).stdin(Stdio::null()).output();
    let Ok(settings) = asked else { return false };
    let settings = String::from_utf8_lossy(&settings.stdout);
    settings.lines().any(|line| line.strip_prefix("forwardagent ").is_some_and(|value| value != "no"))
}
