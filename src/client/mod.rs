//! The commands that work against a running server. They use only its public routes.

mod api;
mod commands;
mod copy;
mod events;
mod exec;
mod forward;
mod network;
mod sandboxes;
mod snapshots;
pub mod table;
mod terminal;
mod workspaces;

use anyhow::Result;
use clap::Subcommand;

pub use self::api::{Api, Route};
use crate::streams;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Create a sandbox on the server, and print its name
    Create(sandboxes::Create),
    /// List sandboxes
    #[command(visible_alias = "list")]
    Ls(sandboxes::List),
    /// Print a sandbox's settings and usage, as JSON
    Inspect(sandboxes::Inspect),
    /// Start stopped sandboxes
    #[command(after_help = "Example:\n  arenite start dev")]
    Start(sandboxes::Names),
    /// Stop sandboxes; their files stay, unless they were made to keep less
    #[command(after_help = "Example:\n  arenite stop dev")]
    Stop(sandboxes::Names),
    /// Freeze sandboxes, keeping their memory
    #[command(after_help = "Example:\n  arenite pause dev")]
    Pause(sandboxes::Names),
    /// Let paused sandboxes go on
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
    /// Copy a file or folder into or out of a sandbox
    Cp(copy::Options),
    /// Reach a port in a sandbox from this machine's loopback
    Forward(forward::Options),
    /// Make sandboxes with the files of one, and print their names
    Fork(snapshots::Fork),
    /// Save, list and delete snapshots
    Snapshot(snapshots::Options),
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
    /// List workspaces, and set their quotas
    Workspace(workspaces::Workspaces),
}

pub fn main(command: Command) -> Result<u8> {
    with_server(async |api| match command {
        Command::Create(options) => options.run(api).await,
        Command::Ls(options) => options.run(api).await,
        Command::Inspect(options) => options.run(api).await,
        Command::Start(names) => names.post(|name| api.resource(name).join("start")).await,
        Command::Stop(names) => names.post(|name| api.resource(name).join("stop")).await,
        Command::Pause(names) => names.post(|name| api.sandbox(name).join("pause")).await,
        Command::Resume(names) => names.post(|name| api.sandbox(name).join("resume")).await,
        Command::Rm(options) => options.run(api).await,
        Command::Exec(options) => options.run(api).await,
        Command::Shell(options) => options.run(api).await,
        Command::Ps(options) => options.run(api).await,
        Command::Logs(options) => options.run(api).await,
        Command::Kill(options) => options.run(api).await,
        Command::Cp(options) => options.run(api).await,
        Command::Forward(options) => options.run(api).await,
        Command::Fork(options) => options.run(api).await,
        Command::Snapshot(options) => options.run(api).await,
        Command::Net(options) => options.run(api).await,
        Command::Publish(port) => port.publish(api).await,
        Command::Unpublish(port) => port.unpublish(api).await,
        Command::Token(options) => options.run(api).await,
        Command::Workspace(options) => options.run(api).await,
    })
}

pub fn with_server(work: impl AsyncFnOnce(&Api) -> Result<u8>) -> Result<u8> {
    // A thread that looks up a host name must not take a signal that is meant for the program.
    let deafen = || arenite_sys::signals::block(&crate::signals::stopping());
    let runtime =
        tokio::runtime::Builder::new_current_thread().on_thread_start(deafen).enable_all().build()?;
    let outcome = runtime.block_on(async { work(&Api::connect()?).await });
    // A thread may be stuck on our own output.
    runtime.shutdown_background();
    outcome
}

/// For a command that takes several names: prints one that it was done to, or else why not. Returns an exit code.
pub fn tell(name: &str, outcome: Result<()>) -> Result<u8> {
    match outcome {
        Ok(()) => Ok(streams::print(name).map(|()| 0)?),
        Err(error) => {
            streams::say(format_args!("{error:#}"));
            Ok(crate::FAILED)
        }
    }
}

/// One failure does not stop the rest.
async fn each(names: &[String], action: impl AsyncFn(&str) -> Result<()>) -> Result<u8> {
    let mut code = 0;
    for name in names {
        code = code.max(tell(name, action(name).await)?);
    }
    Ok(code)
}

pub async fn delete_each(names: &[String], among: &Route) -> Result<u8> {
    each(names, async |name| among.join(name).delete().await).await
}
