//! The server's options, and the configuration that they come to.

mod file;

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use arenite_builder::build::DEFAULT_BUILD_TIMEOUT;
use arenite_catalog::Retention;
use arenite_common::DataDir;
use arenite_common::units::parse_size;
use arenite_node::{NodeConfig, PoolSize};
use arenite_sandbox::network::Rule;
use arenite_sandbox::{Backend, Backends, Reserve};
use arenite_server::{Config, Domain};
use clap::{Args, FromArgMatches};

use crate::host_resources::HostResourceOptions;
use crate::log::LogOptions;
use crate::network::{NetworkMode, OperatorOptions, PolicyOptions};
use crate::options::{BackendChoice, CellOptions, HomeOptions, LimitOptions, server_default_limits};
use crate::settings;

const PORT: u16 = 7457;

const EPILOGUE: &str =
    "Options may also stand in arenite.toml in the data folder, as in `listen = \"127.0.0.1:9000\"`.
The limits are the defaults of its sandboxes: 8G of memory, 4 CPUs, 4096 processes, and 10G beside the home.
--net, --allow and --deny bound every sandbox, whatever its own policy; by default, to what is public.

Examples:
  arenite serve
  arenite serve -- python agent.py";

#[derive(Args)]
#[command(after_help = EPILOGUE)]
pub struct Options {
    /// Port 0 picks a free one [default: 127.0.0.1:7457, or a free port with a COMMAND]
    #[arg(long, value_name = "ADDRESS", value_parser = parse_listen)]
    listen: Option<SocketAddr>,
    /// Where sandboxes are kept [default: ARENITE_DATA_DIR, else $XDG_DATA_HOME/arenite]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// auto, native, gvisor, docker or process; auto never takes process here
    #[arg(long, value_parser = BackendChoice::parse)]
    pub backend: Option<BackendChoice>,
    /// The weakest that a client may choose: gvisor, native, docker or process, in that order [default: --backend]
    #[arg(long, value_name = "BACKEND", value_parser = BackendChoice::parse)]
    pub min_backend: Option<BackendChoice>,
    /// The root file system of a sandbox whose creator names none [default: host]
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    #[command(flatten)]
    pub resources: HostResourceOptions,
    #[command(flatten)]
    limits: LimitOptions,
    #[command(flatten)]
    home: HomeOptions,
    /// Free disk that no sandbox may use [default: a tenth of the disk, and 1G at most]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    disk_reserve: Option<u64>,
    /// Start no sandbox while less memory is free [default: a twentieth of what is free at the start, from 64M to 1G]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory_reserve: Option<u64>,
    /// How long the build of an image or a template may take [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = crate::options::parse_build_timeout)]
    pub build_timeout: Option<std::time::Duration>,
    /// How long events are kept [default: 30d]
    #[arg(long, value_name = "DURATION", value_parser = parse_event_retention)]
    event_retention: Option<std::time::Duration>,
    /// How much each workspace's events and transcripts may take [default: 128M]
    #[arg(long, value_name = "SIZE", value_parser = parse_event_space)]
    event_space: Option<u64>,
    #[command(flatten)]
    cells: CellOptions,
    /// How many sandboxes are started before anyone asks; `auto` is 4, and up to 256 after a burst [default: auto]
    #[arg(long, value_name = "N", value_parser = parse_pool)]
    pool: Option<PoolSize>,
    #[command(flatten)]
    ceiling: PolicyOptions,
    #[command(flatten)]
    operator: OperatorOptions,
    /// Serve published ports under this wildcard domain, which must lead to this server
    #[arg(long, value_name = "DOMAIN")]
    publish_domain: Option<Domain>,
    /// Without a domain, serve them on this second port [default: the last one used, else a free one]
    #[arg(long, value_name = "PORT", value_parser = parse_port)]
    publish_port: Option<u16>,
    /// Outbound network of the sandboxes that are made through /mcp [default: none]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    mcp_net: Option<NetworkMode>,
    /// Permit those a host, *.domain or CIDR
    #[arg(long, value_name = "HOST|CIDR", value_delimiter = ',')]
    mcp_allow: Vec<Rule>,
    #[command(flatten)]
    pub log: LogOptions,
    /// Leave the sandboxes running at exit, for the next server to adopt
    #[arg(long)]
    pub keep_running: bool,
    /// A host name or address by which other machines reach this server
    #[arg(long, value_name = "NAME")]
    tls_name: Vec<String>,
    /// Your own certificate chain, in PEM
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Take plain HTTP from other machines, as from a proxy that ends TLS
    #[arg(long)]
    behind_proxy: bool,
    /// Run this on the host with the variables of `arenite env`, then stop
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

fn parse_pool(text: &str) -> Result<PoolSize, &'static str> {
    match text.trim().parse() {
        Ok(size @ 0..=256) => Ok(PoolSize::Fixed(size)),
        _ if text.trim().eq_ignore_ascii_case("auto") => Ok(PoolSize::Auto),
        _ => Err("write auto, or a whole number from 0 to 256"),
    }
}

