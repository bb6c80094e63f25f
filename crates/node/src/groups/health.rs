//! Waits for a service that has been started: until it is healthy, or its command has ended.

use std::time::Duration;

use arenite_catalog::Service;
use arenite_common::{Error, ErrorKind, Result};
use arenite_image::HealthCheck;
use arenite_sandbox::{Command, Status};
use tokio::time::{Instant, sleep};

use crate::sandbox::{Sandbox, Session};
use crate::service_runs::{ServiceRun, in_service_folder};

const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Docker's defaults.
const INTERVAL: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(30);
const START_INTERVAL: Duration = Duration::from_secs(5);
const RETRIES: u32 = 3;

const LINES_SHOWN: usize = 20;

#[derive(Clone)]
pub(super) struct Member {
    pub sandbox: Sandbox,
    pub service: Service,
}

fn nanos_or(nanos: u64, default: Duration) -> Duration {
    if nanos == 0 { default } else { Duration::from_nanos(nanos) }
}

fn indented(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    let lines: Vec<_> = text.trim_end().lines().collect();
    lines[lines.len().saturating_sub(LINES_SHOWN)..].iter().map(|line| format!("\n  {line}")).collect()
}

impl Member {
    /// `None` for a sandbox that runs no service.
    pub fn of(sandbox: &Sandbox) -> Option<Self> {
        let service = sandbox.published().record.settings.service.clone()?;
        Some(Self { sandbox: sandbox.clone(), service })
    }

    fn session(&self) -> Result<Session> {
        self.sandbox.session().ok_or_else(|| {
            let state = self.sandbox.record().state_name();
            ErrorKind::Interrupted
                .error(format!("the sandbox of the service {:?} is {state}", self.service.name))
        })
    }

    /// The last run, if the command has ended for good.
    async fn final_run(&self) -> Result<Option<ServiceRun>> {
        let latest = ServiceRun::latest(&*self.session()?).await?;
        Ok(latest.filter(|run| run.verdict.is_some() && !run.awaits_restart(self.service.restart)))
    }

    async fn wait_for_end(&self) -> Result<ServiceRun> {
        loop {
            if let Some(run) = self.final_run().await? {
                return Ok(run);
            }
            sleep(LOOK_EVERY).await;
        }
    }

    async fn explain_end(&self, run: &ServiceRun) -> Error {
        let verdict = run.verdict.clone().unwrap_or_default();
        let mut message = format!("the service {:?} ", self.service.name);
        message += &match verdict.error {
            Some(why) => format!("did not start: {why}"),
            None if verdict.status == Status::OutOfMemory => "ran out of memory".into(),
            None if verdict.shell_code == 0 => "ended before it was healthy".into(),
            None => format!("ended with exit code {}", verdict.shell_code),
        };
        if let Ok(session) = self.session() {
            if session.facts().one_id && session.facts().layout.user.uid == 0 {
                message +=
                    "; if it changes its user, give it a `user`, or give the server's user subordinate ids";
            }
            message += &indented(&run.last_output(&session).await);
        }
        Error::invalid(message)
    }

    /// Fails if the command has failed, and will not be run again.
    pub async fn check_has_not_failed(&self) -> Result<()> {
        match self.final_run().await? {
            Some(run) if !run.has_succeeded() => Err(self.explain_end(&run).await),
            _ => Ok(()),
        }
    }

    pub async fn wait_until_completed(&self) -> Result<()> {
        // Only a run that has ended is ever forgotten.
        if ServiceRun::latest(&*self.session()?).await?.is_none() {
            return Ok(());
        }
        let run = self.wait_for_end().await?;
        if run.has_succeeded() { Ok(()) } else { Err(self.explain_end(&run).await) }
    }

    /// Returns at once if the service has no health check.
    pub async fn wait_until_healthy(&self) -> Result<()> {
        let Some(check) = &self.service.health_check else { return Ok(()) };
        tokio::select! {
            healthy = self.probe_until_healthy(check) => healthy,
            run = self.wait_for_end() => Err(self.explain_end(&run?).await),
        }
    }

    /// The times are Docker's. An earlier probe could find a server that an entry point runs only to set it up.
    async fn probe_until_healthy(&self, check: &HealthCheck) -> Result<()> {
        let began = Instant::now();
        let is_in_start_period = || began.elapsed() < Duration::from_nanos(check.start_period);
        let retries = if check.retries == 0 { RETRIES } else { check.retries };
        let mut failures = 0;
        loop {
            if is_in_start_period() {
                sleep(nanos_or(check.start_interval, START_INTERVAL)).await;
            } else {
                sleep(nanos_or(check.interval, INTERVAL)).await;
            }
            let counts = !is_in_start_period();
            let Some(complaint) = self.probe(check).await? else { return Ok(()) };
            failures += u32::from(counts);
            if failures >= retries {
                return Err(Error::invalid(format!(
                    "the service {:?} is unhealthy: its health check failed {failures} times, the last {complaint}",
                    self.service.name
                )));
            }
        }
    }

    /// How the check has failed, if it has.
    async fn probe(&self, check: &HealthCheck) -> Result<Option<String>> {
        let session = self.session()?;
        let words = check.test.get(1..).unwrap_or_default();
        let timeout = Some(nanos_or(check.timeout, TIMEOUT));
        let mut probe = session.start(Command { timeout, ..in_service_folder(&session, words) }).await?;
        let (output, ending) = probe.capture(2048).await?;
        let verdict = probe.verdict(&ending);
        let how = match verdict.error {
            Some(why) => format!("since {why}"),
            None if verdict.shell_code == 0 => return Ok(None),
            None if verdict.status == Status::TimedOut => "by its timeout".into(),
            None => format!("with exit code {}", verdict.shell_code),
        };
        Ok(Some(how + &indented(&[output.stdout, output.stderr].concat())))
    }
}
