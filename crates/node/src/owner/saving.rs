//! Saves a sandbox's memory before its processes end: for a suspend, an idle stop or a shutdown.
//!
//! The sandbox stays whole until one transaction has stored both its memory and the state `Halting`. A server that
//! dies before that leaves it to run on, and one that dies after leaves it to be ended.

use std::time::Duration;

use arenite_catalog::{Record, State};
use arenite_common::{Error, Result};
use arenite_sandbox::memory::{PendingMemory, SaveOptions};
use arenite_sandbox::{Ability, Instance, Mode, NEEDS_OVERLAY};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout};

use super::Owner;
use crate::lifecycle::{End, Refusal, SUSPEND};

/// How long the requests that a pause has cut off have to notice it.
const TIME_TO_DRAIN: Duration = Duration::from_millis(200);

/// An agent that takes longer to say what runs must not hold up an end that nobody asked for.
const TIME_TO_ANSWER: Duration = Duration::from_secs(5);

impl Owner {
    pub(super) async fn suspend(&mut self) -> Result<()> {
        let instance = self.instance_to_save()?;
        self.sandbox.published().is_being_copied = true;
        let saved = async {
            let mut memory = self.begin_save(&instance, SUSPEND, true).await?;
            self.hold_contexts(&instance, &mut memory).await?;
            self.store_memory(&instance, &mut memory, SUSPEND).await?;
            Ok::<_, Error>(memory)
        };
        match saved.await {
            Ok(memory) => self.end_processes(SUSPEND, Some(memory)).await,
            Err(error) => {
                // It may have stopped, and then `error` has the reason.
                let _ = self.carry_on(&instance).await;
                Err(error.during(format_args!("suspend {:?}", self.sandbox.record().name)))
            }
        }
    }

    /// Freezes the sandbox, and suspends it if that loses nothing.
    pub(super) async fn park(&mut self) -> Result<()> {
        self.set_paused(true).await?;
        let Ok(instance) = self.instance_to_save() else { return Ok(()) };
        match self.save_if_lossless(&instance).await {
            Ok(Some(memory)) => return self.end_processes(SUSPEND, Some(memory)).await,
            Ok(None) => {}
            Err(error) => tracing::info!(sandbox = self.sandbox.record().name, %error, "it stays frozen"),
        }
        self.carry_on(&instance).await
    }

    async fn save_if_lossless(&self, instance: &Instance) -> Result<Option<PendingMemory>> {
        let mut memory = self.begin_save(instance, SUSPEND, true).await?;
        if memory.loses_anything() {
            return Ok(None);
        }
        let give_up = Instant::now() + TIME_TO_DRAIN;
        while self.sandbox.published().sessions > 0 || instance.has_open_connections() {
            if Instant::now() > give_up {
                return Ok(None);
            }
            sleep(Duration::from_millis(2)).await;
        }
        self.hold_contexts(instance, &mut memory).await?;
        if memory.loses_anything() {
            return Ok(None);
        }
        self.store_memory(instance, &mut memory, SUSPEND).await?;
        Ok(Some(memory))
    }

    /// For an end that goes ahead in any case. After a failure, the record says what has been lost.
    pub(super) async fn save_what_can_be(&self, end: End) -> Option<PendingMemory> {
        let instance = self.instance_to_save().ok()?;
        if self.services.mode != Mode::Durable && self.services.check_open().is_err() {
            return None;
        }
        self.sandbox.published().is_being_copied = true;
        let _turn = self.services.saves.acquire().await;
        let mut memory = timeout(TIME_TO_ANSWER, self.begin_save(&instance, end, false)).await.ok()?.ok()?;
        if !memory.is_worth_saving() {
            return None;
        }
        let saved = async {
            self.hold_contexts(&instance, &mut memory).await?;
            self.store_memory(&instance, &mut memory, end).await
        };
        let Err(error) = saved.await else { return Some(memory) };
        tracing::warn!(sandbox = self.sandbox.record().name, %error, "its memory could not be saved");
        let lost = memory.give_up(error.message);
        let record = &mut self.sandbox.published().record;
        record.not_carried = lost.not_carried.clone();
        record.memory = Some(lost);
        None
    }

    fn instance_to_save(&self) -> Result<Instance> {
        let instance = self.sandbox.instance().ok_or_else(|| self.explain(Refusal::IsStopped))?;
        instance.facts().backend.require(Ability::SavedContexts)?;
        if !instance.facts().can_snapshot {
            return Err(Error::invalid(NEEDS_OVERLAY));
        }
        Ok(instance)
    }

    async fn begin_save(&self, instance: &Instance, end: End, is_required: bool) -> Result<PendingMemory> {
        let options = SaveOptions {
            is_required,
            is_durable: self.services.mode == Mode::Durable,
            is_suspend: end.then == State::Suspended,
            is_ending: true,
            ..self.save_options()
        };
        PendingMemory::begin(instance, options).await
    }

    /// Leaves the sandbox frozen. If this succeeds, it must be ended.
    async fn store_memory(&self, instance: &Instance, memory: &mut PendingMemory, end: End) -> Result<()> {
        instance.set_paused(true).await?;
        memory.save_processes().await?;
        // After a power cut, memory must not be found beside older files.
        let (saved, synced) = tokio::join!(memory.finish(), self.sync_files());
        let (saved, hold) = saved?;
        let mut record = Record {
            state: State::Halting,
            not_carried: saved.not_carried.clone(),
            memory: Some(saved),
            ..self.sandbox.record()
        };
        if end.then == State::Suspended {
            record.settings.life.pause();
        }
        let stored = match synced {
            Ok(()) => self.commit_within_quota(record).await,
            failure => failure,
        };
        block_in_place(|| drop(hold));
        self.services.images.free_evicted_layers().await;
        if stored.is_err() {
            self.services.images.collector().request();
        }
        stored
    }
}