fn parse_event_retention(text: &str) -> Result<std::time::Duration, String> {
    match arenite_common::units::parse_duration(text)? {
        age if age.as_secs() == 0 => Err("keep events for at least 1s".into()),
        age => Ok(age),
    }
}

fn parse_event_space(text: &str) -> Result<u64, String> {
    match parse_size(text)? {
        ..65_536 => Err("give events at least 64K".into()),
        bytes => Ok(bytes),
    }
}

fn parse_port(text: &str) -> Result<u16, &'static str> {
    text.trim().parse().map_err(|_| "write a port from 1 to 65535")
}

fn parse_listen(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return Ok(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port));
    }
    if let Ok(ip) = text.parse::<IpAddr>() {
        return Ok(SocketAddr::new(ip, PORT));
    }
    if let Ok(addresses) = text.to_socket_addrs()
        && let Some(address) = addresses.min_by_key(SocketAddr::is_ipv6)
    {
        return Ok(address);
    }
    Err(format!("write HOST:PORT, such as 127.0.0.1:{PORT}"))
}

impl Options {
    /// Whether the sandboxes go when the server does.
    pub fn temporary(&self) -> bool {
        !self.command.is_empty() && self.data_dir.is_none()
    }

    /// Adds what the environment and `arenite.toml` say, in that order after the command line.
    pub fn complete(self, data: &Path) -> Result<Self> {
        if self.temporary() && self.keep_running {
            bail!("--keep-running needs sandboxes that last; add --data-dir");
        }
        let backend = BackendChoice::or_from_environment(self.backend)?;
        let after_serve: Vec<_> = std::env::args_os().skip(2).collect();
        let options = Self::with_file(&after_serve, data, self.temporary())?;
        Ok(Self { backend: backend.or(options.backend), ..options })
    }

    fn with_file(command_line: &[OsString], data: &Path, is_temporary: bool) -> Result<Self> {
        let parser = settings::parser::<Self>();
        let given = parser.clone().try_get_matches_from(command_line)?;
        let from_file = file::arguments(data, &parser, &given, is_temporary)?;
        // In a list, the command line's entries come first.
        let end = command_line.iter().position(|word| word == "--").unwrap_or(command_line.len());
        let mut arguments = command_line[..end].to_vec();
        arguments.extend(from_file.into_iter().map(OsString::from));
        arguments.extend_from_slice(&command_line[end..]);
        Ok(Self::from_arg_matches(&parser.try_get_matches_from(arguments)?)?)
    }

    /// Installs the packages of `--with`, which takes a process with one thread.
    pub fn node(&self, data: &DataDir) -> Result<NodeConfig> {
        let network = self.operator.bounds(self.ceiling.policy(NetworkMode::Public)?);
        let usual = self.backend.and_then(|choice| choice.0);
        let weakest = self.min_backend.and_then(|choice| choice.0);
        let installs_on = if usual.is_none() && weakest > Some(Backend::Native) { weakest } else { usual };
        let limits = self.limits.over(server_default_limits(), Some(self.home));
        Ok(NodeConfig {
            backends: Backends { usual, weakest },
            defaults: self.cells.over(self.resources.for_server(
                limits,
                self.image.clone(),
                installs_on,
                &network.private,
                data,
            )?)?,
            network,
            disk_reserve: self.disk_reserve.map_or(Reserve::Usual, Reserve::Exactly),
            memory_reserve: self.memory_reserve,
            build_timeout: self.build_timeout.unwrap_or(DEFAULT_BUILD_TIMEOUT),
            events: Retention {
                age: self.event_retention.unwrap_or(Retention::default().age),
                bytes: self.event_space.unwrap_or(Retention::default().bytes),
            },
        })
    }

