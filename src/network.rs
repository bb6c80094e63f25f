//! The options for outbound network and for ports, which several commands share.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use arenite_sandbox::network::{Bounds, IpNet, Policy, Rule, parse_range};
use clap::{Args, ValueEnum};
use tokio::net::{TcpListener, TcpStream};

use crate::streams;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum NetworkMode {
    None,
    Public,
}

#[derive(Args, Default)]
pub struct PolicyOptions {
    /// Outbound network, where no --allow or --deny decides
    #[arg(long, value_name = "MODE", ignore_case = true)]
    pub net: Option<NetworkMode>,
    /// Permit a host, *.domain or CIDR, with or without :PORT; without --net public, only these
    #[arg(long, value_name = "HOST|CIDR", value_delimiter = ',')]
    pub allow: Vec<Rule>,
    /// Refuse a host, *.domain or CIDR, with or without :PORT; the closest rule wins
    #[arg(long, value_name = "HOST|CIDR", value_delimiter = ',')]
    pub deny: Vec<Rule>,
}

impl PolicyOptions {
    pub fn given(&self) -> bool {
        self.net.is_some() || !self.allow.is_empty() || !self.deny.is_empty()
    }

    /// `default` stands where neither `--net` nor `--allow` is given.
    pub fn policy(&self, default: NetworkMode) -> Result<Policy> {
        ensure!(
            self.allow.len() + self.deny.len() <= Policy::MOST_RULES,
            "there are over {} network rules; join some with a wildcard or a range",
            Policy::MOST_RULES
        );
        let public = match self.net {
            Some(mode) => mode == NetworkMode::Public,
            None => self.allow.is_empty() && default == NetworkMode::Public,
        };
        Ok(Policy { public, allow: self.allow.clone(), deny: self.deny.clone() })
    }
}

// Options for the host's operator alone, which no client of a server can set.
#[derive(Args, Default)]
pub struct OperatorOptions {
    /// Count this private or local range as public; --net or --allow must still permit it
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = parse_range)]
    pub allow_private: Vec<IpNet>,
}

impl OperatorOptions {
    pub fn bounds(&self, ceiling: Policy) -> Bounds {
        Bounds { ceiling, private: self.allow_private.clone() }
    }
}

/// A port of this machine's loopback, and the one inside that it leads to.
#[derive(Clone, Copy)]
pub struct Forward {
    local: u16,
    pub inside: u16,
}

impl Forward {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (local, inside) = text.split_once(':').unwrap_or((text, text));
        let local = if local.is_empty() { Ok(0) } else { local.parse() };
        match (local, inside.parse()) {
            (Ok(local), Ok(inside @ 1..)) => Ok(Self { local, inside }),
            _ => Err("write PORT or LOCAL:PORT, with ports from 1 to 65535"),
        }
    }

    /// Gives each connection to a task of `relay`, from now on. Returns the address.
    pub async fn serve<F>(
        self,
        relay: impl Fn(TcpStream) -> F + Send + 'static,
    ) -> Result<std::net::SocketAddr>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let Self { local, inside } = self;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await;
        let listener = listener
            .with_context(|| format!("cannot listen on port {local}; choose another, as in 0:{inside}"))?;
        let address = listener.local_addr()?;
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((client, _)) => {
                        let _ = client.set_nodelay(true);
                        tokio::spawn(relay(client));
                    }
                    Err(error) => {
                        streams::say(format_args!("cannot accept a connection: {error}"));
                        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
                    }
                }
            }
        });
        Ok(address)
    }
}

/// Each connection takes descriptors, and so does each of a server's sandboxes.
pub fn raise_open_file_limit() -> Result<()> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let most = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?)
}
