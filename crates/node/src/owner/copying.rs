//! Copies a sandbox's files and its memory as of one moment, for a snapshot or a fork.
//!
//! A server that dies meanwhile leaves the sandbox frozen, and stored as it was: the next one thaws it. Its contexts go
//! on by themselves.

use arenite_catalog::{Record, State};
use arenite_common::{Error, Result, on_disk};
use arenite_image::memory::Memory;
use arenite_image::store::Staging;
use arenite_sandbox::memory::{PendingMemory, SaveOptions};
use arenite_sandbox::{Instance, NEEDS_OVERLAY, PendingSnapshot};
use tokio::time::Instant;

use super::Owner;
use crate::copy::{Copy, CopyOptions, KeepMemory};

impl Owner {
    pub(super) async fn copy(&self, options: CopyOptions) -> Result<Copy> {
        let Record { state, image, facts, memory: stored, .. } = self.sandbox.record();
        let facts = facts.ok_or_else(|| Error::invalid(NEEDS_OVERLAY))?;
        let (images, disk) = (&self.services.images, &self.services.machine.disk);
        let mut files =
            PendingSnapshot::prepare(images.store(), image.as_deref(), &facts, &self.folders, disk)?;
        let Some(instance) = self.sandbox.instance() else {
            files.copy().await?;
            let mut copy = Copy::of_files(files);
            if let Some(memory) = stored.filter(|_| options.memory != KeepMemory::No) {
                copy.memory_hold = Some(self.hold_layer(&memory)?);
                copy.memory = Some(Memory { boot_id: None, ..memory });
            }
            return Ok(copy);
        };
        if state == State::Running {
            files.copy_ahead().await?;
        }
        if options.memory == KeepMemory::No {
            self.copy_while_frozen(&instance, &mut files, None).await?;
            return Ok(Copy::of_files(files));
        }

        let save_options = SaveOptions {
            is_required: options.memory == KeepMemory::Required,
            is_durable: options.is_durable,
            ..self.save_options()
        };
        let mut memory = PendingMemory::begin(&instance, save_options).await?;
        let copied = async {
            self.copy_while_frozen(&instance, &mut files, Some(&mut memory)).await?;
            let mut copy = Copy::of_files(files);
            let (saved, hold) = memory.finish().await?;
            if saved.layer.is_some() || !saved.contexts.is_empty() || !saved.not_carried.is_empty() {
                (copy.memory, copy.memory_hold) = (Some(saved), hold);
            }
            Ok(copy)
        };
        let copied = copied.await;
        memory.release().await;
        copied
    }

    /// Leaves the sandbox paused only if it was.
    async fn copy_while_frozen(
        &self,
        instance: &Instance,
        files: &mut PendingSnapshot,
        mut memory: Option<&mut PendingMemory>,
    ) -> Result<()> {
        let copied = async {
            if let Some(memory) = &mut memory {
                self.hold_contexts(instance, memory).await?;
            }
            self.sandbox.published().is_being_copied = true;
            instance.set_paused(true).await?;
            if let Some(memory) = memory {
                memory.save_processes().await?;
            }
            files.copy().await
        };
        let copied = copied.await;
        copied.and(self.carry_on(instance).await)
    }

    /// An interpreter has to run in order to be saved, even if its sandbox is paused.
    pub(super) async fn hold_contexts(&self, instance: &Instance, memory: &mut PendingMemory) -> Result<()> {
        if self.sandbox.state() == State::Paused && memory.has_contexts_to_hold() {
            instance.set_paused(false).await?;
        }
        memory.hold_contexts().await
    }

    /// Puts a sandbox that has been held still back in its stored state.
    pub(super) async fn carry_on(&self, instance: &Instance) -> Result<()> {
        let outcome = instance.set_paused(self.sandbox.state() == State::Paused).await;
        let mut published = self.sandbox.published();
        published.is_being_copied = false;
        published.last_active = Instant::now();
        outcome
    }

    fn hold_layer(&self, memory: &Memory) -> Result<Staging> {
        on_disk(|| {
            let mut staging = self.services.images.store().stage()?;
            // If it has gone, each copy will say so.
            staging.claim(memory.layer.as_slice())?;
            Ok(staging)
        })
    }

    pub(super) fn save_options(&self) -> SaveOptions {
        let record = self.sandbox.record();
        SaveOptions {
            store: self.services.images.store().clone(),
            disk: self.services.machine.disk.clone(),
            rootfs: self.folders.rootfs(),
            disk_limit: record.settings.limits.disk.bytes.value(),
            restored_from: record.restored_from,
            is_required: false,
            is_durable: false,
            is_suspend: false,
            is_ending: false,
        }
    }
}
