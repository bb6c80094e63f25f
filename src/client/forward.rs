//! `forward`: a port of this machine's loopback that leads to one inside a sandbox.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use arenite_server::wire::SandboxDetails;
use clap::Args;
use reqwest::Method;
use reqwest::header::{CONNECTION, UPGRADE};
use tokio::net::{TcpListener, TcpStream};

use super::api::{Api, Route};
use crate::signals::Interrupts;
use crate::streams;

#[derive(Args)]
#[command(
    after_help = "It runs until Ctrl-C. A LOCAL of 0 picks a free port.\n\nExample:\n  arenite forward dev 8080:8000"
)]
pub struct Options {
    name: String,
    #[arg(value_name = "[LOCAL:]PORT", required = true, value_parser = parse_ports)]
    ports: Vec<(u16, u16)>,
}

fn parse_ports(text: &str) -> Result<(u16, u16), &'static str> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    let local = if local.is_empty() { Some(0) } else { local.parse().ok() };
    local
        .zip(remote.parse().ok().filter(|port| *port > 0))
        .ok_or("write PORT or LOCAL:PORT, with ports from 1 to 65535")
}

impl Options {
    pub async fn run(self, api: &Api) -> Result<u8> {
        let sandbox = api.sandbox(&self.name);
        sandbox.get::<SandboxDetails>().await?;
        let mut interrupts = Interrupts::divert()?;
        for (local, remote) in self.ports {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await;
            let listener = listener.with_context(|| {
                format!("cannot listen on port {local}; choose another, as in 0:{remote}")
            })?;
            streams::print(format_args!("Forwarding from {} -> {remote}", listener.local_addr()?))?;
            tokio::spawn(accept(listener, sandbox.join("ports").join(&remote.to_string()).join("tunnel")));
        }
        interrupts.next().await;
        Ok(0)
    }
}

async fn accept(listener: TcpListener, tunnel: Route) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(carry(client, tunnel.clone()))),
            Err(error) => {
                streams::say(format_args!("cannot accept a connection: {error}"));
                tokio::time::sleep(std::time::Duration::from_millis(500)).await;
            }
        }
    }
}

async fn carry(mut client: TcpStream, tunnel: Route) {
    let opened = async {
        Ok(tunnel
            .send(Method::GET, |request| request.header(CONNECTION, "upgrade").header(UPGRADE, "tcp"))
            .await?
            .upgrade()
            .await?)
    };
    match opened.await as Result<_> {
        Ok(mut app) => {
            let _ = client.set_nodelay(true);
            let _ = tokio::io::copy_bidirectional(&mut client, &mut app).await;
        }
        Err(error) => streams::say(format_args!("{error:#}")),
    }
}
