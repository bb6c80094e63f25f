//! Starts a service's command, runs it again as its restart policy says, and stops it.

use std::time::Duration;

use arenite_catalog::{Cause, Restart, Service, State};
use arenite_common::Result;
use arenite_protocol::Scope;
use arenite_sandbox::Instance;
use rustix::process::Signal;
use tokio::time::{Instant, sleep, timeout};

use super::{Owner, RestartCheck};
use crate::events::{Origin, StartingCommand};
use crate::lifecycle::Refusal;
use crate::service_runs::{ServiceRun, command_of_run};

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// After a run that was shorter than this, the pause doubles.
const STEADY_RUN_MS: f64 = 10_000.0;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

impl Owner {
    fn service(&self) -> Option<Service> {
        let service = self.sandbox.published().record.settings.service.clone()?;
        if service.command.is_empty() { None } else { Some(service) }
    }

    /// Does nothing if the sandbox has no service, or has run it since its start.
    pub(super) async fn start_service(&mut self) -> Result<()> {
        let Some(service) = self.service() else { return Ok(()) };
        let instance = self.sandbox.instance().ok_or_else(|| self.explain(Refusal::IsStopped))?;
        if ServiceRun::latest(&instance).await?.is_none() {
            self.run_service(&instance, &service, 1).await?;
        }
        self.watch_service();
        Ok(())
    }

    async fn run_service(&self, instance: &Instance, service: &Service, number: u32) -> Result<()> {
        let mut command = command_of_run(instance, service, number);
        let starting =
            StartingCommand::new(&self.sandbox.recorder, &mut command, None, Origin::of(Cause::Service));
        starting.finish(instance.start(command).await).map(drop)
    }

    pub(super) fn watch_service(&mut self) {
        if self.service().is_some_and(|service| service.restart != Restart::No) {
            self.restart_check = Some(RestartCheck { at: Instant::now() + CHECK_EVERY, pause: CHECK_EVERY });
        }
    }

    pub(super) async fn restart_service_if_ended(&mut self) {
        let Some(RestartCheck { pause, .. }) = self.restart_check.take() else { return };
        let (Some(service), Some(instance)) = (self.service(), self.sandbox.instance()) else { return };
        let mut next = RestartCheck { at: Instant::now() + CHECK_EVERY, pause };
        if self.sandbox.state() == State::Running
            && let Ok(latest) = ServiceRun::latest(&instance).await
        {
            let Some(run) = latest else { return };
            if let Some(verdict) = &run.verdict {
                if !run.awaits_restart(service.restart) {
                    return;
                }
                let pause = if verdict.duration_ms < STEADY_RUN_MS { pause } else { CHECK_EVERY };
                next = RestartCheck { at: Instant::now() + pause, pause: LONGEST_PAUSE.min(2 * pause) };
                // What the last run has left behind could hold the new one's ports.
                let _ = instance.signal(&run.command_id, Signal::KILL.as_raw(), Scope::Tree).await;
                if let Err(error) = self.run_service(&instance, &service, run.number.saturating_add(1)).await
                {
                    tracing::warn!(sandbox = self.sandbox.record().name, %error, "cannot restart its service");
                }
            }
        }
        self.restart_check = Some(next);
    }

    /// Sends the service its stop signal, and gives it its time to end before any other program is told to.
    pub(super) async fn stop_service(&self, instance: &Instance) {
        let Some(service) = self.service() else { return };
        let stopped = async {
            let Some(run) = ServiceRun::latest(instance).await? else { return Ok(()) };
            instance.set_paused(false).await?;
            instance.signal(&run.command_id, service.stop_signal, Scope::Group).await?;
            while ServiceRun::latest(instance).await?.is_some_and(|run| run.verdict.is_none()) {
                sleep(Duration::from_millis(20)).await;
            }
            Result::<()>::Ok(())
        };
        let _ = timeout(service.stop_grace, stopped).await;
    }
}
