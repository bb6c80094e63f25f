//! The server's options, and the configuration that they come to.

mod file;

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use arenite_builder::build::USUAL_BUILD_TIMEOUT;
use arenite_common::DataDir;
use arenite_common::units::parse_size;
use arenite_node::NodeConfig;
use arenite_sandbox::network::Rule;
use arenite_sandbox::{Backend, Backends, Limits, Reserve};
use arenite_server::{Config, Domain};
use clap::Args;

use crate::host_resources::HostResourceOptions;
use crate::log::LogOptions;
use crate::network::{OperatorOptions, PolicyOptions, Reach};
use crate::options::{BackendChoice, HomeOptions, LimitOptions};

const PORT: u16 = 7457;
const POOL: usize = 4;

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
    #[arg(long, value_name = "DURATION", value_parser = crate::image::parse_build_timeout)]
    pub build_timeout: Option<std::time::Duration>,
    /// How many sandboxes are started before anyone asks [default: 4]
    #[arg(long, value_name = "N", value_parser = parse_pool)]
    pool: Option<usize>,
    #[command(flatten)]
    ceiling: PolicyOptions,
    #[command(flatten)]
    operator: OperatorOptions,
    /// Serve published ports under this wildcard domain, which must lead to this server
    #[arg(long, value_name = "DOMAIN")]
    publish_domain: Option<Domain>,
    /// Without a domain, serve them on this second port [default: the last one used, else a free one]
    #[arg(long, value_name = "PORT")]
    publish_port: Option<u16>,
    /// Outbound network of the sandboxes that are made through /mcp [default: none]
    #[arg(long, value_name = "REACH", ignore_case = true)]
    mcp_net: Option<Reach>,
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

pub fn usual_limits() -> Limits {
    let cores = std::thread::available_parallelism().map_or(4, usize::from).min(4);
    Limits::by_default(8 << 30, Some(cores as f64), 4096)
}

fn parse_pool(text: &str) -> Result<usize, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|size| *size <= 256)
        .ok_or_else(|| "write a whole number from 0 to 256".into())
}

fn parse_listen(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let port_alone = text
        .strip_prefix(':')
        .unwrap_or(text)
        .parse()
        .ok()
        .map(|port| SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port));
    let host_alone = || text.parse::<IpAddr>().ok().map(|ip| SocketAddr::new(ip, PORT));
    let both = || text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    port_alone
        .or_else(host_alone)
        .or_else(both)
        .ok_or_else(|| format!("write HOST:PORT, such as 127.0.0.1:{PORT}"))
}

impl Options {
    /// Whether the sandboxes go when the server does.
    pub fn temporary(&self) -> bool {
        !self.command.is_empty() && self.data_dir.is_none()
    }

    /// Fills in what the command line and the environment left open.
    pub fn complete(&mut self, data: &Path) -> Result<()> {
        if self.temporary() && self.keep_running {
            bail!("--keep-running needs sandboxes that last; add --data-dir");
        }
        self.backend = BackendChoice::or_from_environment(self.backend)?;
        self.read_file(data)
    }

    /// Installs the packages of `--with`, which takes a process with one thread.
    pub fn node(&self, data: &DataDir) -> Result<NodeConfig> {
        let network = self.operator.bounds(self.ceiling.policy(Reach::Public)?);
        let [usual, weakest] = [self.backend, self.min_backend].map(|choice| choice?.0);
        let installs_on = usual.or(weakest.filter(|weakest| *weakest > Backend::Native));
        let limits = self.limits.over(usual_limits(), Some(self.home));
        Ok(NodeConfig {
            backends: Backends { usual, weakest },
            defaults: self.resources.for_server(
                limits,
                self.image.clone(),
                installs_on,
                &network.private,
                data,
            )?,
            network,
            disk_reserve: self.disk_reserve.map_or(Reserve::Usual, Reserve::Exactly),
            memory_reserve: self.memory_reserve,
            build_timeout: self.build_timeout.unwrap_or(USUAL_BUILD_TIMEOUT),
        })
    }

    pub fn server(&self) -> Result<Config> {
        if self.tls_cert.is_some() != self.tls_key.is_some() {
            bail!("--tls-cert and --tls-key go together; give both");
        }
        let plausible = |name: &&String| {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-*:".contains(&byte))
        };
        if let Some(name) = self.tls_name.iter().find(|name| !plausible(name)) {
            bail!("{name:?} is not a host name; give --tls-name a name or an address alone");
        }
        let is_guarded = self.behind_proxy || self.tls_cert.is_some() || !self.tls_name.is_empty();
        if let Some(wide) =
            self.listen.filter(|address| !address.ip().to_canonical().is_loopback() && !is_guarded)
        {
            bail!(
                "listening on {wide}, beyond loopback, needs TLS; give --tls-name, or --tls-cert and --tls-key, \
                 or --behind-proxy if a proxy ends TLS"
            );
        }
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
            pool: self.pool.unwrap_or(POOL),
            mcp_network: for_mcp.policy(Reach::None)?,
        })
    }
}
