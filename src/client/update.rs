//! `update`.

use std::time::Duration;

use anyhow::{Result, ensure};
use arenite_api::time::write_duration;
use arenite_api::{SandboxDetails, SandboxUpdate};
use arenite_common::units::parse_duration;
use clap::Args;

use super::api::Api;
use super::tags::parse_tag;
use crate::options::{HomeOptions, LimitOptions};
use crate::streams;

const EPILOGUE: &str = "Whatever you leave out stays as it is.

Examples:
  arenite update dev --memory 8G --cpus 4
  arenite update dev --lifetime 2h --tag team=ml
  arenite update dev --idle-timeout 0 --remove-tag team";

#[derive(Args)]
#[command(after_help = EPILOGUE)]
pub struct Update {
    name: String,
    /// Stop it after this long without use; 0 is never
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    idle_timeout: Option<Duration>,
    /// Delete it this long from now; 0 is never
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    lifetime: Option<Duration>,
    /// Add a tag, or change its value
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_tag)]
    tag: Vec<(String, String)>,
    /// Remove a tag
    #[arg(long, value_name = "KEY")]
    remove_tag: Vec<String>,
    #[command(flatten)]
    limits: LimitOptions,
    #[command(flatten)]
    home: HomeOptions,
}

impl Update {
    fn is_empty(&self) -> bool {
        let has_limits = self.limits.given() || self.home.home_disk.or(self.home.home_inodes).is_some();
        let has_timeouts = self.idle_timeout.or(self.lifetime).is_some();
        !has_limits && !has_timeouts && self.tag.is_empty() && self.remove_tag.is_empty()
    }

    pub async fn run(self, api: &Api) -> Result<u8> {
        ensure!(
            !self.is_empty(),
            "say what to change, such as --memory 4G, --lifetime 2h or --tag KEY=VALUE"
        );
        let mut update = SandboxUpdate {
            memory_bytes: self.limits.memory,
            cpus: self.limits.cpus,
            pids: self.limits.pids,
            disk_bytes: self.limits.disk,
            inodes: self.limits.inodes,
            home_disk_bytes: self.home.home_disk,
            home_inodes: self.home.home_inodes,
            idle_timeout: self.idle_timeout.map(|timeout| Some(write_duration(timeout))),
            lifetime: self.lifetime.map(|lifetime| Some(write_duration(lifetime))),
            ..SandboxUpdate::default()
        };
        for (key, value) in self.tag {
            ensure!(!self.remove_tag.contains(&key), "the tag {key:?} is both set and removed; choose one");
            update.tags.insert(key, Some(value));
        }
        for key in self.remove_tag {
            ensure!(!key.contains('='), "--remove-tag takes only the key, without = and a value");
            update.tags.insert(key, None);
        }
        let updated: SandboxDetails = api.sandbox(&self.name).patch(&update).await?;
        streams::print(updated.name)?;
        Ok(0)
    }
}
