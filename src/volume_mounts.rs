//! `--volume`, and the volumes of the data folder for a command that has no server.

use anyhow::Result;
use arenite_catalog::{Catalog, DEFAULT_WORKSPACE};
use arenite_common::DataDir;
use arenite_node::{VolumeRequest, Volumes};
use arenite_sandbox::Mount;
use clap::Args;

#[derive(Args)]
pub struct VolumeOptions {
    /// Mount a volume, writable unless :ro
    #[arg(short = 'v', long = "volume", value_name = "NAME:DST[:ro]", value_parser = parse)]
    pub requests: Vec<VolumeRequest>,
}

fn parse(text: &str) -> Result<VolumeRequest, String> {
    VolumeRequest::parse(text).map_err(|error| error.message)
}

/// The owner's.
pub fn local_volumes(data: &DataDir) -> Volumes {
    Volumes::new(data.path(), Catalog::for_command(data), DEFAULT_WORKSPACE)
}

/// This starts no thread, since a process that has had any can no longer launch a sandbox.
pub fn local_mounts(requests: &[VolumeRequest], data: &DataDir) -> Result<Vec<Mount>> {
    if requests.is_empty() {
        return Ok(Vec::new());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    Ok(runtime.block_on(local_volumes(data).mounts(requests))?)
}
