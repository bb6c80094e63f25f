//! The commands that work against a running server. They use only its API, `/arenite/v1`.

mod api;
mod commands;
mod compose;
mod compose_files;
mod copy;
mod copy_locally;
mod copy_remote;
mod diff;
pub mod each;
mod events;
mod exec;
mod forward;
pub mod images;
mod network;
mod record;
mod resources;
mod sandboxes;
mod snapshots;
pub mod table;
mod tags;
mod update;
mod workspaces;

use anyhow::Result;
use clap::Subcommand;

pub use self::api::{Api, is_not_found, with_server};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Create a sandbox on the server, and print its name
    Create(Box<sandboxes::Create>),
    /// List sandboxes
    #[command(visible_alias = "list")]
    Ls(sandboxes::List),
    /// Print a sandbox's settings and usage, as JSON
    Inspect(sandboxes::Inspect),
    /// Change a sandbox's limits, timeouts or tags
    Update(update::Update),
    /// Start stopped sandboxes
    #[command(after_help = "Example:\n  arenite start dev")]
    Start(sandboxes::Names),
    /// Stop sandboxes; their files stay, unless they were made to keep less
    #[command(after_help = "Example:\n  arenite stop dev")]
    Stop(sandboxes::Names),
    /// Freeze sandboxes, keeping their memory
    #[command(after_help = "Example:\n  arenite pause dev")]
    Pause(sandboxes::Names),
    /// Write sandboxes' memory to the disk; `resume` or a command brings them back
    #[command(after_help = "Example:\n  arenite suspend dev")]
    Suspend(sandboxes::Names),
    /// Let paused or suspended sandboxes go on
    #[command(visible_alias = "unpause", after_help = "Example:\n  arenite resume dev")]
    Resume(sandboxes::Names),
    /// Delete sandboxes, with their files
    #[command(visible_alias = "delete")]
    Rm(sandboxes::Remove),
    /// Run a program in a sandbox
    Exec(exec::Exec),
    /// Open a shell in a sandbox
    Shell(exec::Shell),
    /// List a sandbox's commands, newest first
    Ps(commands::Ps),
    /// Print a command's output
    Logs(commands::Logs),
    /// Kill a command and all that it started, or send it another signal
    Kill(commands::Kill),
    /// Show what has happened to sandboxes and why, with every command and cell
    Events(record::Events),
    /// Copy a file or folder into or out of a sandbox or a volume
    Cp(copy::Options),
    /// Print what a sandbox has changed in its project, as a patch for `git apply`
    Diff(diff::Diff),
    /// Reach a port in a sandbox from this machine's loopback
    Forward(forward::Options),
    /// Make sandboxes with the files and memory of one, and print their names
    Fork(snapshots::Fork),
    /// Take, list, delete and move snapshots
    Snapshot(snapshots::Options),
    /// Make a group of sandboxes from a compose file, and manage groups
    Compose(Box<compose::Options>),
    /// Show a sandbox's outbound policy and what it was refused, or replace the policy
    Net(network::Net),
    /// Give a port in a sandbox an unguessable address, and print it
    #[command(after_help = "Example:\n  curl $(arenite publish dev 8000)")]
    Publish(network::Port),
    /// End a port's address
    #[command(after_help = "Example:\n  arenite unpublish dev 8000")]
    Unpublish(network::Port),
    /// Make, list and revoke the tokens of workspaces
    Token(workspaces::Tokens),
    /// List and delete workspaces, and set their quotas
    Workspace(workspaces::Workspaces),
}

pub fn main(command: Command) -> Result<u8> {
    if let Command::Cp(options) = &command
        && let Some(volume) = options.volume()
        && !crate::env::has_server()
    {
        return copy_locally::with_volume(volume, async |volume| options.copy(volume, "/").await);
    }
    with_server(async |api| match command {
        Command::Create(options) => options.run(api).await,
        Command::Ls(options) => options.run(api).await,
        Command::Inspect(options) => options.run(api).await,
        Command::Update(options) => options.run(api).await,
        Command::Start(names) => names.post_and_name_losses(api, "start").await,
        Command::Stop(names) => names.post(api, "stop").await,
        Command::Pause(names) => names.post(api, "pause").await,
        Command::Suspend(names) => names.post_and_name_losses(api, "suspend").await,
        Command::Resume(names) => names.post_and_name_losses(api, "resume").await,
        Command::Rm(options) => options.run(api).await,
        Command::Exec(options) => options.run(api).await,
        Command::Shell(options) => options.run(api).await,
        Command::Ps(options) => options.run(api).await,
        Command::Logs(options) => options.run(api).await,
        Command::Kill(options) => options.run(api).await,
        Command::Events(options) => options.run(api).await,
        Command::Cp(options) => options.run(api).await,
        Command::Diff(options) => options.run(api).await,
        Command::Forward(options) => options.run(api).await,
        Command::Fork(options) => options.run(api).await,
        Command::Snapshot(options) => options.run(api).await,
        Command::Compose(options) => options.run(api).await,
        Command::Net(options) => options.run(api).await,
        Command::Publish(port) => port.publish(api).await,
        Command::Unpublish(port) => port.unpublish(api).await,
        Command::Token(options) => options.run(api).await,
        Command::Workspace(options) => options.run(api).await,
    })
}
