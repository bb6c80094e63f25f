//! What wakes an owner: a request, the agent's death, and the timers of idleness, lifetime and a failed delete.

use std::time::{Duration, SystemTime};

use arenite_catalog::State;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use crate::Lapse;
use crate::lifecycle::Action;
use crate::sandbox::{Reply, Request};
use super::{Owner, start_command};

/// How often to ask whether a busy sandbox has fallen idle, at most.
const BUSY_RECHECK: Duration = Duration::from_secs(1);

/// A lifetime goes by the clock on the wall, which runs on while the machine sleeps and our timers do not.
const CLOCK_RECHECK: Duration = Duration::from_secs(30);

impl Owner {
    pub async fn run(mut self, mut inbox: mpsc::Receiver<(Request, Reply)>) {
        while !self.destroyed {
            let (idle_at, due) = (self.idle_at(), self.sandbox.published().record.due());
            let time_left = due.map(|(at, _)| at.duration_since(SystemTime::now()).unwrap_or_default());
            if let Some(((_, lapse), Duration::ZERO)) = due.zip(time_left) {
                self.lapse(lapse).await;
                continue;
            }
            let agent_exit = async { Some(self.agent_exit.as_ref()?.readable().await.map(drop)) };
            let delete_at = self.delete_retry.map(|(at, _)| at);
            tokio::select! {
                Some((request, reply)) = inbox.recv() => {
                    if request.ends_start() {
                        self.sandbox.pending_ends.send_modify(|count| *count -= 1);
                    }
                    let retiring = matches!(request, Request::Retire);
                    let _ = reply.send(self.handle(request).await);
                    while retiring && let Some((_, reply)) = inbox.recv().await {
                        let _ = reply.send(self.shared.check_open().map(|()| None));
                    }
                }
                Some(_) = agent_exit => {
                    // Its commands' readers will ask too, when the cgroups have gone.
                    let out_of_memory = self.sandbox.instance().and_then(|it| it.peak_if_died_of_memory()).is_some();
                    tracing::warn!(sandbox = self.sandbox.record().name, out_of_memory, "the agent has died");
                    self.carry_out_or_log(Action::Halt).await;
                }
                // Only a figure is at stake, and the next change stores it too.
                () = self.sandbox.counted.notified() => drop(self.commit(|_| {})),
                () = sleep_until(idle_at.unwrap_or_else(Instant::now)), if idle_at.is_some() => self.stop_if_idle().await,
                () = sleep_until(delete_at.unwrap_or_else(Instant::now)), if delete_at.is_some() => {
                    self.carry_out_or_log(Action::Destroy).await;
                }
                () = sleep(time_left.unwrap_or_default().min(CLOCK_RECHECK)), if time_left.is_some() => {}
            }
        }
    }

    /// Whatever fails, the sandbox does not run on.
    async fn lapse(&mut self, lapse: Lapse) {
        if lapse == Lapse::Delete {
            return self.carry_out_or_log(Action::Destroy).await;
        }
        self.sandbox.published().record.set_aside(lapse == Lapse::Shelve);
        let can_pause = lapse == Lapse::Pause && self.sandbox.state() == State::Running;
        if !can_pause || self.carry_out(Action::Freeze).await.is_err() {
            self.carry_out_or_log(Action::Halt).await;
        }
    }

    fn idle_at(&self) -> Option<Instant> {
        let published = self.sandbox.published();
        let timeout =
            published.record.settings.idle_timeout.filter(|_| published.record.state == State::Running)?;
        Some(published.last_active.checked_add(timeout)?.max(self.next_idle_check))
    }

    /// The timer only says when to look: activity may have come since it was set.
    async fn stop_if_idle(&mut self) {
        let Some(timeout) = self.sandbox.record().settings.idle_timeout else { return };
        let Some(instance) = self.sandbox.instance() else { return };
        let usage = instance.usage().await;
        let now = Instant::now();
        self.next_idle_check = now + timeout.clamp(BUSY_RECHECK / 10, BUSY_RECHECK);
        // No answer says nothing about the commands. An agent's death is noticed elsewhere.
        let Ok(usage) = usage else { return };
        let is_busy = usage.running_commands > 1
            || (usage.running_commands == 1 && !start_command::runs_alone(&instance).await);
        let idle = {
            let mut published = self.sandbox.published();
            let last_command = usage.since_last_command.and_then(|since| now.checked_sub(since));
            published.last_active = published.last_active.max(last_command.unwrap_or(published.last_active));
            let idle =
                !is_busy && published.sessions == 0 && now.duration_since(published.last_active) >= timeout;
            // Under the same lock, so that no session can slip in.
            if idle {
                published.record.state = State::Stopping;
            }
            idle
        };
        if idle {
            self.carry_out_or_log(Action::Stop).await;
        }
    }
}
