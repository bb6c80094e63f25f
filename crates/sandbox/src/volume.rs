//! A volume's folder, the lock on it, and the sandbox through which its files are read and written.
//!
//! Whoever uses a volume without a record in the catalog, as `run` does, shares the lock. Whoever makes or removes
//! the volume has it alone, and leaves a mark meanwhile, by which a later process finds what a crash has cut short.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use arenite_common::{Context, ErrorKind, Result, off_runtime};
use arenite_image::accounts;
use arenite_isolation::{Access, Area, Backend, Enforcement, Limit, Limits, Mount, VolumeAccess};
use arenite_protocol::Ids;

use crate::disk;
use crate::spec::SandboxSpec;

const VOLUMES: &str = "volumes";
const UNFINISHED: &str = "unfinished";

pub struct VolumeLock(File);

impl Drop for VolumeLock {
    fn drop(&mut self) {
        // A child that is just being started has a copy of the descriptor, and would keep the lock.
        let _ = self.0.unlock();
    }
}

#[derive(Clone)]
pub struct VolumeFolder(PathBuf);

impl VolumeFolder {
    pub fn of(data: &Path, id: &str) -> Self {
        Self(data.join(VOLUMES).join(id))
    }

    pub fn all_in(data: &Path) -> Vec<Self> {
        let entries = fs::read_dir(data.join(VOLUMES)).into_iter().flatten().flatten();
        entries.map(|entry| Self(entry.path())).collect()
    }

    pub fn id(&self) -> &str {
        self.0.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub fn area(&self) -> Area {
        Area(self.0.join(Area::VOLUME))
    }

    pub fn mount(&self, destination: PathBuf, access: VolumeAccess) -> Mount {
        Mount { source: self.area().0, destination, access: Access::Volume(access) }
    }

    /// Keeps the volume from being removed while the file is open. Waits for a removal that has begun, and then fails.
    pub fn hold(&self) -> Result<File> {
        let held = File::open(&self.0).and_then(|folder| folder.lock_shared().map(|()| folder));
        if !self.area().exists() {
            return Err(ErrorKind::NotFound.error("the volume has been removed"));
        }
        held.step("lock the volume")
    }

    /// As [`Self::hold`], for each of these results of [`Self::mount`].
    pub fn hold_all(volumes: &[Mount]) -> Result<Vec<File>> {
        let folders = volumes.iter().filter_map(|mount| mount.source.parent());
        folders.map(|folder| Self(folder.into()).hold()).collect()
    }

    /// Takes the lock alone, for a create or a removal. `None` if anyone else has it.
    pub fn try_lock(&self) -> io::Result<Option<VolumeLock>> {
        fs::create_dir_all(&self.0)?;
        let folder = File::open(&self.0)?;
        match folder.try_lock() {
            Ok(()) => Ok(Some(VolumeLock(folder))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(cause),
        }
    }

    pub fn is_unfinished(&self) -> bool {
        self.0.join(UNFINISHED).exists()
    }

    pub fn mark_unfinished(&self) -> io::Result<()> {
        File::create(self.0.join(UNFINISHED))?;
        File::open(&self.0)?.sync_all()
    }

    pub fn mark_finished(&self) -> io::Result<()> {
        fs::remove_file(self.0.join(UNFINISHED))
    }

    /// Makes the empty volume, and brings it to the disk.
    pub fn make(&self, size_bytes: u64, owner: Ids) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        self.area().make_volume(size_bytes, owner)?;
        for folder in self.0.ancestors().take(3) {
            File::open(folder)?.sync_all()?;
        }
        Ok(())
    }

    /// The mark goes last.
    pub fn remove(&self) -> io::Result<()> {
        self.area().remove()?;
        arenite_isolation::remove_tree(&self.0)
    }

    pub async fn used_bytes(&self) -> Result<u64> {
        let area = self.area();
        if !area.image().exists() {
            return Ok(disk::measure(&area, &[]).await?.bytes);
        }
        off_runtime(move || {
            let found =
                area.open().and_then(|top| Ok(rustix::fs::fstatvfs(top)?)).step("measure the volume")?;
            Ok(found.f_blocks.saturating_sub(found.f_bfree) * found.f_frsize)
        })
        .await
    }

    pub fn enforcement(&self, size_bytes: u64) -> io::Result<Enforcement> {
        self.area().enforcement_of_volume(size_bytes)
    }

    /// A sandbox that runs nothing, and serves [`crate::Instance::volume_files`]. `usual` is the back end of the
    /// sandboxes that use the volume, if it is known.
    pub fn spec_for_file_calls(&self, size_bytes: u64, owner: Ids, usual: Option<Backend>) -> SandboxSpec {
        let mut limits = Limits::by_default(1 << 30, None, 1024);
        // Its uploads count against the volume's size, and must not meet this limit first.
        limits.disk.bytes = Limit::Default(2 * size_bytes.max(1 << 30));
        let mut spec = SandboxSpec::new(None, limits);
        spec.backends = match usual {
            Some(Backend::Docker) => vec![Backend::Docker],
            // gVisor has the same ids, and no program runs here that it would have to contain.
            Some(_) => vec![Backend::Native],
            None => vec![Backend::Native, Backend::Docker],
        };
        // Without root, the sandbox's user decides how stored owners show.
        spec.user = accounts::find(&owner.uid.to_string()).map(|account| account.name.into());
        let access = VolumeAccess { size_bytes, owner: None, is_writable: true, is_filled_from_image: false };
        spec.resources.volumes.push(self.mount(VolumeAccess::FOR_FILE_CALLS.into(), access));
        spec
    }
}
