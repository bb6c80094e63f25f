//! `net`, `publish` and `unpublish`.

use anyhow::Result;
use arenite_api::{Empty, Network, Publication, Withdrawal};
use arenite_server::convert::{policy_from_api, policy_to_api};
use clap::Args;

use super::api::{Api, Route};
use super::table;
use crate::network::{NetworkMode, PolicyOptions};
use crate::streams;

const EPILOGUE: &str = "--net and --allow replace the whole policy. --deny alone replaces only the deny list.

Examples:
  arenite net dev
  arenite net dev --allow pypi.org,files.pythonhosted.org
  arenite net dev --net none";

#[derive(Args)]
#[command(after_help = EPILOGUE)]
pub struct Net {
    name: String,
    #[command(flatten)]
    policy: PolicyOptions,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Net {
    pub async fn run(self, api: &Api) -> Result<u8> {
        let route = api.sandbox(&self.name).join("network");
        let mut network: Network = route.get().await?;
        if self.policy.given() {
            let mut policy = policy_to_api(&self.policy.policy(NetworkMode::None)?);
            if self.policy.net.is_none() && self.policy.allow.is_empty() {
                (policy.public, policy.allow) = (network.policy.public, network.policy.allow);
            }
            network = route.put(&policy).await?;
        }
        if self.json {
            streams::print(serde_json::to_string(&network)?)?;
            return Ok(0);
        }
        streams::print(format_args!("policy: {}", policy_from_api("", &network.policy)?))?;
        if let Some(ceiling) = &network.ceiling {
            streams::print(format_args!("the server's ceiling: {}", policy_from_api("", ceiling)?))?;
        }
        if network.refused.is_empty() {
            return Ok(0);
        }
        table::print(&network.refused, false, ["REFUSED", "PROTOCOL", "TIMES", "AGE", "REASON"], |refused| {
            let count = refused.count.to_string();
            let age = table::age(&refused.last_time);
            [refused.destination.clone(), refused.protocol.clone(), count, age, refused.reason.clone()]
        })
    }
}

#[derive(Args)]
pub struct Port {
    name: String,
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
}

impl Port {
    fn route(&self, api: &Api) -> Route {
        api.sandbox(&self.name).join("ports").join(&self.port.to_string())
    }

    pub async fn publish(self, api: &Api) -> Result<u8> {
        let Publication { url } = self.route(api).join("publish").post(&Empty {}).await?;
        streams::print(url)?;
        Ok(0)
    }

    pub async fn unpublish(self, api: &Api) -> Result<u8> {
        let Withdrawal { was_published } = self.route(api).join("unpublish").post(&Empty {}).await?;
        if !was_published {
            streams::say(format_args!("port {} was not published", self.port));
        }
        Ok(0)
    }
}
