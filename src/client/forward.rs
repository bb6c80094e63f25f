//! `forward`: a port of this machine's loopback that leads to one inside a sandbox.

use anyhow::Result;
use arenite_api::SandboxDetails;
use clap::Args;
use reqwest::header::{CONNECTION, UPGRADE};
use reqwest::{Method, Upgraded};
use tokio::net::TcpStream;

use super::api::{Api, Route};
use crate::network::Forward;
use crate::signals::Interrupts;
use crate::streams;

#[derive(Args)]
#[command(
    after_help = "It runs until Ctrl-C. A LOCAL of 0 picks a free port.\n\nExample:\n  arenite forward dev 8080:8000"
)]
pub struct Options {
    name: String,
    #[arg(value_name = "[LOCAL:]PORT", required = true, value_parser = Forward::parse)]
    ports: Vec<Forward>,
}

impl Options {
    pub async fn run(self, api: &Api) -> Result<u8> {
        let sandbox = api.sandbox(&self.name);
        sandbox.get::<SandboxDetails>().await?;
        let mut interrupts = Interrupts::divert()?;
        for forward in self.ports {
            let tunnel = sandbox.join("ports").join(&forward.inside.to_string()).join("tunnel");
            let address = forward.serve(move |client| relay(client, tunnel.clone())).await?;
            streams::print(format_args!("Forwarding from {address} -> {}", forward.inside))?;
        }
        interrupts.next().await;
        Ok(0)
    }
}

async fn relay(mut client: TcpStream, tunnel: Route) {
    match open(&tunnel).await {
        Ok(mut app) => drop(tokio::io::copy_bidirectional(&mut client, &mut app).await),
        Err(error) => streams::say(format_args!("{error:#}")),
    }
}

async fn open(tunnel: &Route) -> Result<Upgraded> {
    let response = tunnel
        .send(Method::GET, |request| request.header(CONNECTION, "upgrade").header(UPGRADE, "tcp"))
        .await?;
    Ok(response.upgrade().await?)
}
