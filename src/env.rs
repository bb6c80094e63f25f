//! `arenite env`: what the SDKs need in order to reach a running server.

use std::collections::BTreeMap;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use arenite_common::{DataDir, write_private};
use arenite_node::ServerStatus;
use arenite_server::Address;
use clap::{Args, ValueEnum};
use reqwest::Url;

use crate::streams;

const EPILOGUE: &str = "Examples:
  eval \"$(arenite env)\"
  arenite env --profile >> ~/.databrickscfg
  arenite env --url https://lab.example.com:7457 --export for-laptop";

#[derive(Args)]
#[command(after_help = EPILOGUE)]
pub struct Options {
    /// The server's data folder [default: ARENITE_DATA_DIR, else $XDG_DATA_HOME/arenite]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long, conflicts_with_all = ["profile", "export"])]
    json: bool,
    /// Print nothing if no server is running, and do not wait for one to appear
    #[arg(long)]
    if_running: bool,
    /// Print only one SDK's variables
    #[arg(long, value_name = "SDK", ignore_case = true)]
    only: Option<Sdk>,
    /// Print a section for ~/.databrickscfg, which leaves other Databricks clients alone
    #[arg(long, conflicts_with_all = ["only", "export"])]
    profile: bool,
    /// The address by which the client reaches the server
    #[arg(long, value_parser = parse_url)]
    url: Option<String>,
    /// Print a workspace's token, as from `arenite token create`, in place of the owner's
    #[arg(long)]
    token: Option<String>,
    /// Write the variables and the trusted roots here, for use on another machine
    #[arg(long, value_name = "DIR", requires = "url")]
    export: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Sdk {
    Databricks,
    Concave,
    E2b,
}

pub fn parse_url(text: &str) -> Result<String, &'static str> {
    match Url::parse(text.trim()) {
        Ok(url) if ["http", "https"].contains(&url.scheme()) && url.has_host() => {
            Ok(url.as_str().trim_end_matches('/').to_owned())
        }
        _ => Err("write an address such as https://lab.example.com:7457"),
    }
}

const ROOTS: &str = "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH";

/// Where Python's `ssl`, `requests` and Node look for authorities.
const OTHER_ROOTS: [&str; 3] = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"];

pub fn variables(
    Address { url, token, roots }: &Address,
    only: Option<Sdk>,
) -> BTreeMap<&'static str, String> {
    let roots = &roots.display().to_string();
    let port = Url::parse(url).ok().and_then(|url| url.port_or_known_default()).unwrap_or_default();
    let all = [
        (None, "ARENITE_URL", url),
        (None, "ARENITE_TOKEN", token),
        (Some(Sdk::Databricks), "DATABRICKS_HOST", url),
        (Some(Sdk::Databricks), "DATABRICKS_TOKEN", token),
        // Otherwise the user's other credentials would win.
        (Some(Sdk::Databricks), "DATABRICKS_AUTH_TYPE", &"pat".into()),
        (Some(Sdk::Databricks), ROOTS, roots),
        (Some(Sdk::Concave), "CONCAVE_SANDBOX_BASE_URL", url),
        (Some(Sdk::Concave), "CONCAVE_SANDBOX_API_KEY", token),
        (Some(Sdk::E2b), "E2B_API_URL", url),
        (Some(Sdk::E2b), "E2B_SANDBOX_URL", url),
        (Some(Sdk::E2b), "E2B_VOLUME_API_URL", url),
        (Some(Sdk::E2b), "E2B_API_KEY", token),
        // In HTTP/1.1 each running command holds one, and the Python SDK would stop at 200.
        (Some(Sdk::E2b), "E2B_MAX_CONNECTIONS", &"10000".into()),
        (Some(Sdk::E2b), "E2B_DOMAIN", &format!("{}:{port}", arenite_server::LOCAL_DOMAIN)),
    ];
    let mut variables = BTreeMap::new();
    for (sdk, name, value) in all {
        if only.is_none() || sdk == only {
            variables.insert(name, value.clone());
        }
    }
    if url.starts_with("https:") {
        for name in OTHER_ROOTS {
            variables.insert(name, roots.clone());
        }
    }
    variables
}

