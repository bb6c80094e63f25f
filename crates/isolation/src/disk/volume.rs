//! A volume's area: one that is made once, and that any number of sandboxes then share.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, fchown};

use arenite_protocol::Ids;
use rustix::fs::AtFlags;

use super::area::{Area, Enforcement};
use super::loop_image::{self, Device};
use super::quota;
use crate::error::{Context, Error};
use crate::ids::is_host_root;
use crate::{DiskLimit, Mount, Spec, VolumeAccess, WritableVolume};

/// Any user of any sandbox may make files at a volume's top.
const TOP_MODE: u32 = 0o777;

impl Area {
    /// Makes an empty volume, whose size the kernel enforces where it can. It is on the disk when this returns.
    pub fn make_volume(&self, size_bytes: u64, owner: Ids) -> io::Result<()> {
        let limit = DiskLimit::of_volume(size_bytes);
        let offered = if is_host_root() { quota::offered(&self.0) } else { Enforcement::Watched };
        // It stays attached until the image has been synced.
        let mut device = None;
        if offered != Enforcement::Watched {
            quota::apply(&self.0, offered, limit)?;
        } else if is_host_root() {
            device = loop_image::make(&self.image(), limit, true).ok();
        }
        if device.is_none() {
            fs::create_dir_all(&self.0)?;
        }
        let top = File::from(self.open()?);
        top.set_permissions(Permissions::from_mode(TOP_MODE))?;
        if is_host_root() {
            fchown(&top, Some(owner.uid), Some(owner.gid))?;
        }
        if device.is_none() {
            return top.sync_all();
        }
        rustix::fs::unlinkat(&top, "lost+found", AtFlags::REMOVEDIR)?;
        rustix::fs::syncfs(&top)?;
        File::open(self.image())?.sync_all()
    }

    /// Fails if the volume has been removed.
    pub fn enforcement_of_volume(&self, size_bytes: u64) -> io::Result<Enforcement> {
        if self.image().exists() {
            return Ok(Enforcement::LoopImage);
        }
        self.0.metadata()?;
        if is_host_root() {
            let offered = quota::offered(&self.0);
            if offered != Enforcement::Watched {
                return quota::apply(&self.0, offered, DiskLimit::of_volume(size_bytes));
            }
        }
        Ok(Enforcement::Watched)
    }
}

/// A volume that is ready for a launch.
pub(crate) struct PreparedVolume {
    pub mount: Mount,
    pub access: VolumeAccess,
    pub enforcement: Enforcement,
    pub device: Option<Device>,
}

impl PreparedVolume {
    pub fn all_of(spec: &Spec) -> Result<Vec<Self>, Error> {
        let mut volumes = Vec::new();
        for (mount, access) in spec.volumes() {
            let step = format!("open the volume for {:?}", mount.destination);
            volumes.push(Self::new(mount, access).step(step)?);
        }
        Ok(volumes)
    }

    fn new(mount: &Mount, access: VolumeAccess) -> io::Result<Self> {
        let area = Area(mount.source.clone());
        let enforcement = area.enforcement_of_volume(access.size_bytes)?;
        let mut device = None;
        if enforcement == Enforcement::LoopImage {
            device = Some(loop_image::attach(&area.image())?);
        }
        Ok(Self { mount: mount.clone(), access, enforcement, device })
    }

    pub fn writable(volumes: &[Self]) -> Vec<WritableVolume> {
        let describe = |volume: &Self| WritableVolume {
            area: Area(volume.mount.source.clone()),
            destination: volume.mount.destination.clone(),
            size_bytes: volume.access.size_bytes,
            enforcement: volume.enforcement,
        };
        volumes.iter().filter(|volume| volume.access.is_writable).map(describe).collect()
    }
}
