//! `df` and `prune` in the API's terms, for its routes and for the command line where no server runs.

use arenite_api::time::read_duration;
use arenite_api::{DiskReport, DiskUse, PruneReport, PruneRequest, PrunedItem};
use arenite_common::{Error, Result};
use arenite_upkeep::{PruneOptions, Pruned, Upkeep, Usage};

/// Of one workspace, or of the whole data folder.
pub async fn disk_report(upkeep: &Upkeep, workspace: Option<&str>) -> Result<DiskReport> {
    let view = |Usage { workspace, kind, count, bytes, unmeasured }| DiskUse {
        workspace,
        kind: kind.name().into(),
        count: count as u64,
        bytes,
        unmeasured: unmeasured as u64,
    };
    let usage = upkeep.usage(workspace).await?.into_iter().map(view).collect();
    let free_bytes = if workspace.is_none() { Some(upkeep.free_bytes()?) } else { None };
    Ok(DiskReport { usage, free_bytes })
}

pub async fn prune(upkeep: &Upkeep, request: PruneRequest) -> Result<PruneReport> {
    let mut options = PruneOptions {
        is_dry_run: request.dry_run,
        only: request.only.map(|ids| ids.into_iter().collect()),
        ..PruneOptions::default()
    };
    if let Some(text) = &request.unused_for {
        let invalid = || Error::invalid("invalid unused_for: write seconds, such as \"3600s\"");
        options.unused_for = read_duration(text).ok_or_else(invalid)?;
    }
    if let Some(bytes) = request.package_cache_bytes {
        options.package_cache_bytes = bytes;
    }
    let view = |Pruned { id, kind, bytes }| PrunedItem { id, kind: kind.name().into(), bytes };
    Ok(PruneReport { items: upkeep.prune(options).await?.into_iter().map(view).collect() })
}
