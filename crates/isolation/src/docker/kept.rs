//! A sandbox's files outside its home, from one start to the next.
//!
//! They stay in its stopped container. That is never started again: its mounts may be out of date, and its
//! programs have seen the agent's path. The next container is made from an image of it, with its volumes.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::archives::{CONTAINER_ARCHIVE, Mounted, VOLUME_TARGETS};
use super::client::{Client, escape};
use super::container::{Container, kept_file};
use crate::{Area, Spec};

const REPOSITORY: &str = "arenite-kept";

/// Each start adds a layer, and Docker allows about 125. From this many on, they are merged into one.
const MOST_LAYERS: usize = 100;

pub const LOST: &str =
    "the sandbox's stopped container has been removed from Docker, and with it the files outside the home";

#[derive(Serialize, Deserialize)]
struct Kept {
    socket: PathBuf,
    /// The one that has the files.
    container: String,
    /// The one before, in case its removal was cut short.
    previous: Option<String>,
    image: String,
    volumes: Vec<String>,
}

impl Kept {
    fn read(area: &Area) -> io::Result<Option<Self>> {
        match fs::read(kept_file(area)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => Ok(Some(serde_json::from_slice(&bytes?)?)),
        }
    }
}

/// The engine's socket, and the container that has the area's files.
pub fn container_of(area: &Area) -> io::Result<Option<(PathBuf, String)>> {
    Ok(Kept::read(area)?.map(|kept| (kept.socket, kept.container)))
}

/// What a new container takes over from the last.
#[derive(Default)]
pub struct Previous {
    container: Option<String>,
    /// The name under which its files are made an image, if it has one yet.
    image: Option<String>,
    /// The id of an image that nothing needs once that container is gone.
    merged_image: Option<String>,
    volumes: Vec<String>,
    pub is_lost: bool,
}

/// Changes the `settings` of a new container so that it has the files of the sandbox's last one.
pub fn restore(client: &Client, spec: &Spec, settings: &mut Value) -> io::Result<Previous> {
    settings["HostConfig"]["AutoRemove"] = false.into();
    let Some(kept) = Kept::read(&spec.rootfs)? else { return import(client, spec, settings) };
    if let Some(previous) = &kept.previous {
        Container::named(client, previous).remove()?;
    }
    let container = Container::named(client, &kept.container);
    let found = match container.inspect() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Ok(Previous {
                is_lost: true,
                image: Some(kept.image),
                volumes: kept.volumes,
                ..Previous::default()
            });
        }
        found => found?,
    };
    container.stop()?;

    let base = found["Image"].as_str().unwrap_or_default();
    let inspect_base = || client.ask("GET", &format!("/images/{}/json", escape(base)))?.json::<Value>();
    let must_merge =
        inspect_base()?["RootFS"]["Layers"].as_array().is_some_and(|layers| layers.len() >= MOST_LAYERS);
    let name = query_for(&kept.image);
    if must_merge {
        let mut archive =
            File::options().read(true).write(true).create_new(true).open(spec.folder.join("export"))?;
        io::copy(&mut container.export()?.body, &mut archive)?;
        client.send_file("POST", &format!("/images/create?fromSrc=-&{name}"), &archive)?.follow()?;
        archive.set_len(0)?;
    } else {
        client
            .post(&format!("/commit?container={}&{name}", escape(&kept.container)), &json!({}))?
            .accepted()?;
    }
    settings["Image"] = kept.image.as_str().into();

    // No image has what lies in a `VOLUME`, such as a database.
    let mut volumes = kept.volumes;
    if let Some(mounts) = settings["HostConfig"]["Mounts"].as_array_mut() {
        for mount in found["Mounts"].as_array().into_iter().flatten() {
            let is_ours = mounts.iter().any(|ours| ours["Target"] == mount["Destination"]);
            if !is_ours && let Some(volume) = mount["Name"].as_str() {
                mounts.push(json!({"Type": "volume", "Source": volume, "Target": mount["Destination"]}));
                volumes.push(volume.into());
            }
        }
    }
    volumes.sort();
    volumes.dedup();
    // One that still has a name was not made here.
    let mut merged_image = None;
    if must_merge && inspect_base()?["RepoTags"][0].is_null() {
        merged_image = Some(base.into());
    }
    Ok(Previous {
        container: Some(kept.container),
        image: Some(kept.image),
        merged_image,
        volumes,
        is_lost: false,
    })
}

fn query_for(image: &str) -> String {
    let (repository, tag) = image.split_once(':').unwrap_or_default();
    format!("repo={}&tag={}", escape(repository), escape(tag))
}

/// As [`restore`], for a sandbox that has had no container here. It may have come from a backup.
fn import(client: &Client, spec: &Spec, settings: &mut Value) -> io::Result<Previous> {
    let folder = spec.rootfs.pending_import();
    let archive = match File::open(folder.join(CONTAINER_ARCHIVE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Previous::default()),
        archive => archive?,
    };
    let image = format!("{REPOSITORY}:{}", spec.unique_name());
    client
        .send_file("POST", &format!("/images/create?fromSrc=-&{}", query_for(&image)), &archive)?
        .follow()?;
    settings["Image"] = image.as_str().into();

    let targets: Vec<String> = serde_json::from_slice(&fs::read(folder.join(VOLUME_TARGETS))?)?;
    let volumes: Vec<_> =
        (0..targets.len()).map(|number| format!("arenite-{}-{number}", spec.unique_name())).collect();
    if !volumes.is_empty() {
        Mounted::volumes(client, &spec.rootfs, &spec.images, &volumes).load(&folder)?;
    }
    if let Some(mounts) = settings["HostConfig"]["Mounts"].as_array_mut() {
        for (volume, target) in volumes.iter().zip(targets) {
            mounts.push(json!({"Type": "volume", "Source": volume, "Target": target}));
        }
    }
    Ok(Previous { image: Some(image), volumes, ..Previous::default() })
}

/// From here on `container` has the sandbox's files, and the previous one goes.
pub fn switch_to(
    client: &Client,
    spec: &Spec,
    previous: Previous,
    container: &Container<'_>,
) -> io::Result<()> {
    let kept = Kept {
        socket: client.socket.clone(),
        container: container.name.clone(),
        previous: previous.container,
        image: previous.image.unwrap_or_else(|| format!("{REPOSITORY}:{}", spec.id)),
        volumes: previous.volumes,
    };
    // The folder stays empty, and says that the area exists.
    fs::create_dir_all(&spec.rootfs.0)?;
    super::images::write_json(&kept_file(&spec.rootfs), &kept)?;
    File::open(spec.rootfs.0.parent().unwrap_or(&spec.rootfs.0))?.sync_all()?;
    if let Some(previous) = &kept.previous {
        Container::named(client, previous).remove()?;
    }
    if let Some(image) = previous.merged_image {
        client.ask("DELETE", &format!("/images/{}", escape(&image)))?;
    }
    crate::remove_tree(&spec.rootfs.pending_import())
}

/// Removes all that Docker holds of an area.
pub fn remove(area: &Area) -> io::Result<()> {
    let Some(Kept { socket, container, previous, image, volumes }) = Kept::read(area)? else { return Ok(()) };
    let client = Client::for_removal(&socket)?;
    for container in previous.iter().chain([&container]) {
        Container::named(&client, container).remove()?;
    }
    let volumes = volumes.iter().map(|volume| format!("/volumes/{}", escape(volume)));
    for route in volumes.chain([format!("/images/{}", escape(&image))]) {
        match client.ask("DELETE", &route)?.accepted() {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    fs::remove_file(kept_file(area))
}
