//! Reads what a sandbox has changed in its project, as of one moment.

use arenite_catalog::Record;
use arenite_common::{Context, Error, ErrorKind, Result};
use arenite_project::Project;
use arenite_project::diff::{DiffRequest, Notes, PendingDiff, Since, Subject, record_or_inherit_baseline};
use arenite_sandbox::{Mode, NEEDS_OVERLAY, Scratch};
use tokio::task::block_in_place;

use super::Owner;
use crate::diff::{PATCH_FILE, PendingPatch};

impl Owner {
    fn project(&self, record: &Record) -> Result<Option<Project>> {
        self.services.provisioner.project(&record.settings.resources, &self.services.defaults)
    }

    fn notes(&self, record: &Record) -> Notes {
        let images = self.services.images.store().folder();
        let is_durable = self.services.mode == Mode::Durable;
        Notes::new(self.folders.project_notes(), record.image.as_deref(), images, is_durable)
    }

    /// Before each launch. A sandbox that has kept its changes keeps its baseline too.
    pub(super) fn record_baseline(&self, record: &Record) -> Result<()> {
        let Some(project) = self.project(record)? else { return Ok(()) };
        block_in_place(|| {
            if self.folders.rootfs().exists() {
                return Ok(());
            }
            record_or_inherit_baseline(&project, &self.notes(record)).step("look at the project's files")
        })
    }

    /// Leaves the sandbox in the state that it is in.
    pub(super) async fn read_changes(&self, utf8_only: bool) -> Result<PendingPatch> {
        let record = self.sandbox.record();
        let Some(project) = self.project(&record)? else {
            let why = format!("the sandbox {:?} has no project; create one with --project DIR", record.name);
            return Err(ErrorKind::WrongState.error(why));
        };
        if !record.can_keep_all() {
            return Err(Error::invalid(NEEDS_OVERLAY));
        }
        self.services.machine.disk.check_room()?;
        let data = self.services.provisioner.data().clone();
        let scratch = block_in_place(|| Scratch::new(&data))?;
        let request = DiffRequest {
            subject: Subject::Project(project),
            area: self.folders.rootfs(),
            notes: self.notes(&record),
            since: Since::Project,
            backend: record.settings.backend,
            scratch: scratch.path().join("diff"),
            patch: Some(scratch.path().join(PATCH_FILE)),
            utf8_only,
        };
        let Some(instance) = self.sandbox.instance() else {
            return Ok(PendingPatch { diff: PendingDiff::read(request).await?, scratch, data });
        };
        self.sandbox.published().is_being_copied = true;
        let read = async {
            instance.set_paused(true).await?;
            PendingDiff::read(request).await
        };
        let diff = read.await;
        self.carry_on(&instance).await?;
        Ok(PendingPatch { diff: diff?, scratch, data })
    }
}
