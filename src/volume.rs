//! `arenite volume`: on the server if there is one, else straight on the data folder.

use anyhow::Result;
use arenite_api::{NewVolume, Volume, VolumeList};
use arenite_common::DataDir;
use arenite_common::units::{parse_size, show_size};
use arenite_node::Volumes;
use arenite_server::convert::volume_to_api;
use clap::{Args, Subcommand};

use crate::client::each::for_each;
use crate::client::{Api, is_not_found, table, with_server};
use crate::streams;
use crate::volume_mounts::local_volumes;

#[derive(Args)]
#[command(after_help = "Example:\n  arenite volume create data && arenite create dev --volume data:/data")]
pub struct Options {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Create an empty volume, and print its name
    #[command(after_help = "Example:\n  arenite volume create data --size 50G")]
    Create {
        /// Letters, digits, hyphens, underscores and dots
        name: String,
        /// The most that it can hold [default: 10G]
        #[arg(long, value_parser = parse_size, allow_hyphen_values = true)]
        size: Option<u64>,
        /// Who owns what `cp` writes there: root, user, sandbox-agent or UID[:GID] [default: sandbox-agent]
        #[arg(short, long)]
        user: Option<String>,
    },
    /// List volumes, with what they hold and which sandboxes mount them
    #[command(visible_alias = "list", after_help = "Example:\n  arenite volume ls --json")]
    Ls(table::Form),
    /// Remove volumes that are not in use, with their files
    #[command(visible_alias = "delete", after_help = "Example:\n  arenite volume rm data")]
    Rm {
        /// Succeed for a volume that does not exist
        #[arg(short, long)]
        force: bool,
        #[arg(value_name = "NAME", required = true)]
        names: Vec<String>,
    },
}

enum Store<'a> {
    Server(&'a Api),
    DataFolder(Volumes),
}

impl Store<'_> {
    async fn create(&self, new: NewVolume) -> Result<()> {
        match self {
            Self::Server(api) => api.collection("volumes").post_only(&new).await,
            Self::DataFolder(volumes) => {
                let NewVolume { name, size_bytes, user } = new;
                volumes.create(arenite_node::NewVolume { name, size_bytes, user }).await?;
                Ok(())
            }
        }
    }

    async fn list(&self, with_usage: bool) -> Result<Vec<Volume>> {
        match self {
            Self::Server(api) => {
                Ok(api.collection("volumes").with("usage", with_usage).get::<VolumeList>().await?.volumes)
            }
            Self::DataFolder(volumes) => {
                let all = volumes.describe(volumes.list().await?, with_usage).await?;
                Ok(all.into_iter().map(volume_to_api).collect())
            }
        }
    }

    async fn remove(&self, name: &str) -> Result<()> {
        match self {
            Self::Server(api) => api.collection("volumes").join(name).delete().await,
            Self::DataFolder(volumes) => Ok(volumes.remove(name).await?),
        }
    }
}

pub fn main(Options { command }: Options) -> Result<u8> {
    if crate::env::has_server() {
        return with_server(async |api| run(command, Store::Server(api)).await);
    }
    let volumes = local_volumes(&DataDir::open(&DataDir::locate(None))?);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        if let Err(error) = volumes.sweep().await {
            streams::warn(error);
        }
        run(command, Store::DataFolder(volumes)).await
    })
}

async fn run(command: Command, store: Store<'_>) -> Result<u8> {
    match command {
        Command::Create { name, size, user } => {
            store.create(NewVolume { name: name.clone(), size_bytes: size, user }).await?;
            streams::print(name)?;
            Ok(0)
        }
        Command::Ls(form) => {
            let volumes = store.list(!form.is_quiet()).await?;
            form.print(&volumes, ["NAME", "USED", "SIZE", "AGE", "SANDBOXES"], |volume| {
                [
                    volume.name.clone(),
                    volume.used_bytes.map_or("unknown".into(), show_size),
                    show_size(volume.size_bytes),
                    table::age(&volume.create_time),
                    volume.sandboxes.join(","),
                ]
            })
        }
        Command::Rm { force, names } => {
            let remove = async |name: &str| match store.remove(name).await {
                Err(error) if force && is_not_found(&error) => Ok(()),
                removed => removed,
            };
            for_each(&names, remove).await
        }
    }
}
