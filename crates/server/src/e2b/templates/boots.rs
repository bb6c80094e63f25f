//! A template's start and ready commands.

use std::time::Duration;

use arenite_engine::managed::Sandbox;
use arenite_engine::{Command, Error, Instance, Result, Turns};
use tokio::time::Instant;

use crate::e2b::note::Note;

/// The SDKs wait a minute for a create.
const READY_PATIENCE: Duration = Duration::from_secs(55);

/// By the sandbox's id: the turns that callers take, so that none goes on before it is ready.
#[derive(Default)]
pub struct Boots {
    creates: Turns,
    starts: Turns,
}

/// The work is finished even if the caller stops waiting, so that no sandbox is left without its boot.
pub async fn finish<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(work).await.map_err(|cause| crate::failed("start the sandbox", cause))?
}

async fn in_turn<T: Send + 'static>(
    turns: &Turns,
    id: String,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let turn = turns.take(id).await;
    finish(async move {
        let _turn = turn;
        work.await
    })
    .await
}

impl Boots {
    /// A create that is sent again finds its sandbox either ready or absent.
    pub async fn create(
        &self,
        id: String,
        work: impl Future<Output = Result<Sandbox>> + Send + 'static,
    ) -> Result<Sandbox> {
        in_turn(&self.creates, id, work).await
    }

    /// Starts or resumes a sandbox, unless it runs.
    pub async fn start(&self, sandbox: &Sandbox) -> Result<()> {
        let own = sandbox.clone();
        let work = async move { if own.start().await? { boot(&own).await } else { Ok(()) } };
        in_turn(&self.starts, sandbox.record().id, work).await
    }

    /// Waits for a start that is under way.
    pub async fn settled(&self, sandbox: &Sandbox) -> Result<()> {
        in_turn(&self.starts, sandbox.record().id, async { Ok(()) }).await
    }

    /// For a new sandbox, which is deleted if it does not become ready.
    pub async fn first(&self, sandbox: Sandbox) -> Result<Sandbox> {
        let own = sandbox.clone();
        let work = async move {
            match boot(&own).await {
                Err(error) => own.delete().await.and(Err(error)),
                ready => ready,
            }
        };
        in_turn(&self.starts, sandbox.record().id, work).await.map(|()| sandbox)
    }
}

fn in_shell(instance: &Instance, text: &str) -> Command {
    Command::new([&instance.own_account().shell, "-l", "-c", text])
}

/// No snapshot has the start command's memory, so it runs anew each time.
async fn boot(sandbox: &Sandbox) -> Result<()> {
    let Note { start, ready, .. } = Note::of(&sandbox.record().settings);
    let Some(start) = start else { return Ok(()) };
    // The wait is not the caller's time.
    sandbox
        .change(|settings| settings.lease.iter_mut().for_each(|lease| lease.until += READY_PATIENCE))
        .await?;
    let (session, give_up) = (sandbox.enter().await?, Instant::now() + READY_PATIENCE);
    let mut started = session.start(in_shell(&session, &start)).await?;
    let failure = async {
        let (output, ending) = started.capture(4096).await?;
        match started.verdict(&ending).shell_code {
            0 => std::future::pending().await,
            code => Err(Error::invalid(format!(
                "the template's start command failed with exit code {code}: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            ))),
        }
    };
    let readiness = async {
        let Some(ready) = &ready else { return Ok(()) };
        while let Some(left) = give_up.checked_duration_since(Instant::now()) {
            let mut check =
                session.start(Command { timeout: Some(left), ..in_shell(&session, ready) }).await?;
            let (_, ending) = check.capture(0).await?;
            if check.verdict(&ending).shell_code == 0 {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Err(Error::invalid(format!(
            "the template's ready command did not succeed within {READY_PATIENCE:?}: {ready}"
        )))
    };
    let outcome = tokio::select! {
        failed = failure => failed,
        ready = readiness => ready,
    };
    outcome.and(
        sandbox.change(|settings| settings.lease.iter_mut().for_each(|lease| lease.renew(lease.term))).await,
    )
}
