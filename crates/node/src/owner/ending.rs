//! Ends a sandbox's processes, and deletes a sandbox.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use arenite_catalog::{Keep, Record, State};
use arenite_common::{Context, Result};
use arenite_isolation::{Area, HeldMounts};
use arenite_sandbox::memory::PendingMemory;
use arenite_sandbox::worker::{self, Task};
use arenite_sandbox::{Instance, Mode};
use tokio::task::{JoinSet, block_in_place};
use tokio::time::{Instant, timeout};

use super::Owner;
use crate::lifecycle::{End, OnMemory};

/// How long programs have between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);

/// A spare was launched up to a minute before its start. A file's time may also lag the clock, and the clock may be
/// set back a little.
const CLOCK_SLACK: Duration = Duration::from_secs(120);

/// The pause before a failed delete is tried again doubles from the first of these to the second.
const DELETE_PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

impl Owner {
    pub(super) async fn end(&mut self, end: End) -> Result<()> {
        let saved = if end.memory == OnMemory::Save { self.save_what_can_be(end).await } else { None };
        self.end_processes(end, saved).await
    }

    /// `saved` is the memory that has just been stored.
    pub(super) async fn end_processes(&mut self, end: End, saved: Option<PendingMemory>) -> Result<()> {
        let End { keep, meanwhile, then, .. } = end;
        let state_name_before = self.sandbox.published().record.state_name();
        let Record { state, memory, restored_from, .. } = self.sandbox.record();
        // Saved processes must not run on, and change the files that they go with.
        let are_processes_saved =
            memory.as_ref().is_some_and(|it| it.has_all_processes && it.layer.is_some());
        let discards_memory = end.memory == OnMemory::Discard && memory.is_some();
        if discards_memory {
            self.sandbox.published().record.memory = None;
        }
        if then != State::Stopped {
            self.sandbox.published().record.settings.life.pause();
        }
        let are_commands_saved = are_processes_saved && !discards_memory;
        let is_suspend = then == State::Suspended && memory.is_some() && !discards_memory;
        let change = match state_name_before {
            "suspended" if !is_suspend => Some("stopped"),
            _ if state.is_stopped() => None,
            _ => Some(if is_suspend { "suspended" } else { "stopped" }),
        };
        if state.is_stopped() && block_in_place(|| self.areas_beyond(keep)).is_empty() {
            self.record_end(change, are_commands_saved).await;
            if state != then || discards_memory {
                self.set_state(then).await;
                self.services.images.collector().request();
            }
            return Ok(());
        }
        if let Some(saved) = &saved {
            saved.keep_contexts_from_running().await;
        }
        let instance = self.withdraw(meanwhile).await;
        let services = self.services.clone();
        let _ending = services.endings.acquire().await;
        if !are_processes_saved {
            self.ask_about_commands(instance.as_ref()).await;
        }
        self.cut_off_executions(are_commands_saved);
        let mounts = instance.as_ref().and_then(Instance::hold_mounts);
        if let Some(instance) = instance {
            if !are_processes_saved {
                self.terminate(&instance).await;
            }
            instance.release_network();
        }
        drop(saved);
        self.detach();

        let _turn = services.stops.acquire().await;
        let cleared = block_in_place(|| {
            self.folders.end()?;
            self.areas_beyond(keep).iter().try_for_each(Area::remove)
        });
        let synced = self.sync_files().await;
        services.machine.unmount_soon(mounts);
        cleared.step("stop the sandbox")?;
        self.record_end(change, are_commands_saved).await;
        self.sandbox.published().record.restored_from = None;
        self.set_state(then).await;
        if discards_memory || restored_from.is_some() {
            services.images.collector().request();
        }
        synced.map_err(|error| error.during("write the stopped sandbox's files to the disk"))
    }

    async fn record_end(&self, change: Option<&'static str>, are_commands_saved: bool) {
        // One may have been on its way to the agent.
        self.cut_off_executions(are_commands_saved);
        if let Some(change) = change {
            self.record_now(change).await;
        }
    }

    /// The areas that exist, and that `keep` leaves out.
    fn areas_beyond(&self, keep: Keep) -> Vec<Area> {
        let mut areas = match keep {
            Keep::All => Vec::new(),
            Keep::Home => vec![self.folders.rootfs()],
            Keep::Nothing => vec![self.folders.rootfs(), self.folders.home()],
        };
        areas.retain(Area::exists);
        areas
    }

