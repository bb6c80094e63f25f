//! Reaches a volume's files through a sandbox that has no name and runs no program.
//!
//! So the files are read and written from inside, as any sandbox's are, with the owners that sandboxes see. The
//! sandbox is started at the first call, and ends when there has been none for a while.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use arenite_catalog::Volume;
use arenite_common::{Context, KeyedMutex, Result, lock, sandbox_id};
use arenite_protocol::Ids;
use arenite_sandbox::{Attached, Environment, Files, Folders, Mode, StartKind, VolumeFolder};
use tokio::sync::OwnedMutexGuard;
use tokio::task::block_in_place;
use tokio::time::Instant;

use crate::services::Services;
use crate::volume_store::owner_of;

const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct FileSandboxes {
    /// By the volume's id.
    running: Mutex<HashMap<String, Arc<FileSandbox>>>,
    turns: KeyedMutex,
}

struct FileSandbox {
    folders: Folders,
    attached: Attached,
    last_used: Mutex<Instant>,
}

/// While this exists, the volume's files can be reached, unless the volume is removed.
pub struct VolumeSession {
    sandbox: Arc<FileSandbox>,
    /// Of what is made, unless a call names another.
    pub owner: Ids,
}

impl Drop for VolumeSession {
    fn drop(&mut self) {
        *lock(&self.sandbox.last_used) = Instant::now();
    }
}

impl VolumeSession {
    /// `/` is the volume's top. The worker has root's rights, and what it makes belongs to `owner`.
    pub async fn files(&self, owner: Option<Ids>) -> Result<Files> {
        if let Some(owner) = owner {
            self.check_owner(owner)?;
        }
        self.sandbox.attached.instance.volume_files(owner.unwrap_or(self.owner)).await
    }

    /// Fails unless files can have this owner.
    pub fn check_owner(&self, owner: Ids) -> Result<()> {
        self.sandbox.attached.instance.check_owner(owner)
    }

    /// Refuses this much more of an upload unless the volume has room for it.
    pub async fn admit_upload(&self, bytes: usize) -> Result<()> {
        match &self.sandbox.attached.disk {
            Some(disk) => disk.admit_upload(bytes as u64).await,
            None => Ok(()),
        }
    }
}

impl FileSandboxes {
    /// Whoever starts or ends a volume's sandbox, or removes the volume, has its turn.
    pub async fn turn(&self, id: &str) -> OwnedMutexGuard<()> {
        self.turns.lock(id.into()).await
    }

    /// Must not be cancelled.
    pub async fn enter(self: &Arc<Self>, services: &Arc<Services>, volume: &Volume) -> Result<VolumeSession> {
        let turn = self.turn(&volume.id).await;
        let running = lock(&self.running).get(&volume.id).cloned();
        let sandbox = match running {
            Some(sandbox) if !sandbox.attached.instance.has_exited() => sandbox,
            _ => self.start(services, volume).await?,
        };
        drop(turn);
        if let Some(disk) = &sandbox.attached.disk {
            disk.refresh().await;
        }
        let facts = sandbox.attached.instance.facts();
        let owner = if facts.one_id { facts.layout.user } else { owner_of(volume) };
        Ok(VolumeSession { sandbox, owner })
    }

    async fn start(self: &Arc<Self>, services: &Arc<Services>, volume: &Volume) -> Result<Arc<FileSandbox>> {
        self.end(&volume.id);
        services.check_may_launch().await?;
        if services.catalog.volume_by_id(&volume.id).await?.is_none() {
            return Err(Volume::not_found(&volume.name));
        }
        let folders = Folders::of_build_step(services.machine.data.path(), &sandbox_id());
        let attached = match launch(services, volume, &folders).await {
            Ok(attached) => attached,
            Err(error) => {
                let _ = block_in_place(|| folders.remove());
                return Err(error.during(format_args!("reach the files of the volume {:?}", volume.name)));
            }
        };
        let sandbox = Arc::new(FileSandbox { folders, attached, last_used: Instant::now().into() });
        lock(&self.running).insert(volume.id.clone(), sandbox.clone());
        // A shutdown that began meanwhile has not seen it.
        if let Err(error) = services.check_open() {
            self.end(&volume.id);
            return Err(error);
        }
        tokio::spawn(self.clone().end_when_idle(volume.id.clone(), Arc::downgrade(&sandbox)));
        Ok(sandbox)
    }

    async fn end_when_idle(self: Arc<Self>, id: String, sandbox: Weak<FileSandbox>) {
        loop {
            tokio::time::sleep(IDLE_TIMEOUT / 4).await;
            let _turn = self.turn(&id).await;
            let is_idle = match lock(&self.running).get(&id) {
                Some(running) if std::ptr::eq(Arc::as_ptr(running), sandbox.as_ptr()) => {
                    Arc::strong_count(running) == 1 && lock(&running.last_used).elapsed() >= IDLE_TIMEOUT
                }
                _ => return,
            };
            if is_idle {
                return self.end(&id);
            }
        }
    }

    /// Calls that are under way fail. The caller has the turn.
    pub fn end(&self, id: &str) {
        let Some(sandbox) = lock(&self.running).remove(id) else { return };
        let removed = block_in_place(move || sandbox.folders.remove());
        if let Err(error) = removed.step("end the sandbox that served a volume's files") {
            tracing::warn!(volume = id, %error);
        }
    }

    pub async fn end_all(&self) {
        let ids: Vec<_> = lock(&self.running).keys().cloned().collect();
        for id in ids {
            let _turn = self.turn(&id).await;
            self.end(&id);
        }
    }
}

async fn launch(services: &Services, volume: &Volume, folders: &Folders) -> Result<Attached> {
    let machine = &services.machine;
    let backend = machine.choose_backend(None)?;
    backend.require(arenite_isolation::Ability::Mounts)?;
    let folder = VolumeFolder::of(machine.data.path(), &volume.id);
    let spec = folder.spec_for_file_calls(volume.size_bytes, owner_of(volume), Some(backend));
    let facts = machine.launch(&spec, folders, Mode::Temporary).await?;
    let attached = machine.attach(folders, facts, Environment::new(), &spec.limits, StartKind::First)?;
    attached.instance.charge_to(&volume.workspace);
    Ok(attached)
}
