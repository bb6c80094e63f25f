//! Answers the requests of a sandbox's handles.

use std::time::SystemTime;

use arenite_catalog::{Cause, Record, Settings, State};
use arenite_common::{Error, Result};
use arenite_sandbox::{Instance, NEEDS_OVERLAY, check_limits_are_enforced};
use tokio::task::block_in_place;

use super::Owner;
use crate::events::Origin;
use crate::lifecycle::{self, Verb};
use crate::sandbox::{Request, Session};

impl Owner {
    pub(super) async fn handle(&mut self, request: Request, origin: Origin) -> Result<Option<Session>> {
        if self.sandbox.instance().is_some_and(|instance| instance.is_lost()) {
            self.origin = Origin::of(Cause::OutOfMemory);
            self.carry_out_or_log(self.halt()).await;
        }
        self.origin = match request {
            Request::Do(Verb::Use) => Origin { cause: Cause::Use, ..origin },
            Request::Do(Verb::Halt) => Origin::of(Cause::Shutdown),
            _ => origin,
        };
        match request {
            Request::Do(verb) => return self.follow(verb).await,
            Request::Retire => {}
            _ if self.sandbox.state() == State::Deleting => return Err(self.sandbox.gone()),
            Request::Copy(options, sender) => {
                let copied = self.copy(options).await;
                if copied.is_ok() {
                    self.record_soon("copied");
                }
                // If nobody waits for it, this removes it.
                block_in_place(|| drop(sender.send(copied)));
            }
            Request::Hold { with_memory, sender } => self.hold_still(with_memory, sender).await?,
            Request::StartService => self.start_service().await?,
            Request::Diff { utf8_only, sender } => {
                let read = self.read_changes(utf8_only).await;
                block_in_place(|| drop(sender.send(read)));
            }
            Request::Change(change) => self.change(change).await?,
        }
        Ok(None)
    }

    async fn follow(&mut self, verb: Verb) -> Result<Option<Session>> {
        let action = lifecycle::decide(self.sandbox.state(), &self.life(), verb);
        let action = action.map_err(|refusal| self.explain(refusal))?;
        if verb == Verb::Archive && !self.sandbox.record().can_keep_all() {
            return Err(Error::invalid(NEEDS_OVERLAY));
        }
        self.carry_out(action).await?;
        Ok(if verb == Verb::Use { self.sandbox.session() } else { None })
    }

    async fn change(&mut self, change: impl FnOnce(&mut Settings) -> Result<()>) -> Result<()> {
        let before = self.sandbox.record();
        let mut record = Record { updated: SystemTime::now(), ..before.clone() };
        change(&mut record.settings)?;
        if record.settings.limits == before.settings.limits {
            self.commit_within_quota(record.clone()).await?;
        } else {
            self.change_limits(&before, &record).await?;
        }
        let registry = &self.services.registry;
        registry.replace_secrets(&self.sandbox, &before.settings.published, &record.settings.published);
        if record.settings != before.settings {
            self.record_new_settings(&before.settings, &record.settings);
        }
        self.announce();
        self.connect_network()?;
        if record.settings.header_rules != before.settings.header_rules {
            self.renew_trust().await;
        }
        Ok(())
    }

    /// Stores `after` and makes its limits hold, or does neither.
    async fn change_limits(&self, before: &Record, after: &Record) -> Result<()> {
        let (old, new) = (&before.settings.limits, &after.settings.limits);
        let (machine, mode) = (&self.services.machine, self.services.mode);
        let backend = before.settings.backend;
        if let Some(instance) = self.sandbox.instance() {
            check_limits_are_enforced(old, new, backend, instance.facts().unenforced)?;
            self.change_limits_while_running(&instance, before, after).await?;
            instance.set_warm_starts(self.services.warm_starts(&after.settings));
            return Ok(());
        }
        // Its last start may have been under a server with other rights.
        let is_usual_backend = machine.choose_backend(None).is_ok_and(|usual| usual == backend);
        let unenforced = if is_usual_backend { machine.unenforced } else { before.unenforced() };
        check_limits_are_enforced(old, new, backend, unenforced)?;
        let mut changed =
            machine.prepare_disk_limits(&self.folders, before.image.is_some(), old, new, mode).await;
        if changed.is_ok() {
            changed = self.commit_within_quota(after.clone()).await;
        }
        let finished =
            machine.finish_disk_limits(&self.folders, &self.sandbox.record().settings.limits, mode);
        changed.and(finished)
    }

    /// The stored memory limit is never below the real one. So the quota always covers what the sandbox can use,
    /// and if this server dies in between, the next can always go back to the stored limits.
    async fn change_limits_while_running(
        &self,
        instance: &Instance,
        before: &Record,
        after: &Record,
    ) -> Result<()> {
        let (old, new) = (&before.settings.limits, &after.settings.limits);
        let change = instance.begin_limit_change(&self.folders, old, new)?;
        let changed = async {
            if new.memory_bytes.value() < old.memory_bytes.value() {
                change.set(new)?;
                self.commit_within_quota(after.clone()).await
            } else {
                self.commit_within_quota(after.clone()).await?;
                change.set(new)
            }
        };
        if let Err(error) = changed.await {
            let restored = change.set(old);
            self.commit(|record| *record = before.clone()).await?;
            match restored {
                Ok(()) => change.finish(),
                Err(error) => {
                    tracing::error!(sandbox = before.name, %error, "its limits could not be restored")
                }
            }
            return Err(error);
        }
        change.finish();
        Ok(())
    }
}
