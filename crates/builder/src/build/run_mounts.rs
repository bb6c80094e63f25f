//! Prepares the mounts of a RUN, and saves its caches.
//!
//! What is mounted lies in layers, under an overlay whose changes count against the step's disk limit. A cache is
//! an image among the workspace's cached steps, and each RUN adds its changes as a layer. So a cache counts against
//! the quota, and expires, as those do.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use arenite_common::{Error, Result};
use arenite_image::dockerfile::{Copy, Mount, MountKind, Run, Source};
use arenite_image::{Image, Layer};
use arenite_isolation::{MemoryFile, StepMount, StepMountSource};
use arenite_protocol::Ids;
use arenite_sandbox::Environment;

use super::copy;
use super::step_sandbox::StepSandbox;
use super::steps::{Steps, files_id};

/// Where the files lie in an image that was made only to be mounted.
const CONTENT: &str = "/content";

/// With more, a cache's layers are merged, which also drops what has been deleted from it.
const MOST_CACHE_LAYERS: usize = 16;

/// One may be mounted many times, and all have to fit in the request for the launch.
const MOST_SECRET_BYTES: usize = 1 << 20;

/// The images that a line's `from`s name.
pub type Origins = BTreeMap<String, Image>;

/// A mount with the image that it shows, or for a cache the image that it starts out as.
pub struct Planned<'a> {
    mount: &'a Mount,
    files: Option<(Image, PathBuf)>,
}

pub struct Cache {
    /// Among the sandbox's mounts.
    number: usize,
    key: String,
    image: Image,
}

#[derive(Default)]
pub struct Prepared {
    pub mounts: Vec<StepMount>,
    /// The secrets that are given as variables.
    pub env: Environment,
    pub caches: Vec<Cache>,
}

async fn empty_image(steps: &mut Steps<'_>, base: &Image) -> Result<Image> {
    Ok(Image { callers_id: base.callers_id, ..steps.scratch().await? })
}

/// A mount that lies within another comes after it.
pub async fn plan<'a>(
    steps: &mut Steps<'_>,
    base: &Image,
    run: &'a Run,
    origins: &Origins,
) -> Result<Vec<Planned<'a>>> {
    let mut planned = Vec::new();
    for mount in &run.mounts {
        let files = match &mount.kind {
            MountKind::Bind { from: Some(from), source } if !origins[from].on_host => {
                Some((origins[from].clone(), source.clone()))
            }
            MountKind::Bind { from, source } | MountKind::Cache { from: from @ Some(_), source, .. } => {
                let sources = vec![Source::Path(source.clone())];
                let copy =
                    Copy { from: from.clone(), sources, destination: CONTENT.into(), ..Copy::default() };
                let empty = empty_image(steps, base).await?;
                let from = from.as_ref().map(|from| &origins[from]);
                Some((copy::perform(steps, &empty, &copy, from).await?, CONTENT.into()))
            }
            _ => None,
        };
        planned.push(Planned { mount, files });
    }
    planned.sort_by_key(|planned| planned.mount.target.as_ref().map(|target| target.iter().count()));
    Ok(planned)
}

/// For the step's key. It has neither a cache's content nor a secret's.
pub fn fingerprint(planned: &[Planned<'_>]) -> String {
    let describe = |Planned { mount, files }: &Planned<'_>| {
        format!("{mount:?} {:?}", files.as_ref().map(|(image, _)| files_id(image)))
    };
    planned.iter().map(describe).collect()
}

