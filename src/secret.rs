//! `arenite secret`: on the server if there is one, else straight on the data folder.

use std::io::{self, IsTerminal, Read, Write};

use anyhow::{Context, Result, ensure};
use arenite_api::{Secret, SecretList, SetSecret};
use arenite_catalog::{Catalog, DEFAULT_WORKSPACE};
use arenite_common::{DataDir, text};
use arenite_node::ServerStatus;
use arenite_sandbox::network::SitePattern;
use arenite_secrets::{LONGEST_VALUE, Secrets, check_name, check_value};
use arenite_server::convert::{secret_change_from_api, secret_to_api};
use clap::{Args, Subcommand};

use crate::client::each::for_each;
use crate::client::{Api, table, with_server};
use crate::streams;
use crate::terminal::RawMode;

const SET_HELP: &str = "The value comes on stdin, or is asked for at a terminal.

Examples:
  printenv OPENAI_API_KEY | arenite secret set OPENAI_API_KEY --host api.openai.com
  arenite secret set github --host github.com,api.github.com --variable GH_TOKEN < token.txt";

/// A shorter value turns up in answers by chance.
const SHORT_VALUE: usize = 8;

#[derive(Args)]
#[command(after_help = "Example:\n  arenite secret set OPENAI_API_KEY --host api.openai.com < key.txt")]
pub struct Options {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a secret, or change it
    #[command(after_help = SET_HELP)]
    Set {
        /// Letters, digits, underscores and hyphens
        name: String,
        /// Where it may go: NAME, *.NAME or NAME:PORT for HTTPS, or http://NAME:PORT [default: as before]
        #[arg(long, value_name = "HOST", value_delimiter = ',')]
        host: Vec<SitePattern>,
        /// The variable that has the placeholder [default: the secret's name]
        #[arg(long, value_name = "NAME")]
        variable: Option<String>,
        // Only here to be refused, by an error that does not repeat it.
        #[arg(hide = true)]
        value: Vec<String>,
    },
    /// List secrets, without their values
    #[command(visible_alias = "list", after_help = "Example:\n  arenite secret ls --json")]
    Ls(table::Form),
    /// Remove secrets; the sandboxes that have them then send only the placeholders
    #[command(visible_alias = "delete", after_help = "Example:\n  arenite secret rm OPENAI_API_KEY")]
    Rm {
        #[arg(value_name = "NAME", required = true)]
        names: Vec<String>,
    },
}

/// Where the secrets are.
enum Place<'a> {
    Server(&'a Api),
    DataFolder(Secrets),
}

impl Place<'_> {
    async fn set(&self, name: &str, set: SetSecret) -> Result<Secret> {
        match self {
            Self::Server(api) => api.collection("secrets").join(name).put(&set).await,
            Self::DataFolder(secrets) => {
                let change = secret_change_from_api(name.into(), set)?;
                Ok(secret_to_api(secrets.set(DEFAULT_WORKSPACE, change).await?))
            }
        }
    }

    async fn list(&self) -> Result<Vec<Secret>> {
        match self {
            Self::Server(api) => Ok(api.collection("secrets").get::<SecretList>().await?.secrets),
            Self::DataFolder(secrets) => {
                Ok(secrets.list(DEFAULT_WORKSPACE).await?.into_iter().map(secret_to_api).collect())
            }
        }
    }

    async fn remove(&self, name: &str) -> Result<()> {
        check_name(name)?;
        match self {
            Self::Server(api) => api.collection("secrets").join(name).delete().await?,
            Self::DataFolder(secrets) => drop(secrets.remove(DEFAULT_WORKSPACE, name).await?),
        }
        Ok(())
    }
}

pub fn main(Options { command }: Options) -> Result<u8> {
    let folder = DataDir::locate(None);
    // With a token alone, the caller means that token's workspace, which only a server knows.
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let names_a_server = is_set("ARENITE_URL") || is_set("ARENITE_TOKEN");
    if names_a_server || !matches!(ServerStatus::of(&folder), ServerStatus::Absent) {
        return with_server(async |api| run(command, Place::Server(api)).await);
    }
    let data = DataDir::open(&folder)?;
    let place = Place::DataFolder(Secrets::new(Catalog::for_command(&data), &data));
    tokio::runtime::Builder::new_current_thread().build()?.block_on(run(command, place))
}

async fn run(command: Command, place: Place<'_>) -> Result<u8> {
    match command {
        Command::Set { name, host, variable, value } => {
            ensure!(value.is_empty(), "give the value on stdin: other users can see a command's arguments");
            check_name(&name)?;
            let hosts =
                if host.is_empty() { None } else { Some(host.into_iter().map(String::from).collect()) };
            let value = read_value(&name)?;
            let is_short = value.len() < SHORT_VALUE;
            let secret = place.set(&name, SetSecret { value, hosts, variable }).await?;
            if is_short {
                streams::warn(
                    "the value is so short that its hosts' answers may have it by chance, and be changed",
                );
            }
            streams::print(secret.name)?;
            Ok(0)
        }
        Command::Ls(form) => {
            form.print(&place.list().await?, ["NAME", "VARIABLE", "HOSTS", "CHANGED"], |it| {
                [it.name.clone(), it.variable.clone(), it.hosts.join(","), table::age(&it.update_time)]
            })
        }
        Command::Rm { names } => for_each(&names, async |name| place.remove(name).await).await,
    }
}

fn read_value(name: &str) -> Result<String> {
    let mut bytes = Vec::new();
    if io::stdin().is_terminal() {
        bytes = ask_for_value(name)?;
    } else {
        // Room for UTF-16, and for space around it.
        let most = 4 * LONGEST_VALUE;
        io::stdin().take(most as u64).read_to_end(&mut bytes).context("cannot read the value on stdin")?;
        ensure!(bytes.len() < most, "invalid value for a secret: it is over 8 KiB");
    }
    let text = String::from_utf8(text::normalise(bytes)).ok().context("the value on stdin is not text")?;
    ensure!(!text.trim().is_empty(), "there is no value on stdin; pipe one in, or redirect a file");
    check_value(text.trim())?;
    Ok(text.trim().into())
}

/// The terminal is raw, so that it shows nothing, takes a line of any length, and is put right after a Ctrl-C.
fn ask_for_value(name: &str) -> Result<Vec<u8>> {
    const CTRL_C: u8 = 3;
    const CTRL_D: u8 = 4;
    const BACKSPACES: [u8; 2] = [8, 127];
    let raw_mode = RawMode::enter().context("cannot hide what is typed; give the value on stdin")?;
    write!(io::stderr(), "Type the value of {name}, which is not shown, and press Enter.\r\n")?;
    let mut value = Vec::new();
    for byte in io::stdin().lock().bytes() {
        match byte? {
            b'\r' | b'\n' | CTRL_D => break,
            CTRL_C => anyhow::bail!("interrupted; the secret is as it was"),
            byte if BACKSPACES.contains(&byte) => _ = value.pop(),
            byte => value.push(byte),
        }
    }
    drop(raw_mode);
    Ok(value)
}