    fn check_tls(&self) -> Result<()> {
        if self.tls_cert.is_some() != self.tls_key.is_some() {
            bail!("--tls-cert and --tls-key go together; give both");
        }
        for name in &self.tls_name {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-*:".contains(&byte);
            if name.is_empty() || !name.bytes().all(is_allowed) {
                bail!("{name:?} is not a host name; give --tls-name a name or an address alone");
            }
        }
        let has_tls = self.behind_proxy || self.tls_cert.is_some() || !self.tls_name.is_empty();
        if let Some(address) = self.listen
            && !address.ip().to_canonical().is_loopback()
            && !has_tls
        {
            bail!(
                "listening on {address}, beyond loopback, needs TLS; give --tls-name, or --tls-cert and --tls-key, \
                 or --behind-proxy if a proxy ends TLS"
            );
        }
        Ok(())
    }

    pub fn server(&self) -> Result<Config> {
        self.check_tls()?;
        let for_mcp = PolicyOptions { net: self.mcp_net, allow: self.mcp_allow.clone(), deny: Vec::new() };
        Ok(Config {
            listen: self.listen.unwrap_or(SocketAddr::new(
                Ipv4Addr::LOCALHOST.into(),
                if self.command.is_empty() { PORT } else { 0 },
            )),
            tls_names: self.tls_name.clone(),
            certificate: self.tls_cert.clone().zip(self.tls_key.clone()),
            behind_proxy: self.behind_proxy,
            publish_domain: self.publish_domain.clone(),
            publish_port: self.publish_port,
            pool: self.pool.unwrap_or(PoolSize::Auto),
            mcp_network: for_mcp.policy(NetworkMode::None)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(file: &str, command_line: &str, is_temporary: bool) -> (Options, PathBuf) {
        let data = std::env::temp_dir().join(arenite_common::sandbox_id());
        std::fs::create_dir(&data).expect("a folder");
        std::fs::write(data.join("arenite.toml"), file).expect("a file");
        let command_line: Vec<_> = command_line.split_whitespace().map(OsString::from).collect();
        let options = Options::with_file(&command_line, &data, is_temporary);
        std::fs::remove_dir_all(&data).expect("removal");
        (options.expect("valid options"), data)
    }

    #[test]
    fn the_command_line_overrides_values_and_adds_to_lists() {
        let file = "POOL = 1\nimage = '-a'\ntls_name = ['b']\nbehind-proxy = true\nlog-format = ' JSON'";
        let (options, _) = read(file, "--pool 2 --tls-name a --behind-proxy -- echo --pool", false);
        assert_eq!((options.pool, options.image.as_deref()), (Some(PoolSize::Fixed(2)), Some("-a")));
        assert_eq!(options.tls_name, ["a", "b"]);
        assert_eq!(options.command, ["echo", "--pool"]);
        assert!(options.behind_proxy && options.log.is_json());
    }

    #[test]
    fn the_command_line_replaces_permissions_and_keeps_denials() {
        let policy = |file, command_line| {
            let policy =
                read(file, command_line, false).0.ceiling.policy(NetworkMode::Public).expect("a policy");
            (policy.public, policy.allow.len(), policy.deny.len())
        };
        let file = "net = 'public'\nallow = 'a.test,b.test'\ndeny = ['c.test']";
        assert_eq!(policy(file, ""), (true, 2, 1));
        assert_eq!(policy(file, "--allow d.test --deny e.test"), (false, 1, 2));
        assert_eq!(policy(file, "--net none"), (false, 0, 1));
        assert_eq!(policy("allow = []", ""), (false, 0, 0));
        assert_eq!(policy("", ""), (true, 0, 0));
    }

    #[test]
    fn paths_are_relative_to_the_file_and_names_stay_names() {
        let file = "tls-cert = 'a.pem'\nmount = 'b:/b'\npython = 'python3'\nwith = ['six', './c']";
        let (options, data) = read(file, "", false);
        assert_eq!(options.tls_cert, Some(data.join("a.pem")));
        assert_eq!(options.resources.mount, [data.join("b:/b")]);
        assert_eq!(options.resources.python, Some("python3".into()));
        assert_eq!(options.resources.with, ["six".into(), data.join("./c").display().to_string()]);
    }

    #[test]
    fn a_temporary_server_ignores_the_main_servers_keys() {
        for is_temporary in [false, true] {
            let (options, _) =
                read("listen = 9000\npublish-port = 9001\nkeep-running = true", "", is_temporary);
            let taken = [options.listen.is_some(), options.publish_port.is_some(), options.keep_running];
            assert_eq!(taken, [!is_temporary; 3]);
        }
    }
}
