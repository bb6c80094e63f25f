//! The sandbox of one step. It has no name and no record, and is removed when this is dropped.

use arenite_catalog::{Growth, Holdings, Reservation};
use arenite_common::{Result, sandbox_id};
use arenite_image::Image;
use arenite_image::store::Staging;
use arenite_isolation::Limits;
use arenite_sandbox::{Attached, Folders, Instance, Mode, PendingSnapshot, SandboxSpec, StartKind};
use tokio::task::block_in_place;

use super::request::Build;

struct RemoveOnDrop(Folders);

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        // What cannot be removed now goes when the next server starts.
        let _ = block_in_place(|| self.0.remove());
    }
}

/// The fields are dropped in this order.
pub struct StepSandbox {
    attached: Attached,
    folders: RemoveOnDrop,
    _reservation: Reservation,
}

impl StepSandbox {
    pub async fn start(build: &Build, image: &Image, user: &str, sudo: bool) -> Result<Self> {
        let (machine, images) = (&build.machine, &build.images);
        machine.disk.check_room()?;
        machine.check_room()?;
        let quota = images.catalog.quota(&images.workspace).await?;
        let mut limits = Limits { disk: build.limits.home_disk, ..build.limits };
        quota.fit(&mut limits);
        let reservation = images.new_reservation();
        let holdings = Holdings {
            sandboxes: 0,
            memory_bytes: limits.memory_bytes.value(),
            disk_bytes: limits.disk.bytes.value(),
        };
        images.reserve(&reservation, Growth { holdings, ..Growth::default() }).await?;

        let backend = machine.choose_backend(None)?;
        let spec = SandboxSpec {
            image: Some(image.clone()),
            user: Some(user.into()),
            sudo,
            network: build.network.clone(),
            ..SandboxSpec::new(Some(backend), limits)
        };
        let folders = RemoveOnDrop(Folders::of_build_step(machine.data.path(), &sandbox_id()));
        let facts = machine.launch(&spec, &folders.0, Mode::Temporary).await?;
        quota.check_enforced(&images.workspace, facts.unenforced)?;
        let attached = machine.attach(&folders.0, facts, spec.env, &limits, StartKind::First)?;
        let step = Self { attached, folders, _reservation: reservation };
        step.instance().charge_to(&images.workspace);
        if machine.check_network(backend).is_ok() {
            block_in_place(|| step.instance().set_network(spec.network))?;
        }
        Ok(step)
    }

    pub fn instance(&self) -> &Instance {
        &self.attached.instance
    }

    /// Returns `base` with a layer of what the step has written, and what holds those layers.
    pub async fn snapshot(&self, build: &Build, base: &Image) -> Result<(Staging, Image)> {
        let (store, facts) = (build.images.store(), self.instance().facts());
        let mut snapshot =
            PendingSnapshot::prepare(store, Some(base), facts, &self.folders.0, &build.machine.disk)?;
        self.instance().set_paused(true).await?;
        snapshot.copy().await?;
        snapshot.finish().await
    }
}

impl Drop for StepSandbox {
    fn drop(&mut self) {
        self.instance().release_network();
    }
}
