//! Carries out what the lifecycle has decided.

use arenite_catalog::State;
use arenite_common::{Error, ErrorKind, Result};
use tokio::time::Instant;

use super::Owner;
use crate::lifecycle::{self, Action, Refusal};

impl Owner {
    pub(super) async fn carry_out(&mut self, action: Action) -> Result<()> {
        match action {
            Action::Nothing => Ok(()),
            Action::Launch => self.start().await,
            Action::Freeze => self.set_paused(true).await,
            Action::Park => self.park().await,
            Action::Suspend => self.suspend().await,
            Action::Thaw => self.set_paused(false).await,
            Action::End(end) => self.end(end).await,
            Action::Destroy => self.destroy().await,
        }
    }

    /// For an action that nobody waits for.
    pub(super) async fn carry_out_or_log(&mut self, action: Action) {
        if let Err(error) = self.carry_out(action).await {
            tracing::error!(sandbox = self.sandbox.record().name, ?action, %error);
        }
    }

    /// As that, but a sandbox that cannot be frozen or thawed does not run on.
    pub(super) async fn carry_out_or_halt(&mut self, action: Action) {
        if !matches!(action, Action::Freeze | Action::Park | Action::Thaw) {
            self.carry_out_or_log(action).await;
        } else if self.carry_out(action).await.is_err() {
            self.carry_out_or_log(self.halt()).await;
        }
    }

    /// The action that ends its processes, and removes no file.
    pub(super) fn halt(&self) -> Action {
        Action::End(lifecycle::halt(self.sandbox.state(), &self.life()))
    }

    pub(super) async fn set_paused(&self, paused: bool) -> Result<()> {
        let instance = self.sandbox.instance().ok_or_else(|| self.explain(Refusal::IsStopped))?;
        instance.set_paused(paused).await?;
        match (self.sandbox.state(), paused) {
            (State::Running, true) => self.record_now("paused").await,
            (State::Paused, false) => self.record_now("resumed").await,
            _ => self.record_soon("adopted"),
        }
        self.sandbox.published().last_active = Instant::now();
        self.commit(|record| {
            if paused {
                record.state = State::Paused;
                record.settings.life.pause();
            } else {
                record.state = State::Running;
                record.settings.life.resume();
            }
        })
        .await?;
        self.announce();
        self.sandbox.recorder.note_activity();
        Ok(())
    }

    pub(super) fn explain(&self, refusal: Refusal) -> Error {
        let state = match refusal {
            Refusal::Gone => return self.sandbox.gone(),
            Refusal::IsPaused => "is paused; resume it first",
            Refusal::IsStopped if self.sandbox.record().is_suspended() => "is suspended; resume it first",
            Refusal::IsStopped => "is stopped; start it first",
            Refusal::IsNotPaused => "is not paused",
        };
        ErrorKind::WrongState.error(format!("sandbox {:?} {state}", self.sandbox.record().name))
    }
}
