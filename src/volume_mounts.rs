//! `--volume`, and the volumes of the data folder for a command that has no server.

use anyhow::{Result, bail};
use arenite_catalog::{Catalog, DEFAULT_WORKSPACE};
use arenite_common::{DataDir, ErrorKind};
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
    let volumes = local_volumes(data);
    // Then `volume ls`, to which the usual error points, may list other volumes than these.
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if is_set("ARENITE_URL") || is_set("ARENITE_TOKEN") {
        for VolumeRequest { name, .. } in requests {
            if runtime.block_on(volumes.find(name)).is_err_and(|error| error.kind == ErrorKind::NotFound) {
                bail!(
                    "there is no volume {name:?} in {:?}; `run` and `mcp` cannot use one of a temporary server, a \
                     remote server or another workspace. Mount it with `arenite create`, or make it with \
                     ARENITE_URL and ARENITE_TOKEN unset",
                    data.path()
                );
            }
        }
    }
    Ok(runtime.block_on(volumes.mounts(requests))?)
}
