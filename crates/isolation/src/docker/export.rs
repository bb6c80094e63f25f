//! Takes a sandbox's files out of Docker. `kept` and `home` bring them back, at its next launch.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::archives::{self, CONTAINER_ARCHIVE, Mounted, VOLUME_TARGETS};
use super::client::Client;
use super::container::Container;
use super::{home, kept};
use crate::{Area, OwnFiles};

pub struct DockerFiles;

impl OwnFiles for DockerFiles {
    fn export_rootfs(
        &self,
        area: &Area,
        mounted: &[PathBuf],
        images: &Path,
        into: &Path,
        reserve: u64,
    ) -> io::Result<bool> {
        let Some((socket, name)) = kept::container_of(area)? else {
            pass_on_pending_import(area, into)?;
            return Ok(true);
        };
        let client = connect(&socket)?;
        let container = Container::named(&client, &name);
        let found = match container.inspect() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            found => found?,
        };
        archives::save(container.export()?, into, CONTAINER_ARCHIVE, reserve)?;

        // The engine's volumes for Arenite's own are left out. Once their container has stopped, their loop devices may
        // be another's.
        let (mut volumes, mut targets) = (Vec::new(), Vec::new());
        for mount in found["Mounts"].as_array().into_iter().flatten() {
            if let (Some(volume), Some(target)) = (mount["Name"].as_str(), mount["Destination"].as_str())
                && !mounted.iter().any(|path| path == Path::new(target))
            {
                volumes.push(volume.to_owned());
                targets.push(target);
            }
        }
        fs::write(into.join(VOLUME_TARGETS), serde_json::to_vec(&targets)?)?;
        if !volumes.is_empty() {
            Mounted::volumes(&client, area, images, &volumes).save(into, reserve)?;
        }
        Ok(true)
    }

    fn import_folder(&self, area: &Area, images: &Path) -> io::Result<()> {
        let needs_docker =
            |cause| io::Error::other(format!("only Docker can restore the files that it has made: {cause}"));
        home::prepare(area, &Client::find().map_err(needs_docker)?, images).map(drop)
    }

    fn has_had(&self, area: &Area) -> bool {
        !matches!(home::engine_of(area), Ok(None))
    }

    fn export_folder(&self, area: &Area, into: &Path, reserve: u64) -> io::Result<()> {
        match home::engine_of(area)? {
            Some((socket, images)) if !area.pending_import().exists() => {
                Mounted::home(&connect(&socket)?, area, &images)?.save(into, reserve)
            }
            _ => pass_on_pending_import(area, into),
        }
    }
}

fn connect(socket: &Path) -> io::Result<Client> {
    Client::at(socket).map_err(|cause| {
        io::Error::other(format!(
            "only Docker can read its files, and it does not answer at {socket:?}: {cause}"
        ))
    })
}

/// For a sandbox that has not started since it was restored.
fn pass_on_pending_import(area: &Area, into: &Path) -> io::Result<()> {
    for file in arenite_image::store::entries(&area.pending_import())? {
        let copy = into.join(file.file_name().unwrap_or_default());
        if fs::hard_link(&file, &copy).is_err() {
            fs::copy(&file, &copy)?;
        }
    }
    Ok(())
}