pub async fn prepare(
    steps: &mut Steps<'_>,
    base: &Image,
    run: &Run,
    planned: Vec<Planned<'_>>,
) -> Result<Prepared> {
    let mut prepared = Prepared::default();
    let mut secret_bytes = 0;
    for Planned { mount, files } in planned {
        let source = match (&mount.kind, files) {
            (MountKind::Cache { id, .. }, seed) => {
                let (key, image) = find_cache(steps, base, mount, id, seed.map(|(image, _)| image)).await?;
                let layers = own_layers(steps, &image).await?;
                if mount.is_writable {
                    prepared.caches.push(Cache { number: prepared.mounts.len(), key, image });
                }
                StepMountSource::Layers { layers, path: CONTENT.into() }
            }
            (_, Some((image, path))) => {
                StepMountSource::Layers { layers: own_layers(steps, &image).await?, path }
            }
            (MountKind::Tmpfs { most_bytes }, _) => StepMountSource::Memory { most_bytes: *most_bytes },
            (MountKind::Secret { id, variable, is_required }, _) => {
                let value = steps.build.secrets.values().get(id);
                if value.is_none() && *is_required {
                    return Err(Error::invalid(format!(
                        "the secret {id:?} is required; give it with --secret"
                    )));
                }
                if let Some(name) = variable {
                    prepared
                        .env
                        .insert(name.into(), OsStringExt::from_vec(value.cloned().unwrap_or_default()));
                }
                let Some(content) = value.cloned() else { continue };
                secret_bytes += content.len();
                if secret_bytes > MOST_SECRET_BYTES {
                    return Err(Error::invalid("it mounts over 1 MiB of secrets"));
                }
                let owner = Ids { uid: mount.owner.0, gid: mount.owner.1 };
                StepMountSource::File(MemoryFile { content, owner, mode: mount.mode.unwrap_or(0o400) })
            }
            _ => continue,
        };
        if let Some(at) = mount.target.clone() {
            prepared.mounts.push(StepMount { at, source, is_writable: mount.is_writable });
        }
    }
    if let Some((path, text)) = &run.script {
        let script = MemoryFile { content: text.clone().into(), owner: Ids::ROOT, mode: 0o755 };
        prepared.mounts.push(StepMount {
            at: path.into(),
            source: StepMountSource::File(script),
            is_writable: false,
        });
    }
    Ok(prepared)
}

/// Without the two that Arenite adds to every image.
async fn own_layers(steps: &mut Steps<'_>, image: &Image) -> Result<Vec<Layer>> {
    let added = steps.scratch().await?.layers;
    Ok(image.layers.iter().skip(1).filter(|layer| !added.contains(layer)).cloned().collect())
}

/// Gives the cache's key too. A build that uses no cached steps starts each cache anew.
async fn find_cache(
    steps: &mut Steps<'_>,
    base: &Image,
    mount: &Mount,
    id: &str,
    seed: Option<Image>,
) -> Result<(String, Image)> {
    let empty = empty_image(steps, base).await?;
    let (owner, mode) = (format!("{}:{}", mount.owner.0, mount.owner.1), mount.mode.unwrap_or(0o755));
    let start = seed.as_ref().unwrap_or(&empty);
    let key = steps.key(start, &format!("cache {id:?} {owner} {mode:o} {}", base.callers_id));
    let mut stored = None;
    if steps.use_cache || steps.saved_caches.contains(&key) {
        stored = steps.stored(&key, &empty).await?;
    }
    let image = match (stored, seed) {
        (Some(stored), _) if stored.layers.len() > MOST_CACHE_LAYERS => {
            let sources = vec![Source::Pattern(CONTENT.into())];
            let merge = Copy { sources, destination: "/".into(), parents: true, ..Copy::default() };
            copy::perform(steps, &empty, &merge, Some(&stored)).await?
        }
        (Some(image), _) | (None, Some(image)) => image,
        (None, None) => copy::make_folder(steps, &empty, Path::new(CONTENT), &owner, mode).await?,
    };
    Ok((key, image))
}

/// Whether or not the command has succeeded. A cache that cannot be saved only makes the next build slower.
pub async fn save_caches(steps: &mut Steps<'_>, sandbox: &StepSandbox, caches: Vec<Cache>) {
    for Cache { number, key, image } in caches {
        let saved = match sandbox.snapshot(steps.build, &image, Some(number)).await {
            Ok((staging, image)) => steps.store(key.clone(), staging, image).await,
            Err(error) => Err(error),
        };
        match saved {
            Ok(_) => drop(steps.saved_caches.insert(key)),
            Err(error) => steps.warn(format!("a cache mount was not saved: {error}")).await,
        }
    }
}
