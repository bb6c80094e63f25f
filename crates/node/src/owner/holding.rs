//! Holds a sandbox still for a backup, which reads its files meanwhile.
//!
//! As for a snapshot, a server that dies leaves the sandbox frozen, and the next one thaws it.

use std::time::Duration;

use arenite_catalog::State;
use arenite_common::Result;
use arenite_sandbox::Instance;
use arenite_sandbox::memory::PendingMemory;
use arenite_upkeep::backup::{Held, Holder, SavedMemory};
use tokio::sync::oneshot;
use tokio::task::block_in_place;
use tokio::time::timeout;

use super::Owner;

/// A shutdown waits no longer for a backup to let go.
const SHUTDOWN_CHECK: Duration = Duration::from_millis(100);

/// An agent that takes longer to say what runs must not hold up the backup.
const TIME_TO_ANSWER: Duration = Duration::from_secs(5);

impl Owner {
    pub(super) async fn hold_still(&self, with_memory: bool, sender: oneshot::Sender<Held>) -> Result<()> {
        let (held, mut holder) = Held::new(self.sandbox.record());
        let Some(instance) = self.sandbox.instance() else {
            let _ = sender.send(held);
            let waited = self.wait_for_release(&mut holder).await;
            holder.answer(waited.map(|()| None));
            return Ok(());
        };
        let mut memory = if with_memory { self.memory_worth_saving(&instance).await } else { None };
        // Memory that cannot be saved does not keep the files out of the backup.
        let mut saving = Ok(());
        if let Some(memory) = &mut memory {
            saving = self.hold_contexts(&instance, memory).await;
        }
        self.sandbox.published().is_being_copied = true;
        let frozen = async {
            instance.set_paused(true).await?;
            if let (Some(memory), Ok(())) = (&mut memory, &saving) {
                saving = memory.save_processes().await;
            }
            let _ = sender.send(held);
            self.wait_for_release(&mut holder).await
        };
        let frozen = frozen.await;
        // Unlike a snapshot, this does not count as activity. Frequent backups would keep every sandbox from idling.
        let thawed = instance.set_paused(self.sandbox.state() == State::Paused).await;
        self.sandbox.published().is_being_copied = false;
        let saved = match memory {
            Some(memory) => Some(finish(memory, saving.and(frozen.clone())).await),
            None => None,
        };
        block_in_place(|| holder.answer(frozen.clone().map(|()| saved)));
        frozen.and(thawed)
    }

    async fn memory_worth_saving(&self, instance: &Instance) -> Option<PendingMemory> {
        if !instance.facts().can_snapshot {
            return None;
        }
        let memory =
            timeout(TIME_TO_ANSWER, PendingMemory::begin(instance, self.save_options())).await.ok()?.ok()?;
        if memory.is_worth_saving() { Some(memory) } else { None }
    }

    async fn wait_for_release(&self, holder: &mut Holder) -> Result<()> {
        while timeout(SHUTDOWN_CHECK, holder.released()).await.is_err() {
            self.services.check_open()?;
        }
        Ok(())
    }
}

/// Lets the contexts go on. After a failure, the memory only says what has been lost.
async fn finish(mut memory: PendingMemory, so_far: Result<()>) -> SavedMemory {
    let finished = match so_far {
        Ok(()) => memory.finish().await,
        Err(error) => Err(error),
    };
    memory.release().await;
    match finished {
        Ok((memory, hold)) => SavedMemory { memory, hold },
        Err(error) => SavedMemory { memory: memory.give_up(error.message), hold: None },
    }
}
