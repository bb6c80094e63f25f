//! Docker's images, and the `host` image as one of them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use arenite_image::oci::{Credentials, Reference};
use arenite_image::{Config, HostImage, Image};
use base64::Engine;
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::{Client, MOST_BYTES, escape};
use super::container::Container;
use crate::Spec;
use crate::error::{Context, Error};
use crate::own_images::OwnImages;
use crate::user_setup::ImageAccounts;

const HOST_REPOSITORY: &str = "arenite-host";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Inspection {
    id: String,
    config: Option<arenite_image::oci::RunConfig>,
}

fn inspect(client: &Client, name: &str) -> io::Result<Option<Inspection>> {
    match client.ask("GET", &format!("/images/{}/json", escape(name)))?.json() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

/// The images that the Docker engine keeps.
pub struct DockerImages;

impl OwnImages for DockerImages {
    fn find(
        &self,
        _images: &Path,
        reference: &Reference,
        login: Option<&dyn Fn() -> io::Result<Option<Credentials>>>,
    ) -> Result<Option<Image>, Error> {
        let client = Client::find()?;
        let name = &reference.written;
        let mut found = inspect(&client, name).step("look among Docker's images")?;
        if found.is_none()
            && let Some(login) = login
        {
            found = login()
                .and_then(|login| pull(&client, reference, login))
                .and_then(|()| inspect(&client, name))
                .map_err(|cause| {
                    Error::refused(format!("Docker has no image {name}, and cannot pull it: {cause}"))
                })?;
        }
        let Some(found) = found else { return Ok(None) };
        let config =
            Config::try_from(found.config.unwrap_or_default()).step(format_args!("use the image {name}"))?;
        Ok(Some(Image { digest: Some(found.id), ..Image::new(name, Vec::new(), config) }))
    }
}

fn pull(client: &Client, reference: &Reference, login: Option<Credentials>) -> io::Result<()> {
    let mut header = String::new();
    if let Some(login) = login {
        let login = match login.token() {
            Some(token) => json!({"identitytoken": token}),
            None => json!({"username": login.username, "password": login.password}),
        };
        let encoded = base64::engine::general_purpose::URL_SAFE.encode(login.to_string());
        header = format!("X-Registry-Auth: {encoded}\r\n");
    }
    client
        .send("POST", &format!("/images/create?fromImage={}", escape(&reference.key())), &header, &[])?
        .follow()
}

fn cache_file(images: &Path, key: &str) -> PathBuf {
    images.join("docker").join(arenite_image::digest::of(key.as_bytes()))
}

/// Writes a JSON file, whole or not at all.
pub fn write_json(path: &Path, content: &impl serde::Serialize) -> io::Result<()> {
    let staging = path.with_extension(arenite_image::random_name());
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    fs::write(&staging, serde_json::to_vec(content)?)?;
    File::open(&staging)?.sync_all()?;
    fs::rename(staging, path)
}

/// The id that a record stands for. If that image has been removed, the one that now has its name,
/// unless the record is of a share, which was for that content only.
pub fn id_of(client: &Client, image: &Image) -> Result<String, Error> {
    let by_name = if image.sharing.is_shared() { None } else { Some(&image.name) };
    for name in image.digest.iter().chain(by_name) {
        if let Some(found) = inspect(client, name).step("look among Docker's images")? {
            return Ok(found.id);
        }
    }
    Err(Error::refused(format!("Docker no longer has the image {0}; run `docker pull {0}`", image.name)))
}

/// Reading an image's files takes a container, so it is done once.
pub fn read_accounts(client: &Client, spec: &Spec, image: &Image, id: &str) -> io::Result<ImageAccounts> {
    let path = cache_file(&spec.images, id);
    if let Some(known) = fs::read(&path).ok().and_then(|known| serde_json::from_slice(&known).ok()) {
        return Ok(known);
    }
    let settings = json!({"Image": id, "Entrypoint": ["none"], "HostConfig": {"NetworkMode": "none"}});
    let container = Container::create(client, &spec.folder, &spec.id, &settings, None)?;
    let text = |path: &str| read_text(&container, path);
    let accounts = ImageAccounts::read(image, text, |path| container.archive("HEAD", path).is_ok())?;
    container.remove()?;
    write_json(&path, &accounts)?;
    Ok(accounts)
}

/// Empty if there is no such file.
fn read_text(container: &Container<'_>, path: &str) -> io::Result<String> {
    let mut path = PathBuf::from(path);
    let mut bytes = Vec::new();
    for _ in 0..8 {
        let mut archive = match container.archive("GET", &path.to_string_lossy()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => break,
            answer => tar::Archive::new(answer?.body.take(MOST_BYTES)),
        };
        let Some(mut file) = archive.entries()?.next().transpose()? else { break };
        let Some(target) = file.link_name()? else {
            file.read_to_end(&mut bytes)?;
            break;
        };
        path = path.parent().unwrap_or(&path).join(target);
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// All of the `host` image that is not the host's own.
pub struct HostSkeleton {
    pub name: String,
    /// The folders to mount, read-only and at their own paths.
    pub folders: Vec<PathBuf>,
}

impl HostSkeleton {
    pub fn import(client: &Client, images: &Path) -> io::Result<Self> {
        let host = HostImage::open(images)?;
        let tag = host.layers.file_name().unwrap_or_default().to_string_lossy();
        let name = format!("{HOST_REPOSITORY}:{tag}");
        if inspect(client, &name)?.is_none() {
            let lock = File::open(&host.layers)?;
            lock.lock()?;
            if inspect(client, &name)?.is_none() {
                let route = format!("/images/create?fromSrc=-&repo={HOST_REPOSITORY}&tag={tag}");
                client.send("POST", &route, "", &archive(&host.layers.join("root"))?)?.follow()?;
                let _ = remove_old(client);
            }
        }
        Ok(Self { name, folders: [vec!["/usr".into()], host.outside_usr].concat() })
    }
}

/// The engine keeps those that a container has.
fn remove_old(client: &Client) -> io::Result<()> {
    const DAY: u64 = 24 * 3600;
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let filter = escape(&json!({"reference": [HOST_REPOSITORY]}).to_string());
    for image in client.ask("GET", &format!("/images/json?filters={filter}"))?.json::<Vec<Value>>()? {
        if let Some(id) = image["Id"].as_str()
            && let Some(created) = image["Created"].as_u64()
            && created + DAY < now
        {
            client.ask("DELETE", &format!("/images/{}", escape(id)))?;
        }
    }
    Ok(())
}

/// Of a tree of ours, with everything as root's.
fn archive(top: &Path) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(top.join(&folder))? {
            let entry = entry?;
            let found = entry.metadata()?;
            let name = folder.join(entry.file_name());
            let mut header = tar::Header::new_gnu();
            header.set_metadata(&found);
            header.set_uid(0);
            header.set_gid(0);
            if found.is_symlink() {
                archive.append_link(&mut header, name, fs::read_link(entry.path())?)?;
            } else if found.is_dir() {
                archive.append_data(&mut header, &name, io::empty())?;
                pending.push(name);
            } else {
                archive.append_data(&mut header, name, File::open(entry.path())?)?;
            }
        }
    }
    archive.into_inner()
}
