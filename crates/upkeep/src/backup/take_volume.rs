//! Sends one volume, as of a moment at which all sandboxes that can write to it are held still.

use arenite_catalog::{State, Volume};
use arenite_common::{Result, blocking, on_disk};
use arenite_image::tree::{Origin, Ownership};
use arenite_isolation::{Area, Backend, OwnFiles, is_host_root};
use arenite_sandbox::VolumeFolder;
use arenite_sandbox::worker::Part;

use super::held::{Held, Sandboxes};
use super::item::Item;
use super::take::{Backup, whole_folder};

impl<S: Sandboxes> Backup<S> {
    pub async fn send_volume(&mut self, volume: &Volume, described: &str) -> Result<()> {
        let folder = VolumeFolder::of(self.upkeep.data.path(), &volume.id);
        let area = folder.area();
        let parts = [Part { at: Area::VOLUME.into(), ..whole_folder(&area.0, Origin::Plain) }];
        let exporter = exporter_of(&area);
        let mut copy = None;
        // A job may be writing to it even where no server runs.
        if exporter.is_none() {
            copy = self.copy_ahead(&parts).await?.and_then(|mut copied| copied.pop());
        }
        if !area.exists() {
            self.summary.warn(format!("{described} has been removed, and is empty in the backup"));
            return Ok(());
        }

        // This keeps new jobs out.
        let lock = on_disk(|| folder.try_lock())?;
        if lock.is_none() {
            self.summary.warn(format!(
                "{described} is in use by a job, such as `run`, which cannot be frozen; what that writes may be incomplete"
            ));
        }
        let mut writers = self.sandboxes.writers_of(&volume.id);
        // In one order, or two backups could wait for each other.
        writers.sort_by(|first, second| first.id.cmp(&second.id));
        let mut holds = Vec::new();
        for writer in &writers {
            holds.extend(self.sandboxes.hold(writer, false).await?);
        }
        if let Some(own_files) = exporter {
            copy = Some(self.export_volume(own_files, area).await?);
        } else if copy.is_some() && !self.finish_copy(&parts).await {
            copy = None;
        }
        if copy.is_none() {
            self.warn_of_long_hold(described);
            let [part] = parts;
            self.send_volume_files(volume, part, false).await?;
        }
        if self.has_unheld_writer(volume, &holds) {
            self.summary.warn(format!(
                "{described} got a new sandbox while it was read; what that wrote may be incomplete"
            ));
        }
        for held in holds {
            held.release().await?;
        }
        drop(lock);

        if let Some(copy) = copy {
            self.send_volume_files(volume, copy, exporter.is_some()).await?;
        }
        Ok(())
    }

    /// Nothing keeps a create from mounting the volume.
    fn has_unheld_writer(&self, volume: &Volume, holds: &[Held]) -> bool {
        let is_held = |id: &str| holds.iter().any(|held| held.record.id == id);
        let writers = self.sandboxes.writers_of(&volume.id);
        writers.iter().any(|writer| writer.state != State::Deleting && !is_held(&writer.id))
    }

    async fn export_volume(&mut self, own_files: &'static dyn OwnFiles, area: Area) -> Result<Part> {
        let into = self.copy.insert(on_disk(|| self.store.stage())?).fresh_path();
        let (part, reserve) = (whole_folder(&into, Origin::Plain), self.reserve);
        blocking(move || {
            std::fs::create_dir(&into)?;
            own_files.export_folder(&area, &into, reserve)
        })
        .await?;
        Ok(part)
    }

    async fn send_volume_files(&mut self, volume: &Volume, part: Part, is_export: bool) -> Result<()> {
        let mut ownership = Ownership::default();
        if !is_export {
            // Without root, owners show as they do to the volume's own user.
            (ownership.callers_id, ownership.usual_owner) = (volume.owner.0, volume.owner);
        }
        let item = Item::Volume { id: volume.id.clone(), is_export, callers_id: ownership.callers_id };
        self.send_tree(item, part, ownership).await.map(drop)
    }
}

/// The back end that has made files there under ids which this user does not have.
fn exporter_of(area: &Area) -> Option<&'static dyn OwnFiles> {
    if is_host_root() {
        return None;
    }
    Backend::ALL.into_iter().filter_map(Backend::own_files).find(|own_files| own_files.has_had(area))
}