    /// Sends SIGTERM, and waits a little for the programs to end.
    async fn terminate(&self, instance: &Instance) {
        // Where the files go too, programs have nothing to save.
        if self.services.mode != Mode::Durable {
            return;
        }
        self.stop_service(instance).await;
        let ended = async {
            if let (Ok(()), Some(agent_exit)) = (instance.terminate().await, &self.agent_exit) {
                let _ = agent_exit.readable().await;
            }
        };
        let _ = timeout(GRACE, ended).await;
    }

    /// What earlier starts wrote was synced when they ended.
    pub(super) async fn sync_files(&self) -> Result<()> {
        let Record { started, facts, .. } = self.sandbox.record();
        let work_folders = || Area::WORK_FOLDERS.map(String::from).to_vec();
        let home_is_layer = facts.is_some_and(|facts| facts.home_is_layer);
        let mut areas = vec![
            (self.folders.rootfs(), work_folders()),
            (self.folders.home(), if home_is_layer { work_folders() } else { Vec::new() }),
        ];
        block_in_place(|| areas.retain(|(area, _)| area.exists()));
        if areas.is_empty() || self.services.mode != Mode::Durable {
            return Ok(());
        }
        let since = started.and_then(|at| at.checked_sub(CLOCK_SLACK)).unwrap_or(SystemTime::UNIX_EPOCH);
        worker::run(&Task::SyncAreas { areas, since }).await
    }

    /// If this fails, the sandbox is listed with the cause, and the delete is tried again.
    pub(super) async fn destroy(&mut self) -> Result<()> {
        let instance = self.withdraw(State::Deleting).await;
        self.ask_about_commands(instance.as_ref()).await;
        self.cut_off_executions(false);
        let mounts = instance.as_ref().and_then(Instance::hold_mounts);
        if let Some(instance) = instance {
            instance.release_network();
        }
        self.detach();
        let record = self.sandbox.record();
        self.services.registry.replace_secrets(&self.sandbox, &record.settings.published, &BTreeMap::new());
        if let Err(error) = self.remove(&record, mounts).await {
            let (first, longest) = DELETE_PAUSES;
            let pause = self.delete_retry.map_or(first, |(_, last)| longest.min(2 * last));
            self.delete_retry = Some((Instant::now() + pause, pause));
            self.sandbox.published().record.error = Some(error.message.clone());
            return Err(error);
        }
        self.services.registry.remove(&self.sandbox);
        self.record_end(Some("deleted"), false).await;
        self.destroyed = true;
        Ok(())
    }

    async fn remove(&self, record: &Record, mounts: Option<HeldMounts>) -> Result<()> {
        let machine = &self.services.machine;
        let removed = block_in_place(|| self.folders.remove());
        // The files' room comes back with the unmount. On a disk that is short of it, that cannot wait.
        if machine.disk.check_room().is_ok() {
            machine.unmount_soon(mounts);
        } else {
            block_in_place(|| drop(mounts));
        }
        removed.step("delete the sandbox's files")?;
        self.services.catalog.remove_sandbox(record.id.clone()).await?;
        if record.image.is_some() || record.memory.is_some() || record.restored_from.is_some() {
            self.services.images.collector().request();
        }
        Ok(())
    }

    /// From here on, no new work reaches the running sandbox.
    async fn withdraw(&self, state: State) -> Option<Instance> {
        let instance = {
            let mut published = self.sandbox.published();
            published.record.state = state;
            published.is_being_copied = false;
            published.instance.take()
        };
        self.set_state(state).await;
        instance
    }

    fn detach(&mut self) {
        self.agent_exit = None;
        self.tasks = JoinSet::new();
        self.sandbox.published().enforcer = None;
    }

    /// A full disk must not stand in the way of what frees it, so the state holds even if it cannot be stored.
    async fn set_state(&self, state: State) {
        if let Err(error) = self.commit(|record| record.state = state).await {
            tracing::warn!(sandbox = self.sandbox.record().name, %error);
            self.sandbox.published().record.state = state;
        }
        self.announce();
    }
}
