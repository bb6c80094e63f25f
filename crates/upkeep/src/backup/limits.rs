//! Has the kernel enforce the disk limits of a restored data folder, wherever it would for new sandboxes and volumes.
//!
//! A restore makes plain folders, and an area keeps its kind. So their files move into areas of the right kind. Files that
//! are past a limit, which may have been only watched, stay where they are.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use arenite_catalog::{CatalogReader, Record, Volume};
use arenite_image::tree::duplicate;
use arenite_isolation::{Ability, Area, is_host_root, remove_tree};
use arenite_protocol::Ids;
use arenite_sandbox::{Folders, VolumeFolder};

use super::item::Summary;

pub fn enforce_all(data: &Path, summary: &mut Summary) -> io::Result<()> {
    let (_, contents) = CatalogReader::open(data).map_err(io::Error::other)?;
    for (Record { id, name, settings, .. }, _) in contents.sandboxes {
        let (folders, backend, limits) = (Folders::of(data, &id), settings.backend, settings.limits);
        let mut warnings = Vec::new();
        for (area, limit) in [(folders.rootfs(), limits.disk), (folders.home(), limits.home_disk)] {
            if area.exists() && backend.can(Ability::DiskLimits) && area.would_be_enforced(limit, backend) {
                let failure = remake(&area, || area.create(limit, backend, &mut warnings))?;
                warnings.extend(failure);
            }
        }
        for warning in warnings {
            summary.warn(format!("sandbox {name:?}: {warning}"));
        }
    }
    for Volume { id, name, size_bytes, owner: (uid, gid), .. } in contents.volumes {
        let folder = VolumeFolder::of(data, &id);
        let (area, make) = (folder.area(), || folder.make(size_bytes, Ids { uid, gid }));
        if !area.exists() {
            make()?;
        } else if is_host_root()
            && let Some(warning) = remake(&area, || make().and_then(|()| area.open()))?
        {
            summary.warn(format!("volume {name:?}: {warning}"));
        }
    }
    Ok(())
}

/// `create` makes the empty area, and opens its top. Returns a warning if the area has stayed a plain folder.
fn remake(area: &Area, create: impl FnOnce() -> io::Result<OwnedFd>) -> io::Result<Option<String>> {
    let plain = area.0.with_extension("plain");
    fs::rename(&area.0, &plain)?;
    let moved = create().and_then(|top| {
        duplicate(File::open(&plain)?.into(), top.try_clone()?)?;
        if area.image().exists() { Ok(rustix::fs::syncfs(top)?) } else { Ok(()) }
    });
    let Err(cause) = moved else { return remove_tree(&plain).map(|()| None) };
    area.remove()?;
    fs::rename(&plain, &area.0)?;
    Ok(Some(format!(
        "a disk limit is watched, and not enforced by the kernel: {}",
        arenite_common::plain(&cause)
    )))
}
