//! `arenite prune`.

use std::time::Duration;

use anyhow::Result;
use arenite_api::time::write_duration;
use arenite_api::{PruneReport, PruneRequest, PrunedItem};
use arenite_common::units::{parse_duration, parse_size, show_size};
use arenite_upkeep::Upkeep;

use super::confirm;
use super::target::{Target, TargetOptions, block_on};
use crate::client::table;
use crate::streams;

const EPILOGUE: &str = "No sandbox, snapshot, image or volume is ever removed.

Examples:
  arenite prune --dry-run
  arenite prune --all --yes";

#[derive(clap::Args)]
#[command(after_help = EPILOGUE)]
pub struct Options {
    /// Remove without asking
    #[arg(short, long, short_alias = 'f', alias = "force", conflicts_with = "dry_run")]
    yes: bool,
    /// Only list what would be removed
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Remove every cache that nothing is using, however recently it was used
    #[arg(short, long, conflicts_with = "unused_for")]
    all: bool,
    /// How long a cache must have gone unused [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    unused_for: Option<Duration>,
    /// Beyond this size, remove the packages that were used longest ago [default: 4G]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    package_cache: Option<u64>,
    /// Print one JSON list: what was removed with --yes, and else what would be
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetOptions,
}

pub fn main(options: Options) -> Result<u8> {
    let target = options.target.find()?;
    let unused_for = if options.all { Some(Duration::ZERO) } else { options.unused_for };
    let request = PruneRequest {
        dry_run: true,
        unused_for: unused_for.map(write_duration),
        package_cache_bytes: options.package_cache,
        only: None,
    };
    block_on(async {
        if options.json {
            return print(&prune(&target, PruneRequest { dry_run: !options.yes, ..request }).await?, true);
        }
        let planned = prune(&target, request.clone()).await?;
        if planned.is_empty() {
            streams::say("there is nothing to remove");
            return Ok(0);
        }
        print(&planned, false)?;
        let size = total(&planned);
        let is_agreed = match (options.yes, options.dry_run) {
            (true, _) => Some(true),
            (_, true) => None,
            _ => confirm::ask(&format!("Remove these, and free {size}?"))?,
        };
        if is_agreed != Some(true) {
            streams::say(format_args!("nothing was removed; with --yes, this frees {size}"));
            return Ok(0);
        }
        let only = Some(planned.into_iter().map(|item| item.id).collect());
        let removed = prune(&target, PruneRequest { dry_run: false, only, ..request }).await?;
        streams::say(format_args!("freed {}", total(&removed)));
        Ok(0)
    })
}

async fn prune(target: &Target, request: PruneRequest) -> Result<Vec<PrunedItem>> {
    let report: PruneReport = match target {
        Target::Server(api) => api.collection("prune").post(&request).await?,
        Target::Folder(data) => arenite_server::upkeep::prune(&Upkeep::without_server(data), request).await?,
    };
    Ok(report.items)
}

fn print(items: &[PrunedItem], json: bool) -> Result<u8> {
    table::print(items, json, ["WHAT", "SIZE"], |item| [item.id.clone(), show_size(item.bytes)])
}

fn total(items: &[PrunedItem]) -> String {
    show_size(items.iter().map(|item| item.bytes).fold(0, u64::saturating_add))
}
