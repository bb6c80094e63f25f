//! `token` and `workspace`.

use anyhow::Result;
use arenite_api::{Amounts, NewToken, Token, TokenList, Workspace, WorkspaceList};
use arenite_common::units::{parse_size, show_size};
use clap::{Args, Subcommand};

use super::api::Api;
use super::each::{delete_each, for_each};
use super::table;
use crate::streams;

#[derive(Args)]
#[command(after_help = "Example:\n  arenite token create research")]
pub struct Tokens {
    #[command(subcommand)]
    command: TokenCommand,
}

#[derive(Subcommand)]
enum TokenCommand {
    /// Make a token for a workspace, and the workspace if need be; the token is printed this once
    #[command(after_help = "Example:\n  arenite token create research")]
    Create { workspace: String },
    /// List tokens, without their secrets
    #[command(visible_alias = "list", after_help = "Example:\n  arenite token ls --json")]
    Ls(table::Form),
    /// Revoke tokens; their workspaces keep all that they have
    #[command(visible_alias = "rm", after_help = "Example:\n  arenite token revoke t0123456789ab")]
    Revoke {
        #[arg(value_name = "ID", required = true)]
        ids: Vec<String>,
    },
}

impl Tokens {
    pub async fn run(self, api: &Api) -> Result<u8> {
        match self.command {
            TokenCommand::Create { workspace } => {
                let made: Token = api.collection("tokens").post(&NewToken { workspace }).await?;
                streams::print(made.token.unwrap_or_default())?;
                Ok(0)
            }
            TokenCommand::Ls(form) => {
                let TokenList { tokens } = api.collection("tokens").get().await?;
                form.print(&tokens, ["ID", "WORKSPACE", "AGE"], |it| {
                    [it.id.clone(), it.workspace.clone(), table::age(&it.create_time)]
                })
            }
            TokenCommand::Revoke { ids } => delete_each(&ids, &api.collection("tokens")).await,
        }
    }
}

#[derive(Args)]
#[command(after_help = "Example:\n  arenite workspace set research --sandboxes 50 --memory 64G --disk 500G")]
pub struct Workspaces {
    #[command(subcommand)]
    command: WorkspaceCommand,
}

#[derive(Subcommand)]
enum WorkspaceCommand {
    /// List workspaces, with what they hold and their quotas
    #[command(visible_alias = "list", after_help = "Example:\n  arenite workspace ls --json")]
    Ls(table::Form),
    /// Change a workspace's quotas; 0 lifts one
    #[command(
        after_help = "Example:\n  arenite workspace set research --sandboxes 50 --memory 64G --disk 500G"
    )]
    Set {
        workspace: String,
        /// How many sandboxes, stopped ones included
        #[arg(long, value_name = "N")]
        sandboxes: Option<u64>,
        /// What the memory limits of those that run may add up to
        #[arg(long, value_name = "SIZE", value_parser = parse_size)]
        memory: Option<u64>,
        /// What their disk limits, with the snapshots and images, may add up to
        #[arg(long, value_name = "SIZE", value_parser = parse_size)]
        disk: Option<u64>,
    },
    /// Delete workspaces, with their tokens
    #[command(visible_alias = "delete", after_help = "Example:\n  arenite workspace rm research --force")]
    Rm {
        #[arg(value_name = "WORKSPACE", required = true)]
        names: Vec<String>,
        /// Also delete all that they hold: sandboxes, snapshots, images, volumes and secrets
        #[arg(short, long)]
        force: bool,
    },
}

impl Workspaces {
    pub async fn run(self, api: &Api) -> Result<u8> {
        match self.command {
            WorkspaceCommand::Ls(form) => {
                let WorkspaceList { workspaces, .. } = api.collection("workspaces").get().await?;
                form.print(&workspaces, ["NAME", "SANDBOXES", "MEMORY", "DISK"], row)
            }
            WorkspaceCommand::Set { workspace, sandboxes, memory, disk } => {
                let amounts = Amounts { sandboxes, memory_bytes: memory, disk_bytes: disk };
                let changed: Workspace =
                    api.collection("workspaces").join(&workspace).patch(&amounts).await?;
                streams::print(changed.name)?;
                Ok(0)
            }
            WorkspaceCommand::Rm { names, force } => {
                let workspaces = api.collection("workspaces");
                for_each(&names, async |name| workspaces.join(name).with("force", force).delete().await).await
            }
        }
    }
}

fn row(Workspace { name, quota, used }: &Workspace) -> [String; 4] {
    let cell = |used: Option<u64>, quota: Option<u64>, show: fn(u64) -> String| {
        used.into_iter().chain(quota).map(show).collect::<Vec<_>>().join(" of ")
    };
    [
        name.clone(),
        cell(used.sandboxes, quota.sandboxes, |count| count.to_string()),
        cell(used.memory_bytes, quota.memory_bytes, show_size),
        cell(used.disk_bytes, quota.disk_bytes, show_size),
    ]
}
