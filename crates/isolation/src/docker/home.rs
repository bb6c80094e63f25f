//! A home or a volume in the data folder whose files, made in a container, may be anyone's.

use std::path::PathBuf;
use std::{fs, io};

use rustix::thread::CapabilitySet;
use serde_json::Value;

use super::archives::{MOUNTS_ARCHIVE, Mounted};
use super::client::Client;
use super::container::{self, Container};
use super::images::HostSkeleton;
use super::settings;
use crate::Area;

/// Beside the home: the engine's socket, and the folder of the images.
fn marker_file(home: &Area) -> PathBuf {
    home.0.with_extension("docker")
}

/// What [`marker_file`] says. `None` if no container has had the home.
pub fn engine_of(home: &Area) -> io::Result<Option<(PathBuf, PathBuf)>> {
    match fs::read(marker_file(home)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        marked => Ok(Some(serde_json::from_slice(&marked?)?)),
    }
}

/// Makes the folder. Returns whether no container has had it yet.
pub fn prepare(home: &Area, client: &Client, images: &std::path::Path) -> io::Result<bool> {
    fs::create_dir_all(&home.0)?;
    mark(home, client, images)?;
    let import = home.pending_import();
    if import.join(MOUNTS_ARCHIVE).exists() {
        Mounted::home(client, home, images)?.load(&import)?;
        // After a power cut, the archive must be neither lost too early, nor unpacked over later work.
        let disk = fs::File::open(&import)?;
        rustix::fs::syncfs(&disk)?;
        fs::remove_file(import.join(MOUNTS_ARCHIVE))?;
        disk.sync_all()?;
    }
    crate::remove_tree(&import)?;
    Ok(fs::read_dir(&home.0).is_ok_and(|mut entries| entries.next().is_none()))
}

/// Notes that a container has had the folder, for [`remove`].
pub fn mark(home: &Area, client: &Client, images: &std::path::Path) -> io::Result<()> {
    let text = serde_json::to_vec(&(&client.socket, images))?;
    // Many launches may share a volume, and one that dies must not leave the file empty.
    if fs::read(marker_file(home)).is_ok_and(|found| found == text) {
        return Ok(());
    }
    fs::write(marker_file(home), text)
}

/// Removes a home that containers have had. What we may not remove, one more container does.
pub fn remove(home: &Area) -> io::Result<()> {
    let Ok(marked) = fs::read(marker_file(home)) else { return Ok(()) };
    let beside = home.0.parent().ok_or(io::ErrorKind::NotFound)?;
    container::release(beside)?;
    if fs::remove_dir(&home.0).or_else(|_| crate::remove_tree(&home.0)).is_err() {
        let (socket, images): (PathBuf, PathBuf) = serde_json::from_slice(&marked)?;
        let client = Client::for_removal(&socket)?;
        let skeleton = HostSkeleton::import(&client, &images)?;
        let mut mounts = settings::system(&skeleton.folders, &arenite_sys::mount_table::points())
            .map_err(io::Error::other)?;
        mounts.push(settings::bind(&home.0, "/mnt".as_ref(), true).map_err(io::Error::other)?);
        let argv = ["find", "/mnt", "-mindepth", "1", "-delete"];
        let rights = CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
        let settings = settings::base(&skeleton.name, &argv, rights, mounts);
        let remover = Container::create(&client, beside, "removal", &settings, None)?;
        remover.start()?.json::<Value>()?;
        remover.remove()?;
        fs::remove_dir(&home.0)?;
    }
    fs::remove_file(marker_file(home))
}