/// Waits for a server that is starting, as just after `arenite serve &`, and through a restart.
pub fn find_server(data_dir: Option<&Path>) -> Result<Address> {
    let data = DataDir::locate(data_dir);
    let mut since = Instant::now();
    let mut saw_shutdown = false;
    loop {
        if let Some(address) = Address::find(&data) {
            return Ok(address);
        }
        match ServerStatus::of(&data) {
            ServerStatus::ShuttingDown => {
                if !saw_shutdown {
                    streams::say(SHUTTING_DOWN);
                }
                since = Instant::now();
                saw_shutdown = true;
            }
            ServerStatus::Running if since.elapsed() > Duration::from_secs(120) => {
                bail!("the server on {data:?} is still starting; its log may say why")
            }
            ServerStatus::Absent if saw_shutdown && since.elapsed() > Duration::from_secs(3) => {
                bail!("the server on {data:?} has shut down; start it again with `arenite serve`")
            }
            ServerStatus::Absent if !saw_shutdown && since.elapsed() > Duration::from_millis(500) => {
                bail!("no server is running on {data:?}; start one with `arenite serve`")
            }
            _ => {}
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Whether `ARENITE_URL` names a server, or one has the data folder. This does not wait for one to appear.
pub fn has_server() -> bool {
    let data = DataDir::locate(None);
    std::env::var_os("ARENITE_URL").is_some_and(|url| !url.is_empty())
        || Address::find(&data).is_some()
        || !matches!(ServerStatus::of(&data), ServerStatus::Absent)
}

pub const SHUTTING_DOWN: &str = "the server is shutting down and saving its sandboxes; waiting for it";

fn export_line(name: &str, value: &str) -> String {
    format!("export {name}='{}'", value.replace('\'', r"'\''"))
}

pub fn main(options: Options) -> Result<u8> {
    let data = DataDir::locate(options.data_dir.as_deref());
    if options.if_running && ServerStatus::of(&data) == ServerStatus::Absent {
        return Ok(0);
    }
    let mut address = find_server(options.data_dir.as_deref())?;
    address.url = options.url.unwrap_or(address.url);
    address.token = options.token.unwrap_or(address.token);
    let variables = variables(&address, options.only);
    if let Some(folder) = options.export {
        export(&folder, &address, &variables).with_context(|| format!("cannot write to {folder:?}"))?;
        streams::say(format_args!(
            "copy {folder:?}, which holds the token, to the other machine, and there run: . {}",
            folder.join("env.sh").display()
        ));
    } else if options.profile {
        // The SDK's profiles have no field for gRPC's roots.
        let streaming = export_line(ROOTS, &address.roots.display().to_string());
        let Address { url, token, .. } = address;
        streams::print(format_args!(
            "\n[arenite]\n# Streaming commands also need: {streaming}\nhost = {url}\ntoken = {token}\nauth_type = pat"
        ))?;
    } else if options.json {
        streams::print(serde_json::to_string(&variables)?)?;
    } else {
        streams::print(
            variables.iter().map(|(name, value)| export_line(name, value)).collect::<Vec<_>>().join("\n"),
        )?;
    }
    Ok(0)
}

fn export(folder: &Path, address: &Address, variables: &BTreeMap<&str, String>) -> std::io::Result<()> {
    // bash names a sourced file in BASH_SOURCE, and zsh in $0. In any other shell, source it from its folder.
    let mut script = String::from(
        "arenite_dir=$(CDPATH= cd -- \"$(dirname -- \"${BASH_SOURCE:-$0}\")\" && pwd)\n[ -f \"$arenite_dir/roots.pem\" ] || arenite_dir=$PWD\n",
    );
    for (name, value) in variables {
        let is_roots = *name == ROOTS || OTHER_ROOTS.contains(name);
        script += &if is_roots {
            format!("export {name}=\"$arenite_dir/roots.pem\"\n")
        } else {
            export_line(name, value) + "\n"
        };
    }
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    write_private(&folder.join("roots.pem"), &std::fs::read(&address.roots)?)?;
    write_private(&folder.join("env.sh"), (script + "unset arenite_dir\n").as_bytes())
}
