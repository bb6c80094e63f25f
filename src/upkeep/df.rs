//! `arenite df`.

use anyhow::Result;
use arenite_api::{DiskReport, DiskUse};
use arenite_common::units::show_size;
use arenite_upkeep::Upkeep;

use super::target::{Target, TargetOptions, block_on};
use crate::client::table;
use crate::streams;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  arenite df --json")]
pub struct Options {
    /// Print one JSON list
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetOptions,
}

pub fn main(options: Options) -> Result<u8> {
    let target = options.target.find()?;
    let DiskReport { usage, free_bytes } = block_on(async {
        match target {
            Target::Server(api) => api.collection("disk-usage").get().await,
            Target::Folder(data) => {
                Ok(arenite_server::upkeep::disk_report(&Upkeep::without_server(&data), None).await?)
            }
        }
    })?;
    table::print(&usage, options.json, ["WORKSPACE", "KIND", "COUNT", "SIZE"], row)?;
    if !options.json {
        let total = show_size(usage.iter().map(|it| it.bytes).fold(0, u64::saturating_add));
        let free = free_bytes.map(|bytes| format!(", and {} is free", show_size(bytes)));
        streams::print(format_args!("\n{total} in all{}", free.unwrap_or_default()))?;
    }
    Ok(0)
}

fn row(DiskUse { workspace, kind, count, bytes, unmeasured }: &DiskUse) -> [String; 4] {
    let mut size = show_size(*bytes);
    if *unmeasured > 0 {
        size += &format!(", and {unmeasured} that cannot be read");
    }
    [workspace.clone().unwrap_or("-".into()), kind.clone(), count.to_string(), size]
}
