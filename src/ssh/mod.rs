//! `arenite ssh` and `arenite ssh-config`. The client is OpenSSH's, and we are its `ProxyCommand`.

pub mod config;
mod options;
mod proxy;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result, anyhow, ensure};
use arenite_api::SandboxDetails;
use arenite_common::plain;
use arenite_server::ssh::OWN_USER;
use clap::Args;

use self::options::{SUFFIX, open_data_dir, ssh_options};
use crate::client::with_server;

const EPILOGUE: &str = "It runs OpenSSH's `ssh`, without your ~/.ssh/config. The sandbox needs no sshd.

Examples:
  arenite ssh dev
  arenite ssh dev 'make test'
  arenite ssh dev -N -L 8080:localhost:8000
  arenite ssh dev -A git push";

#[derive(Args)]
#[command(after_help = EPILOGUE)]
pub struct Options {
    /// Carry the SSH protocol on stdin and stdout, as a ProxyCommand does
    #[arg(long)]
    stdio: bool,
    /// The sandbox, any options of `ssh`, and a command line for the sandbox's shell
    #[arg(value_name = "[USER@]NAME [COMMAND]", required = true)]
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<OsString>,
}

/// The letters of the options of `ssh` that take a value.
const WITH_VALUE: &[u8] = b"BbcDEeFIiJLlmOoPpQRSWw";

/// Takes the options at the start of `words`, and a `--` that ends them.
fn take_ssh_options(words: &mut VecDeque<OsString>) -> Vec<OsString> {
    let mut options = Vec::new();
    while let Some(word) = words.pop_front_if(|word| word.as_bytes().starts_with(b"-")) {
        if word == "--" {
            break;
        }
        let letters = word.as_bytes();
        let has_separate_value =
            letters.iter().position(|letter| WITH_VALUE.contains(letter)) == Some(letters.len() - 1);
        options.push(word);
        if has_separate_value {
            options.extend(words.pop_front());
        }
    }
    options
}

pub fn main(options: Options) -> Result<u8> {
    let mut words = VecDeque::from(options.words);
    let mut own_options = take_ssh_options(&mut words);
    let login = words.pop_front().context("name a sandbox, as in `arenite ssh dev`")?;
    let login = login.to_string_lossy();
    own_options.extend(take_ssh_options(&mut words));
    let (user, host) = login.rsplit_once('@').unwrap_or((OWN_USER, &login));
    let name = host.strip_suffix(SUFFIX).unwrap_or(host);
    if options.stdio {
        ensure!(own_options.is_empty() && words.is_empty(), "--stdio takes only a sandbox's name");
        return with_server(async |api| proxy::run(api, name).await);
    }
    with_server(async |api| {
        // `ssh` would bury a wrong name or token under its own errors.
        let sandbox: SandboxDetails = api.sandbox(name).get().await?;
        let mut ssh = std::process::Command::new("ssh");
        // The user's settings for trusted hosts, such as ForwardAgent, are not meant for a sandbox.
        ssh.args(["-F", "/dev/null"]).args(own_options);
        for (option, value) in ssh_options(&open_data_dir()?, None)? {
            ssh.arg("-o").arg(format!("{option}={value}"));
        }
        ssh.args(["-l", user, "--", &format!("{}{SUFFIX}", sandbox.name)]).args(words);
        let cause = plain(&ssh.exec());
        Err(anyhow!("cannot run ssh: {cause}; install OpenSSH's client, or use `arenite shell`"))
    })
}
