//! Images in files: what `docker save` writes, and OCI layouts.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::documents::{Descriptor, LONGEST_DOCUMENT, Manifest, parse};
use super::outline::{Location, Outline};
use super::reference::Reference;
use crate::archive::{self, Extent};
use crate::contents::Contents;
use crate::digest;
use crate::error::refused;

#[derive(PartialEq)]
pub enum Form {
    RootFileSystem,
    Image,
    CompressedImage,
}

/// What an archive holds. It reads no further than the first name that no saved image has.
pub fn sniff(file: &Path, most_bytes: u64) -> io::Result<Form> {
    let (stream, compressed) = archive::decompress(std::fs::File::open(file)?)?;
    // Whether it has the index of a saved image, and whether it has a name that no saved image has.
    let mut listed = false;
    let mut foreign = false;
    let mut bytes = 0u64;
    archive::each_entry(stream, |archive::Names { path, .. }, entry| {
        let top = path.iter().next().unwrap_or_default().to_string_lossy();
        // A root file system may have files of these names too.
        if let Some((_, sign)) = [("manifest.json", "\"Layers\""), ("oci-layout", "imageLayoutVersion")]
            .into_iter()
            .find(|(name, _)| path == Path::new(name))
        {
            let mut start = Vec::new();
            entry.by_ref().take(64 << 10).read_to_end(&mut start).map_err(archive::damaged)?;
            listed |= String::from_utf8_lossy(&start).contains(sign);
        }
        let stem = top.trim_start_matches("sha256:").split('.').next().unwrap_or_default();
        let usual = ["", "blobs", "index", "ingest", "repositories"].contains(&stem) || stem.len() == 64;
        let is_plain = entry.header().entry_type().is_dir()
            || (path.iter().count() == 1 && entry.header().entry_type().is_file());
        let is_named_so =
            usual || top.ends_with(".json") || top.contains(".tar") || path.ends_with("layer.tar");
        foreign = !(listed || is_plain || is_named_so);
        bytes = bytes.saturating_add(entry.size().max(512));
        if bytes > most_bytes.saturating_mul(4) && !foreign {
            return Err(refused(format!(
                "it holds over {} MiB; allow more with --max-size",
                (most_bytes >> 20) * 4
            )));
        }
        Ok(!foreign)
    })?;
    Ok(match (listed, compressed) {
        (false, _) => Form::RootFileSystem,
        (true, false) => Form::Image,
        (true, true) => Form::CompressedImage,
    })
}

pub fn read(document: &Extent) -> io::Result<Vec<u8>> {
    if document.len > LONGEST_DOCUMENT {
        return Err(refused("it has a manifest or a configuration of over 4 MiB"));
    }
    let mut bytes = Vec::new();
    document.open()?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn blob(contents: &Contents, digest: &str) -> io::Result<Extent> {
    contents.file(&Path::new("blobs/sha256").join(digest))
}

/// Keeps the images that have `wanted` as a name, if the file has several with different names.
fn choose<T>(all: &mut Vec<T>, wanted: &Reference, names: impl Fn(&T) -> Vec<String>) -> io::Result<()> {
    if all.windows(2).all(|pair| names(&pair[0]) == names(&pair[1])) {
        return Ok(());
    }
    let known: Vec<_> = all.iter().flat_map(&names).take(20).collect();
    let fits = |name: &String| {
        *name == wanted.tag || name.parse().is_ok_and(|name: Reference| name.key() == wanted.key())
    };
    all.retain(|image| names(image).iter().any(fits));
    if all.is_empty() {
        return Err(refused(format!(
            "it holds several images; import it under one of their names or tags, {known:?}"
        )));
    }
    Ok(())
}

pub fn index(contents: &Contents, wanted: &Reference) -> io::Result<Manifest> {
    let file = contents.file("index.json".as_ref());
    let mut index =
        Manifest::parse(&read(&file.map_err(|_| refused("it has neither index.json nor manifest.json"))?)?)?;
    let names = |entry: &Descriptor| {
        let keys = ["org.opencontainers.image.ref.name", "io.containerd.image.name"];
        keys.iter().filter_map(|key| entry.annotations.as_ref()?.get(*key).cloned()).collect()
    };
    if let Some(all) = &mut index.manifests {
        choose(all, wanted, names)?;
    }
    Ok(index)
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: PathBuf,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<PathBuf>>,
}

/// Newer archives are OCI layouts too, but their index may name platforms that were not saved.
pub fn docker_outline(contents: &Contents, wanted: &Reference) -> io::Result<Option<Outline>> {
    let Ok(file) = contents.file("manifest.json".as_ref()) else { return Ok(None) };
    let mut all: Vec<Saved> = parse("manifest.json", &read(&file)?)?;
    choose(&mut all, wanted, |saved| saved.repo_tags.clone().unwrap_or_default())?;
    let saved = all.first().ok_or_else(|| refused("its manifest.json lists no image"))?;
    let config = read(&contents.file(&saved.config)?)?;
    // The file is named for its digest.
    if let Some(name) =
        saved.config.file_stem().and_then(|name| name.to_str()).filter(|name| name.len() == 64)
    {
        digest::check("the configuration", name, &digest::of(&config))?;
    }
    let place =
        |path: &PathBuf| contents.file(path).map(|archive| (Location::File(archive.clone()), archive.len));
    Outline::new(&config, saved.layers.iter().flatten().map(place).collect::<io::Result<_>>()?).map(Some)
}
