//! `snapshot` and `fork`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use arenite_api::{ForkRequest, NewSnapshot, SandboxPage, Snapshot, SnapshotList};
use arenite_builder::images::{Reference, parse_new_name};
use arenite_common::units::show_size;
use clap::{Args, Subcommand};
use reqwest::Method;

use super::api::Api;
use super::each::delete_each;
use super::{images, table};
use crate::options::SizeLimit;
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
    /// Write a snapshot's files to an OCI archive; its memory and variables stay behind
    #[command(after_help = "Example:\n  arenite snapshot save ready ready.tar")]
    Save {
        snapshot: String,
        /// A file, or - for stdout
        file: PathBuf,
        #[command(flatten)]
        size_limit: SizeLimit,
    },
    /// Make a snapshot from an archive
    #[command(after_help = "Example:\n  arenite snapshot load ready.tar ready")]
    Load {
        /// A file, an OCI layout's folder, or - for stdin
        file: PathBuf,
        snapshot: String,
        /// Replace a snapshot of that name
        #[arg(long)]
        replace: bool,
        #[command(flatten)]
        size_limit: SizeLimit,
    },
    /// Upload a snapshot's files to a registry, as an image
    #[command(after_help = "Example:\n  arenite snapshot push ready ghcr.io/team/ready:1.0")]
    Push {
        snapshot: String,
        /// Its name in the registry
        #[arg(value_name = "REF", value_parser = parse_new_name)]
        to: Reference,
        #[command(flatten)]
        size_limit: SizeLimit,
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
                for volume in &made.volumes_left_out {
                    streams::warn(format_args!(
                        "the snapshot leaves out the volume {:?}, at {:?}; mount it again with --volume",
                        volume.name, volume.destination
                    ));
                }
                streams::print(made.name)?;
                Ok(0)
            }
            Command::Save { snapshot, file, size_limit } => {
                images::save(api.collection("snapshots").join(&snapshot), &file, size_limit).await
            }
            Command::Load { file, snapshot, replace, size_limit } => {
                if file != Path::new("-") {
                    file.metadata().with_context(|| format!("cannot read {file:?}"))?;
                }
                let route = api.collection("snapshots:load").with("name", snapshot).with("replace", replace);
                let route = route.with("max_bytes", size_limit.bytes());
                let body = images::stream(move |to| images::write_archive(&file, to));
                let response = route.send(Method::POST, |post| post.body(body)).await?;
                streams::print(response.json::<Snapshot>().await?.name)?;
                Ok(0)
            }
            Command::Push { snapshot, to, size_limit } => {
                images::push(api.collection("snapshots").join(&snapshot), to, size_limit).await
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
