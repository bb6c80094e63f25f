//! `snapshot` and `fork`.

use anyhow::Result;
use arenite_api::{ForkRequest, NewSnapshot, SandboxPage, Snapshot, SnapshotList};
use arenite_common::units::show_size;
use clap::{Args, Subcommand};

use super::api::Api;
use super::each::delete_each;
use super::table;
use crate::streams;

pub fn keep_memory(files_only: bool) -> Option<bool> {
    if files_only { Some(false) } else { None }
}

pub fn warn_of_losses(not_carried: &[String]) {
    for loss in not_carried {
        streams::warn(format_args!("not carried over: {loss}"));
    }
}

#[derive(Args)]
#[command(after_help = "Example:\n  arenite snapshot create dev ready && arenite create --from ready")]
pub struct Options {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Save a sandbox's files and memory
    #[command(after_help = "Example:\n  arenite snapshot create dev ready")]
    Create {
        name: String,
        snapshot: String,
        /// Replace a snapshot of that name
        #[arg(long)]
        replace: bool,
        /// Leave out its memory
        #[arg(long)]
        files_only: bool,
    },
    /// List snapshots
    #[command(visible_alias = "list", after_help = "Example:\n  arenite snapshot ls --json")]
    Ls(table::Form),
    /// Delete snapshots; the sandboxes that were made from them keep their files
    #[command(visible_alias = "delete", after_help = "Example:\n  arenite snapshot rm ready")]
    Rm {
        #[arg(value_name = "SNAPSHOT", required = true)]
        snapshots: Vec<String>,
    },
}

impl Options {
    pub async fn run(self, api: &Api) -> Result<u8> {
        match self.command {
            Command::Create { name, snapshot, replace, files_only } => {
                let made: Snapshot = api
                    .sandbox(&name)
                    .join("snapshots")
                    .post(&NewSnapshot { name: snapshot, replace, keep_memory: keep_memory(files_only) })
                    .await?;
                warn_of_losses(&made.not_carried);
                streams::print(made.name)?;
                Ok(0)
            }
            Command::Ls(form) => {
                let SnapshotList { snapshots } = api.collection("snapshots").get().await?;
                form.print(&snapshots, ["NAME", "SOURCE", "IMAGE", "SIZE", "MEMORY", "AGE"], |it| {
                    [
                        it.name.clone(),
                        it.source.clone(),
                        it.image.clone(),
                        show_size(it.size_bytes),
                        if it.saved_memory_bytes == 0 {
                            "none".into()
                        } else {
                            show_size(it.saved_memory_bytes)
                        },
                        table::age(&it.create_time),
                    ]
                })
            }
            Command::Rm { snapshots } => delete_each(&snapshots, &api.collection("snapshots")).await,
        }
    }
}

#[derive(Args)]
#[command(
    after_help = "A fork has the files, the settings and the Python contexts. On gvisor it has every process.\n\nExample:\n  arenite fork dev --count 8"
)]
pub struct Fork {
    name: String,
    /// How many, up to 1000
    #[arg(short = 'n', long, value_name = "N", default_value_t = 1)]
    count: u32,
    /// Leave out its memory
    #[arg(long)]
    files_only: bool,
}

impl Fork {
    pub async fn run(self, api: &Api) -> Result<u8> {
        let forks: SandboxPage = api
            .sandbox(&self.name)
            .join("fork")
            .post(&ForkRequest {
                count: Some(self.count),
                timeout: None,
                keep_memory: keep_memory(self.files_only),
            })
            .await?;
        if let Some(first) = forks.sandboxes.first() {
            for warning in &first.warnings {
                streams::warn(warning);
            }
            warn_of_losses(&first.not_carried);
        }
        for fork in &forks.sandboxes {
            streams::print(&fork.name)?;
        }
        Ok(0)
    }
}
