//! Mounts one of Arenite's volumes in a container.
//!
//! A plain folder is a bind mount. But only a volume of Docker's can mount a loop device, or be filled from the image,
//! and only one with a name can be read-only. Such a volume holds no files of its own, and serves one container: it
//! is named after that, and goes with it.

use std::io;
use std::time::{Duration, Instant};

use arenite_image::accounts;
use arenite_protocol::Ids;
use serde_json::{Value, json};

use super::client::{Client, escape};
use super::settings::{self, text};
use crate::disk::{MOUNT_OPTIONS, PreparedVolume};
use crate::{Error, Mount, Spec};

/// Its value is the container's name.
const LABEL: &str = "arenite.container";

/// How long the engine may take to let go of the volumes of a container that it no longer lists.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

pub fn mount(volume: &PreparedVolume) -> Result<Value, Error> {
    let (Mount { source, destination, .. }, access) = (&volume.mount, volume.access);
    let source = match &volume.device {
        Some(device) => {
            json!({"type": "ext4", "o": format!("nosuid,nodev,{MOUNT_OPTIONS}"), "device": text(&device.path)?})
        }
        None if access.is_filled_from_image => json!({"type": "none", "o": "bind", "device": text(source)?}),
        None => return settings::bind(source, destination, access.is_writable),
    };
    let options = json!({
        "NoCopy": !access.is_filled_from_image,
        "Labels": {LABEL: ""},
        "DriverConfig": {"Name": "local", "Options": source},
    });
    Ok(
        json!({"Type": "volume", "Target": text(destination)?, "ReadOnly": !access.is_writable, "VolumeOptions": options}),
    )
}

/// Docker cannot swap a volume's owner with the sandbox's user, as a container of ours does on the `host` image.
pub fn owner_warnings(spec: &Spec, user: Ids) -> Vec<String> {
    let mut warnings = Vec::new();
    if spec.image.as_ref().is_some_and(|image| !image.on_host) {
        return warnings;
    }
    for (mount, access) in spec.volumes().filter(|(_, access)| access.is_writable) {
        let Some(owner) = access.owner_to_swap_with(user) else { continue };
        if let Some(account) = accounts::ALL.iter().find(|it| it.id == owner.uid && it.id != user.uid) {
            warnings.push(format!(
                "Docker cannot map owners, so only root can change another user's files in the volume at {:?}; \
                 give --user {} to all that share it, or use native",
                mount.destination, account.name
            ));
        }
    }
    warnings
}

/// Completes each result of [`mount`] in a container's settings.
pub fn name_after(container: &str, settings: &mut Value) {
    let mounts = settings["HostConfig"]["Mounts"].as_array_mut().into_iter().flatten();
    for (number, mount) in mounts.enumerate() {
        if mount["VolumeOptions"]["Labels"].get(LABEL).is_some() {
            mount["VolumeOptions"]["Labels"][LABEL] = container.into();
            mount["Source"] = format!("{container}-{number}").into();
        }
    }
}

/// For a container that has been removed.
pub fn remove_all_of(container: &str, client: &Client) -> io::Result<()> {
    let filters = json!({"label": [format!("{LABEL}={container}")]}).to_string();
    let listed: Value = client.ask("GET", &format!("/volumes?filters={}", escape(&filters)))?.json()?;
    let give_up = Instant::now() + RELEASE_TIMEOUT;
    for name in
        listed["Volumes"].as_array().into_iter().flatten().filter_map(|volume| volume["Name"].as_str())
    {
        let route = format!("/volumes/{}", escape(name));
        let mut answer = client.ask("DELETE", &route)?;
        while answer.status == 409 && Instant::now() < give_up {
            std::thread::sleep(Duration::from_millis(20));
            answer = client.ask("DELETE", &route)?;
        }
        if answer.status != 404 {
            answer.accepted()?;
        }
    }
    Ok(())
}
