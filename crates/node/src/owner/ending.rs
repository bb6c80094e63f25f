//! The three ways in which a sandbox's processes end: a stop, a halt and a delete.

use std::time::{Duration, SystemTime};

use arenite_catalog::{Keep, Record, State};
use arenite_common::{Context, Result};
use arenite_isolation::{Area, HeldMounts};
use arenite_sandbox::Instance;
use arenite_sandbox::worker::{Task, self};
use tokio::task::block_in_place;
use tokio::time::{Instant, timeout};

use super::Owner;

/// How long programs have between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);

/// A file's time may lag the clock, and the clock may be set back a little.
const CLOCK_SLACK: Duration = Duration::from_secs(60);

/// The pause before a failed delete is tried again doubles from the first of these to the second.
const DELETE_PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

impl Owner {
    /// Removes what the sandbox does not keep.
    pub(super) async fn stop(&mut self) -> Result<()> {
        self.end(State::Stopping, self.sandbox.record().settings.keep).await
    }

    /// Nobody asked for this end, so it removes nothing.
    pub(super) async fn halt(&mut self) -> Result<()> {
        self.end(State::Halting, Keep::All).await
    }

    async fn end(&mut self, meanwhile: State, keep: Keep) -> Result<()> {
        let was_stopped = self.sandbox.state() == State::Stopped;
        if was_stopped && self.areas_beyond(keep).is_empty() {
            return Ok(());
        }
        let instance = self.withdraw(meanwhile);
        let mounts = instance.as_ref().and_then(Instance::hold_mounts);
        if let Some(instance) = instance {
            self.give_grace(&instance).await;
            instance.let_go_of_network();
        }
        self.let_go();
        let shared = self.shared.clone();
        let _turn = shared.stops.acquire().await;
        let cleared = block_in_place(|| {
            self.folders.end()?;
            self.areas_beyond(keep).iter().try_for_each(Area::remove)
        });
        let synced = self.sync_files().await;
        self.shared.unmount_soon(mounts);
        cleared.step("stop the sandbox")?;
        if !was_stopped {
            self.sandbox.audit("stopped");
        }
        self.set_state(State::Stopped);
        synced.map_err(|error| error.during("write the stopped sandbox's files to the disk"))
    }

    /// The areas that exist, and that `keep` leaves out.
    fn areas_beyond(&self, keep: Keep) -> Vec<Area> {
        let areas = [(self.folders.rest(), Keep::All), (self.folders.home_area(), Keep::Home)];
        areas
            .into_iter()
            .filter(|(area, needs)| keep < *needs && area.exists())
            .map(|(area, _)| area)
            .collect()
    }

    async fn give_grace(&self, instance: &Instance) {
        // Where the files go too, programs have nothing to save.
        if !self.shared.is_durable(&self.sandbox.record().settings) {
            return;
        }
        let ended = async {
            if let (Ok(()), Some(agent_exit)) = (instance.terminate().await, &self.agent_exit) {
                let _ = agent_exit.readable().await;
            }
        };
        let _ = timeout(GRACE, ended).await;
    }

    /// What earlier starts wrote was synced when they ended.
    async fn sync_files(&self) -> Result<()> {
        let Record { settings, started, facts, .. } = self.sandbox.record();
        let work_folders = || Area::WORK_FOLDERS.map(String::from).to_vec();
        let home_is_layer = facts.is_some_and(|facts| facts.home_is_layer);
        let mut areas = vec![
            (self.folders.rest(), work_folders()),
            (self.folders.home_area(), if home_is_layer { work_folders() } else { Vec::new() }),
        ];
        areas.retain(|(area, _)| area.exists());
        if areas.is_empty() || !self.shared.is_durable(&settings) {
            return Ok(());
        }
        let since = started.and_then(|at| at.checked_sub(CLOCK_SLACK)).unwrap_or(SystemTime::UNIX_EPOCH);
        worker::run(&Task::SyncAreas { areas, since }).await
    }

    /// If this fails, the sandbox is listed with the cause, and the delete is tried again.
    pub(super) fn destroy(&mut self) -> Result<()> {
        let instance = self.withdraw(State::Deleting);
        let mounts = instance.as_ref().and_then(Instance::hold_mounts);
        if let Some(instance) = instance {
            instance.let_go_of_network();
        }
        self.let_go();
        self.list_secrets(&self.sandbox.record().settings.published);
        if let Err(error) = self.remove(mounts) {
            let (first, longest) = DELETE_PAUSES;
            let pause = self.delete_retry.map_or(first, |(_, last)| longest.min(2 * last));
            self.delete_retry = Some((Instant::now() + pause, pause));
            self.sandbox.published().record.error = Some(error.message.clone());
            return Err(error);
        }
        let Record { id, name, .. } = self.sandbox.record();
        self.shared.sandboxes().remove(&id);
        self.workspace.sandboxes().remove(&name);
        self.sandbox.audit("deleted");
        self.destroyed = true;
        Ok(())
    }

    fn remove(&self, mounts: Option<HeldMounts>) -> Result<()> {
        let removed = block_in_place(|| self.folders.remove());
        // The files' room comes back with the unmount. On a disk that is short of it, that cannot wait.
        if self.shared.disk.check_room().is_ok() {
            self.shared.unmount_soon(mounts);
        } else {
            block_in_place(|| drop(mounts));
        }
        removed.step("delete the sandbox's files")?;
        let Record { id, settings, .. } = self.sandbox.record();
        if settings.image.is_some() {
            self.shared.garbage.notify_one();
        }
        self.shared.store.remove(&id)
    }

    /// From here on, no new work reaches the running sandbox.
    fn withdraw(&self, state: State) -> Option<Instance> {
        let mut published = self.sandbox.published();
        published.record.state = state;
        let instance = published.instance.take();
        drop(published);
        self.set_state(state);
        instance
    }

    fn let_go(&mut self) {
        self.agent_exit = None;
        self.sandbox.published().enforcer = None;
    }

    /// A full disk must not stand in the way of what frees it, so the state holds even if it cannot be stored.
    fn set_state(&self, state: State) {
        self.sandbox.published().record.state = state;
        self.sandbox.changes.send_replace(());
        if let Err(error) = self.commit(|_| {}) {
            tracing::warn!(sandbox = self.sandbox.record().name, %error);
        }
    }
}
