//! Sends one sandbox: its files, the layers that it needs, and its record.

use std::time::SystemTime;

use arenite_catalog::{Record, State};
use arenite_common::{Result, blocking, on_disk};
use arenite_image::tree::{Origin, Ownership};
use arenite_isolation::{Ability, NOBODY, OwnFiles};
use arenite_sandbox::Folders;
use arenite_sandbox::worker::Part;

use super::held::Sandboxes;
use super::item::{Item, Place};
use super::packer::Task;
use super::take::{Backup, describe, whole_folder};

impl<S: Sandboxes> Backup<S> {
    pub async fn send_sandbox(&mut self, listed: &Record) -> Result<()> {
        let backend = listed.settings.backend;
        let folders = Folders::of(self.upkeep.data.path(), &listed.id);
        let places = Place::all_of(backend, listed.image.is_some());
        let parts: Vec<_> = places.iter().map(|place| place.locate(&folders)).collect();
        let mut copied_parts = None;
        if S::ARE_LIVE && backend.own_files().is_none() {
            copied_parts = self.copy_ahead(&parts).await?;
        }

        let Some(held) = self.sandboxes.hold(listed, self.with_memory).await? else { return Ok(()) };
        let (mut record, time) = (held.record.clone(), SystemTime::now());
        if matches!(record.state, State::Creating | State::Deleting) {
            return Ok(());
        }
        if matches!(record.state, State::Running | State::Paused) && has_rootfs_in_memory(&record) {
            self.summary.warn(format!(
                "the backup has only the home of {}: its other files are held in memory, since the data folder does not support overlays",
                describe(&record)
            ));
        }
        record.restored_from = None;
        let image_layers = record.image.as_ref().map(|image| image.layers.clone()).unwrap_or_default();
        self.claim([image_layers.clone(), record.memory_layers()].concat())?;
        let ownership = ownership_of(&record);
        if let Some(own_files) = backend.own_files() {
            copied_parts = Some(self.export(own_files, &record, &folders).await?);
        } else if copied_parts.is_some() && !self.finish_copy(&parts).await {
            copied_parts = None;
        }
        let trees = SandboxTrees { id: &listed.id, places: &places, ownership };
        if copied_parts.is_none() {
            self.warn_of_long_hold(&describe(&record));
            self.send_places(&trees, parts).await?;
        }
        let saved = held.release().await?;

        if let Some(copied_parts) = copied_parts {
            self.send_places(&trees, copied_parts).await?;
        }
        if let Some(saved) = &saved {
            record.not_carried = saved.memory.not_carried.clone();
            record.memory = Some(saved.memory.clone());
        }
        for layer in &image_layers {
            self.send_layer(layer, ownership.callers_id, &record.name).await?;
        }
        for layer in record.memory_layers() {
            self.send_layer(&layer, 0, &record.name).await?;
        }
        if saved.is_some() {
            drop(saved);
            self.upkeep.collect_layers().await;
        }
        self.summary.sandboxes += 1;
        self.worker.pack(Task::Write(Item::Sandbox { record: record.into(), time }.into())).await
    }

    async fn send_places(&mut self, trees: &SandboxTrees<'_>, parts: Vec<Part>) -> Result<()> {
        for (&place, part) in trees.places.iter().zip(parts) {
            let ownership = if place.is_servers() { Ownership::default() } else { trees.ownership };
            let item = Item::Place { sandbox: trees.id.into(), place, callers_id: ownership.callers_id };
            self.send_tree(item, part, ownership).await?;
        }
        Ok(())
    }

    /// Returns where the files outside the home are, and those in it.
    async fn export(
        &mut self,
        own_files: &'static dyn OwnFiles,
        record: &Record,
        folders: &Folders,
    ) -> Result<Vec<Part>> {
        let staging = self.copy.insert(on_disk(|| self.store.stage())?);
        let into = [staging.fresh_path(), staging.fresh_path()];
        let parts = into.iter().map(|folder| whole_folder(folder, Origin::Plain)).collect();
        let mut mounted: Vec<_> =
            record.settings.volumes.iter().map(|used| used.destination.clone()).collect();
        if let Some(facts) = &record.facts {
            mounted.push(facts.layout.home.clone());
        }
        let (folders, images, reserve) = (folders.clone(), self.upkeep.data.images(), self.reserve);
        let is_whole = blocking(move || {
            let [rootfs_into, home_into] = into;
            if folders.home().exists() {
                std::fs::create_dir(&home_into)?;
                own_files.export_folder(&folders.home(), &home_into, reserve)?;
            }
            if !folders.rootfs().exists() {
                return Ok(true);
            }
            std::fs::create_dir(&rootfs_into)?;
            own_files.export_rootfs(&folders.rootfs(), &mounted, &images, &rootfs_into, reserve)
        });
        if !is_whole.await? {
            let backend = record.settings.backend;
            self.summary
                .warn(format!("{backend} has lost the files outside the home of {}", describe(record)));
        }
        Ok(parts)
    }
}

struct SandboxTrees<'a> {
    id: &'a str,
    places: &'a [Place],
    ownership: Ownership,
}

fn has_rootfs_in_memory(record: &Record) -> bool {
    record.settings.backend.can(Ability::Snapshots) && !record.can_keep_all()
}

fn ownership_of(record: &Record) -> Ownership {
    if !record.settings.backend.can(Ability::ManyIds) {
        // Its one user is `nobody` under root, and else the caller.
        return Ownership { callers_id: NOBODY, usual_owner: (NOBODY, NOBODY), is_all_usual_owners: true };
    }
    let user =
        record.facts.as_ref().map(|facts| (facts.layout.user.uid, facts.layout.user.gid)).unwrap_or_default();
    let callers_id = record.image.as_ref().map_or(user.0, |image| image.callers_id);
    let usual_owner = (arenite_image::owners::stored_id(user.0), arenite_image::owners::stored_id(user.1));
    Ownership { callers_id, usual_owner, is_all_usual_owners: false }
}
