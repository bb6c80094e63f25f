//! What wakes an owner: a request, the agent's death, a deadline, a look at its service, and the retry of a failed delete.

use std::time::{Duration, SystemTime};

use arenite_catalog::{Cause, OnExpiry, State, Timer};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::Owner;
use crate::events::Origin;
use crate::lifecycle::{self, Action};
use crate::sandbox::{Reply, Request};

/// How often to ask whether a busy sandbox has fallen idle, at most.
const BUSY_RECHECK: Duration = Duration::from_secs(1);
/// A deadline goes by the clock on the wall, which runs on while the machine sleeps and our timers do not.
const CLOCK_RECHECK: Duration = Duration::from_secs(30);

async fn wait_until(at: Option<Instant>) {
    match at {
        Some(at) => sleep_until(at).await,
        None => std::future::pending().await,
    }
}

impl Owner {
    pub async fn run(mut self, mut inbox: mpsc::Receiver<(Request, Reply)>) {
        while !self.destroyed {
            let mut check_deadlines_at = None;
            if self.sandbox.state() != State::Deleting
                && let Some((at, then)) = self.life().next_expiry()
            {
                let Ok(left) = at.duration_since(SystemTime::now()) else {
                    self.expire(self.cause_of_expiry(at), then).await;
                    continue;
                };
                check_deadlines_at = Some(Instant::now() + left.min(CLOCK_RECHECK));
            }
            let agent_exit = async { Some(self.agent_exit.as_ref()?.readable().await.map(drop)) };
            tokio::select! {
                Some((request, reply)) = inbox.recv() => {
                    if request.ends_start() {
                        self.sandbox.pending_ends.send_modify(|count| *count -= 1);
                    }
                    if matches!(request, Request::Retire) {
                        return self.retire(reply, inbox).await;
                    }
                    let origin = reply.origin.clone();
                    reply.send(self.handle(request, origin).await);
                }
                Some(_) = agent_exit => self.notice_agents_death().await,
                () = wait_until(self.idle_at()) => self.expire_if_idle().await,
                () = wait_until(self.delete_retry.map(|(at, _)| at)) => self.carry_out_or_log(Action::Destroy).await,
                () = wait_until(self.restart_check.map(|check| check.at)) => self.restart_service_if_ended().await,
                () = wait_until(check_deadlines_at) => {}
            }
        }
    }

    /// The server is about to exit, so every later request is refused.
    async fn retire(&mut self, reply: Reply, mut inbox: mpsc::Receiver<(Request, Reply)>) {
        reply.send(self.handle(Request::Retire, Origin::of(Cause::Shutdown)).await);
        while let Some((_, reply)) = inbox.recv().await {
            reply.send(self.services.check_open().map(|()| None));
        }
    }

    async fn notice_agents_death(&mut self) {
        // Its commands' readers will ask too, when the cgroups have gone.
        let out_of_memory = self.sandbox.instance().and_then(|it| it.peak_if_died_of_memory()).is_some();
        tracing::warn!(sandbox = self.sandbox.record().name, out_of_memory, "the agent has died");
        self.origin = if out_of_memory {
            Origin::of(Cause::OutOfMemory)
        } else {
            Origin::of(Cause::Crash).with_detail("the sandbox's first process has died, or was killed")
        };
        self.carry_out_or_log(self.halt()).await;
    }

    /// Of the deadline that passes `at` that time.
    fn cause_of_expiry(&self, at: SystemTime) -> Cause {
        let life = self.life();
        let causes = [(Timer::Lifetime, Cause::Lifetime), (Timer::Retention, Cause::PausedRetention)];
        let passed = causes.into_iter().find(|(timer, _)| life.expiry(*timer) == Some(at));
        passed.map_or(Cause::Timeout, |(_, cause)| cause)
    }

    /// Whatever fails, the sandbox does not run on.
    async fn expire(&mut self, cause: Cause, then: OnExpiry) {
        self.origin = Origin::of(cause);
        let action = lifecycle::expire(self.sandbox.state(), &self.life(), then);
        if action == Action::Park {
            // No new session starts from here on.
            self.sandbox.published().record.settings.life.pause();
        }
        self.carry_out_or_halt(action).await;
    }

    fn idle_at(&self) -> Option<Instant> {
        let published = self.sandbox.published();
        if published.record.state != State::Running {
            return None;
        }
        let timeout = published.record.settings.life.term(Timer::Idle)?;
        Some(published.last_active.checked_add(timeout)?.max(self.next_idle_check))
    }

    /// The timer only says when to look: activity may have come since it was set.
    async fn expire_if_idle(&mut self) {
        let Some(deadline) = self.life().deadline(Timer::Idle) else { return };
        let Some(instance) = self.sandbox.instance() else { return };
        let usage = instance.usage().await;
        let now = Instant::now();
        self.next_idle_check = now + deadline.term.clamp(BUSY_RECHECK / 10, BUSY_RECHECK);
        // No answer says nothing about the commands. An agent's death is noticed elsewhere.
        let Ok(usage) = usage else { return };
        let is_busy = match usage.running_commands {
            0 => false,
            1 => !self.runs_only_its_start_command(&instance).await,
            _ => true,
        };
        {
            let mut published = self.sandbox.published();
            if let Some(last_command) = usage.since_last_command.and_then(|since| now.checked_sub(since)) {
                published.last_active = published.last_active.max(last_command);
            }
            if is_busy || published.sessions > 0 || now.duration_since(published.last_active) < deadline.term
            {
                return;
            }
            // Under the same lock, so that no session can slip in.
            published.is_being_copied = true;
        }
        self.expire(Cause::Idle, deadline.then).await;
        self.sandbox.published().is_being_copied = false;
    }
}
