//! The server's options, from the command line and from `arenite.toml` in the data folder.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use arenite_engine::network::{Rule, parse_range};
use arenite_engine::units::parse_size;
use arenite_engine::{Limits, Reserve};
use arenite_server::{Config, Domain};
use clap::{Args, ValueEnum};

use crate::furnishings::FurnishingOptions;
use crate::log::{Format, LogOptions, parse_level};
use crate::network::{OperatorOptions, PolicyOptions, Reach};
use crate::options::{
    BackendChoice, HomeOptions, LimitOptions, parse_cpus, parse_disk, parse_inodes, parse_memory, parse_pids,
};

const FILE: &str = "arenite.toml";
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
    pub furnishings: FurnishingOptions,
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
        let path = data.join(FILE);
        let text = match std::fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
            bytes => String::from_utf8(arenite_engine::text::normalise(
                bytes.with_context(|| format!("cannot read {path:?}"))?,
            )),
        };
        let text = text.ok().with_context(|| format!("cannot read {path:?}: save it as UTF-8"))?;
        let table = text.parse::<toml::Table>().map_err(|error| {
            let line = error
                .span()
                .and_then(|span| text.get(..span.start))
                .map_or(1, |before| before.split('\n').count());
            anyhow!("{path:?} is not valid TOML, at line {line}: {}", error.message().trim())
        })?;
        let mut ceiling = PolicyOptions::default();
        table.iter().try_for_each(|(key, value)| {
            self.take(key, value, data, &mut ceiling)
                .map_err(|fix| anyhow!("invalid {key} in {path:?}: {fix}"))
        })?;
        // What the command line permits replaces the file's. The file's denials stay.
        if self.ceiling.net.is_none() && self.ceiling.allow.is_empty() {
            (self.ceiling.net, self.ceiling.allow) = (ceiling.net, ceiling.allow);
        }
        self.ceiling.deny.extend(ceiling.deny);
        Ok(())
    }

    fn take(
        &mut self,
        key: &str,
        value: &toml::Value,
        folder: &Path,
        ceiling: &mut PolicyOptions,
    ) -> Result<(), String> {
        fn fill<T>(option: &mut Option<T>, value: T) {
            option.get_or_insert(value);
        }
        let as_text = |value: &toml::Value| match value {
            toml::Value::String(text) => Ok(text.clone()),
            toml::Value::Integer(number) => Ok(number.to_string()),
            toml::Value::Float(number) => Ok(number.to_string()),
            _ => Err("write a string or a number".to_owned()),
        };
        let (text, switch) = (as_text(value), value.as_bool().ok_or("write true or false"));
        let list: Result<Vec<_>, _> =
            value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(as_text).collect();
        fn each<T>(list: &[String], parse: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
            let entries = list.iter().flat_map(|entry| entry.split(','));
            entries.map(|entry| parse(entry).map_err(|fix| format!("{entry:?}: {fix}"))).collect()
        }
        // A name alone is a program on PATH, or a package.
        let beside = |text: String| {
            let is_path = text.starts_with('.') || (text.contains('/') && !text.contains("://"));
            if is_path { folder.join(text).display().to_string() } else { text }
        };
        // The port and the lasting sandboxes in the file are the main server's.
        let own = !self.temporary();
        match key.to_ascii_lowercase().replace('_', "-").as_str() {
            "listen" => self.listen = self.listen.or(Some(parse_listen(&text?)?).filter(|_| own)),
            "keep-running" => self.keep_running |= switch? && own,
            "backend" => fill(&mut self.backend, BackendChoice::parse(&text?)?),
            "min-backend" => fill(&mut self.min_backend, BackendChoice::parse(&text?)?),
            "memory" => fill(&mut self.limits.memory, parse_memory(&text?)?),
            "cpus" => fill(&mut self.limits.cpus, parse_cpus(&text?)?),
            "pids" => fill(&mut self.limits.pids, parse_pids(&text?)?),
            "image" => fill(&mut self.image, text?),
            "python" => fill(&mut self.furnishings.python, beside(text?).into()),
            "with" => self.furnishings.with.extend(list?.into_iter().map(beside)),
            "mount" => self.furnishings.mount.extend(list?.iter().map(|mount| folder.join(mount).into())),
            "disk" => fill(&mut self.limits.disk, parse_disk(&text?)?),
            "inodes" => fill(&mut self.limits.inodes, parse_inodes(&text?)?),
            "home-disk" => fill(&mut self.home.home_disk, parse_disk(&text?)?),
            "home-inodes" => fill(&mut self.home.home_inodes, parse_inodes(&text?)?),
            "disk-reserve" => fill(&mut self.disk_reserve, parse_size(&text?)?),
            "memory-reserve" => fill(&mut self.memory_reserve, parse_size(&text?)?),
            "pool" => fill(&mut self.pool, parse_pool(&text?)?),
            "tls-cert" => fill(&mut self.tls_cert, folder.join(text?)),
            "tls-key" => fill(&mut self.tls_key, folder.join(text?)),
            "behind-proxy" => self.behind_proxy |= switch?,
            "tls-name" => self.tls_name.extend(list?),
            "net" => {
                ceiling.net = Some(Reach::from_str(text?.trim(), true).map_err(|_| "write none or public")?)
            }
            "allow" => {
                ceiling.allow = each(&list?, str::parse)?;
                // An empty list permits nothing.
                ceiling.net.get_or_insert(Reach::None);
            }
            "mcp-net" => fill(
                &mut self.mcp_net,
                Reach::from_str(text?.trim(), true).map_err(|_| "write none or public")?,
            ),
            "mcp-allow" if self.mcp_allow.is_empty() => self.mcp_allow = each(&list?, str::parse)?,
            "mcp-allow" => {}
            "log-format" => fill(
                &mut self.log.log_format,
                Format::from_str(text?.trim(), true).map_err(|_| "write text or json")?,
            ),
            "log-level" => fill(&mut self.log.log_level, parse_level(&text?)?),
            "deny" => ceiling.deny.extend(each(&list?, str::parse)?),
            "allow-private" => self.operator.allow_private.extend(each(&list?, parse_range)?),
            "publish-domain" => fill(&mut self.publish_domain, text?.parse()?),
            "publish-port" => {
                let port = text?.trim().parse().map_err(|_| "write a port from 1 to 65535")?;
                self.publish_port = self.publish_port.or(own.then_some(port));
            }
            _ => return Err("there is no such option; `arenite serve --help` lists them".into()),
        }
        Ok(())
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
            limits: self.limits.over(usual_limits(), Some(self.home)),
            image: self.image.clone(),
            disk_reserve: self.disk_reserve.map_or(Reserve::Usual, Reserve::Exactly),
            tls_names: self.tls_name.clone(),
            certificate: self.tls_cert.clone().zip(self.tls_key.clone()),
            behind_proxy: self.behind_proxy,
            network: self.operator.bounds(self.ceiling.policy(Reach::Public)?),
            publish_domain: self.publish_domain.clone(),
            publish_port: self.publish_port,
            pool: self.pool.unwrap_or(POOL),
            mcp_network: for_mcp.policy(Reach::None)?,
        })
    }
}
