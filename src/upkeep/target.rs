//! Whether a command goes to a server, or to a data folder that has none.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use arenite_common::DataDir;
use arenite_node::ServerStatus;

use crate::client::Api;

#[derive(clap::Args)]
pub struct TargetOptions {
    /// The data folder [default: the server in ARENITE_URL, else ARENITE_DATA_DIR, else $XDG_DATA_HOME/arenite]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

pub enum Target {
    Server(Api),
    Folder(DataDir),
}

impl TargetOptions {
    pub fn find(&self) -> Result<Target> {
        let chosen = self.data_dir.as_deref();
        let folder = DataDir::locate(chosen);
        let has_server = ServerStatus::of(&folder) != ServerStatus::Absent;
        if chosen.is_none()
            && (has_server || std::env::var_os("ARENITE_URL").is_some_and(|url| !url.is_empty()))
        {
            return Ok(Target::Server(Api::connect()?));
        }
        if has_server {
            let address = crate::env::find_server(chosen)?;
            return Ok(Target::Server(Api::new(&address.url, &address.token)?));
        }
        // A slip in the path must not make an empty folder, and a backup of that.
        ensure!(folder.join("format").exists(), "there is no data folder at {folder:?}");
        Ok(Target::Folder(DataDir::open(&folder)?))
    }
}

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(work);
    // A thread may be stuck on a pipe.
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}
