//! One sandbox that was started before anyone asked.

use std::os::unix::fs::MetadataExt;

use arenite_common::{Context, ErrorKind, Result, sandbox_id};
use arenite_egress::Policy;
use arenite_isolation::{Backend, HeldMounts};
use arenite_sandbox::{Environment, Folders, Instance, StartKind};
use tokio::task::block_in_place;
use tokio::time::Instant;

use super::shape::Shape;
use crate::resources::check_mounts;
use crate::services::Services;

pub struct Spare {
    pub id: String,
    /// It has its network, if its shape has one.
    pub instance: Instance,
    pub(super) shape: Shape,
    pub(super) made: Instant,
    pub(super) layers: LayerFolders,
}

/// Which folders an image's layers are. A spare does not keep them from being removed, and a layer that is stored
/// again has the same id and another folder.
#[derive(PartialEq)]
pub struct LayerFolders(Vec<(u64, i64, i64)>);

impl LayerFolders {
    /// Blocks. `None` if one has been removed.
    pub fn of(shape: &Shape, services: &Services) -> Option<Self> {
        let mut folders = Vec::new();
        if let Some(image) = shape.image() {
            for layer in &image.layers {
                let folder = services.images.store().files(layer).metadata().ok()?;
                folders.push((folder.ino(), folder.ctime(), folder.ctime_nsec()));
            }
        }
        Some(Self(folders))
    }
}

impl Spare {
    pub(super) async fn start(shape: Shape, services: &Services) -> Result<Self> {
        let Some(layers) = block_in_place(|| LayerFolders::of(&shape, services)) else {
            return Err(ErrorKind::NotFound.error("the image has been removed"));
        };
        let (id, made) = (sandbox_id(), Instant::now());
        match launch(&id, &shape, services).await {
            Ok(instance) => Ok(Self { id, instance, shape, made, layers }),
            Err(error) => {
                let _ = remove_spare(services, &id);
                Err(error)
            }
        }
    }

    pub(super) fn remove(self, services: &Services) {
        self.instance.release_network();
        if let Err(error) = remove_spare(services, &self.id) {
            tracing::warn!(sandbox = self.id, %error);
        }
    }
}

async fn launch(id: &str, shape: &Shape, services: &Services) -> Result<Instance> {
    let machine = &services.machine;
    let spec = shape.spec(services);
    check_mounts(&spec.resources)?;
    let folders = Folders::of_spare(machine.data.path(), id);
    let facts = machine.launch(&spec, &folders, services.mode).await?;
    let instance =
        machine.attach(&folders, facts, Environment::new(), &spec.limits, StartKind::First)?.instance;
    instance.charge_to(&shape.workspace);
    if shape.has_network && machine.check_network(Backend::Native).is_ok() {
        // Nothing runs in it until it has the policy of its creator.
        block_in_place(|| instance.set_network(Policy::PUBLIC))?;
    }
    Ok(instance)
}

/// Removes the spare with that id, if there is one.
pub fn remove_spare(services: &Services, id: &str) -> Result<()> {
    let folders = Folders::of_spare(services.machine.data.path(), id);
    let (mounts, removed) = block_in_place(|| {
        let mounts = HeldMounts::in_folder(&folders.live());
        (mounts, folders.remove())
    });
    services.machine.unmount_soon(mounts);
    removed.step("remove an unused sandbox")
}
