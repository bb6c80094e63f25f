//! An image's start command, which runs at every start of a sandbox, and the command that says when it is ready.

use std::time::Duration;

use arenite_builder::build::{READY_LABEL, START_LABEL};
use arenite_catalog::Cause;
use arenite_common::{Error, ErrorKind, Result};
use arenite_image::Image;
use arenite_protocol::CommandFilter;
use arenite_sandbox::{Command, Execution, Instance};
use tokio::time::Instant;

use super::Owner;
use crate::events::{Origin, StartingCommand};
use crate::service_runs::run_number;

/// The start command's id among the sandbox's commands.
const ID: &str = "start-command";

/// The SDKs wait a minute for a create.
const READY_PATIENCE: Duration = Duration::from_secs(55);

impl Owner {
    /// Returns once the sandbox is ready.
    pub(super) async fn run_start_command(&self) -> Result<()> {
        let (Some(instance), Some(image)) = (self.sandbox.instance(), self.sandbox.record().image) else {
            return Ok(());
        };
        let Some(start) = label(&image, START_LABEL) else { return Ok(()) };

        let (began, mut pending_ends) = (Instant::now(), self.sandbox.pending_ends.subscribe());
        let mut command = Command { id: Some(ID.into()), ..in_shell(&instance, start) };
        let origin = Origin::of(Cause::StartCommand);
        let starting = StartingCommand::new(&self.sandbox.recorder, &mut command, None, origin);
        let started = starting.finish(instance.start(command).await)?;
        let Some(ready) = label(&image, READY_LABEL) else { return Ok(()) };
        let outcome = tokio::select! {
            failure = failure_of(started) => failure,
            ready = wait_until_ready(&instance, ready) => ready,
            _ = pending_ends.wait_for(|count| *count > 0) => {
                Err(ErrorKind::Interrupted.error("the sandbox was stopped before it was ready"))
            }
        };
        // The wait is not the caller's time.
        self.sandbox.published().record.settings.life.postpone_timeout(began.elapsed());
        outcome
    }

    /// A start command or a service may serve for ever, so neither keeps a sandbox from being idle.
    pub(super) async fn runs_only_its_start_command(&self, instance: &Instance) -> bool {
        let running = instance.commands(None, 2, CommandFilter::Running).await;
        let serves = |id: &str| id == ID || run_number(id).is_some();
        running.is_ok_and(|(commands, _)| matches!(commands.as_slice(), [only] if serves(&only.id)))
    }
}

pub(super) fn has_start_command(image: &Image) -> bool {
    label(image, START_LABEL).is_some()
}

fn label<'a>(image: &'a Image, name: &str) -> Option<&'a String> {
    image.config.labels.get(name).filter(|line| !line.is_empty())
}

fn in_shell(instance: &Instance, line: &str) -> Command {
    Command::new([&instance.own_account().shell, "-l", "-c", line])
}

/// Never returns if the command goes on, or succeeds.
async fn failure_of(mut started: Execution) -> Result<()> {
    let (output, ending) = started.capture(4096).await?;
    match started.verdict(&ending).shell_code {
        0 => std::future::pending().await,
        code => Err(Error::invalid(format!(
            "the template's start command failed with exit code {code}: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        ))),
    }
}

async fn wait_until_ready(instance: &Instance, ready: &str) -> Result<()> {
    let give_up = Instant::now() + READY_PATIENCE;
    while let Some(left) = give_up.checked_duration_since(Instant::now()) {
        let mut check = instance.start(Command { timeout: Some(left), ..in_shell(instance, ready) }).await?;
        let (_, ending) = check.capture(0).await?;
        if check.verdict(&ending).shell_code == 0 {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Err(Error::invalid(format!(
        "the template's ready command did not succeed within {READY_PATIENCE:?}: {ready}"
    )))
}
