//! Notices when the engine has not finished copying an image's folder into a volume.
//!
//! The engine copies while it makes a container, and only into an empty volume, so it never completes such a copy.
//! Nor can we tell its files from those written since. So a start that would take it for whole is refused.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;

use rustix::fs::{Dir, Mode, OFlags};

use crate::disk::PreparedVolume;
use crate::error::Context;
use crate::{Area, Error};

/// A volume that the engine is about to fill.
struct Fill {
    area: Area,
    /// Locked. It has a length from before the copy until that is known to be whole.
    mark: File,
}

/// Calls `create`, which makes the container that mounts `volumes`.
pub fn around<T>(volumes: &[PreparedVolume], create: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    // Each once and in order, so that no two starts wait for each other.
    let mut destinations = BTreeMap::new();
    for volume in volumes.iter().filter(|volume| volume.access.is_filled_from_image) {
        destinations.insert(&volume.mount.source, &volume.mount.destination);
    }
    let mut fills = Vec::new();
    for (source, destination) in destinations {
        let area = Area(source.clone());
        let mark = lock_mark(&area).step("lock a volume")?;
        if is_empty(&area) {
            fills.push(Fill { area, mark });
        } else if mark.metadata().step("read a volume's mark")?.len() > 0 {
            return Err(Error::refused(format!(
                "Docker did not finish copying the image's {destination:?} into its volume; remove that volume, \
                 or mount it with nocopy"
            )));
        }
    }
    for Fill { mark, .. } in &fills {
        mark.set_len(1).and_then(|()| mark.sync_all()).step("mark a volume")?;
    }
    let created = create();
    for Fill { area, mark } in &fills {
        if created.is_ok() || is_empty(area) {
            mark.set_len(0).and_then(|()| mark.sync_all()).step("mark a volume")?;
        }
    }
    created
}

fn lock_mark(area: &Area) -> io::Result<File> {
    let mark =
        File::options().write(true).create(true).truncate(false).open(area.0.with_extension("fill"))?;
    mark.lock()?;
    Ok(mark)
}

/// One that we may not list has had its owner and mode from an image, and counts as filled.
fn is_empty(area: &Area) -> bool {
    let list = || -> io::Result<Dir> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Dir::new(rustix::fs::openat(area.open()?, ".", flags, Mode::empty())?)?)
    };
    let Ok(entries) = list() else { return false };
    entries.flatten().all(|entry| matches!(entry.file_name().to_bytes(), b"." | b".."))
}
