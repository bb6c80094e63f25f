//! Writes an image as OCI: its configuration and manifest, and the archive that holds them with the layers.
//!
//! The archive is an OCI layout that also has Docker's `manifest.json`, as `docker save` writes it.

use std::collections::BTreeSet;
use std::io;

use serde_json::{Map, Value, json};

use super::host_label;
use super::reference::Reference;
use crate::tree::Packed;
use crate::{ARCHITECTURE, Config, Image, digest};

pub(super) const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const PLAIN_LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
const GZIP_LAYER: &str = "application/vnd.oci.image.layer.v1.tar+gzip";

pub struct Documents {
    pub config: Vec<u8>,
    pub manifest: Vec<u8>,
}

/// A stretch of an archive.
pub enum Piece {
    Bytes(Vec<u8>),
    /// The content of the layer with this index.
    Layer(usize),
}

fn descriptor(media_type: &str, digest: &str, size: u64) -> Value {
    json!({"mediaType": media_type, "digest": format!("sha256:{digest}"), "size": size})
}

fn describe(media_type: &str, document: &[u8]) -> Value {
    descriptor(media_type, &digest::of(document), document.len() as u64)
}

fn blob_path(digest: &str) -> String {
    format!("blobs/sha256/{digest}")
}

fn run_config(config: Config) -> Value {
    // Listed in full, so that a new field cannot be forgotten here.
    let Config {
        env,
        workdir,
        user,
        entrypoint,
        cmd,
        shell,
        labels,
        exposed_ports,
        on_build,
        stop_signal,
        volumes,
        health_check,
    } = config;
    let set = |names: Vec<String>| Value::Object(names.into_iter().map(|name| (name, json!({}))).collect());
    let fields = [
        ("Env", env.iter().map(|(name, value)| format!("{name}={value}")).collect()),
        ("WorkingDir", json!(workdir)),
        ("User", json!(user)),
        ("Entrypoint", json!(entrypoint)),
        ("Cmd", json!(cmd)),
        ("Shell", json!(shell)),
        ("Labels", json!(labels)),
        ("ExposedPorts", set(exposed_ports)),
        ("OnBuild", json!(on_build)),
        ("StopSignal", json!(stop_signal)),
        ("Volumes", set(volumes)),
        ("Healthcheck", json!(health_check)),
    ];
    let mut object = Map::new();
    for (name, value) in fields {
        if ![json!(null), json!([]), json!({})].contains(&value) {
            object.insert(name.into(), value);
        }
    }
    object.into()
}

impl Documents {
    pub fn new(image: &Image, layers: &[Packed]) -> io::Result<Self> {
        let mut settings = image.config.clone();
        host_label::set(&mut settings, image.on_host);
        let created = jiff::Timestamp::try_from(image.created).map_err(io::Error::other)?.to_string();
        let diff_ids: Vec<_> = layers.iter().map(|layer| format!("sha256:{}", layer.diff_id)).collect();
        let config = serde_json::to_vec(&json!({
            "created": created,
            "architecture": ARCHITECTURE,
            "os": "linux",
            "config": run_config(settings),
            "rootfs": {"type": "layers", "diff_ids": diff_ids},
            "history": vec![json!({"created": created, "created_by": "arenite"}); layers.len()],
        }))?;
        let describe_layer = |layer: &Packed| {
            let media_type = if layer.digest == layer.diff_id { PLAIN_LAYER } else { GZIP_LAYER };
            descriptor(media_type, &layer.digest, layer.bytes)
        };
        let manifest = serde_json::to_vec(&json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": describe(CONFIG, &config),
            "layers": layers.iter().map(describe_layer).collect::<Vec<_>>(),
        }))?;
        Ok(Self { config, manifest })
    }

    /// The archive's pieces, in order. Other tools will know the image by `name`.
    pub fn archive(&self, name: Option<&Reference>, layers: &[Packed]) -> io::Result<Vec<Piece>> {
        let mut pieces = vec![Piece::Bytes([header("blobs/", 0)?, header("blobs/sha256/", 0)?].concat())];
        for (path, content) in self.small_files(name, layers)? {
            let size = content.len() as u64;
            pieces.push(Piece::Bytes([header(&path, size)?, content, padding(size)].concat()));
        }
        let mut written = BTreeSet::new();
        for (index, layer) in layers.iter().enumerate() {
            if written.insert(&layer.digest) {
                pieces.push(Piece::Bytes(header(&blob_path(&layer.digest), layer.bytes)?));
                pieces.extend([Piece::Layer(index), Piece::Bytes(padding(layer.bytes))]);
            }
        }
        pieces.push(Piece::Bytes(vec![0; 1024]));
        Ok(pieces)
    }

    fn small_files(&self, name: Option<&Reference>, layers: &[Packed]) -> io::Result<[(String, Vec<u8>); 5]> {
        let name = name.filter(|name| !name.has_digest());
        let mut entry = describe(MANIFEST, &self.manifest);
        entry["platform"] = json!({"architecture": ARCHITECTURE, "os": "linux"});
        entry["annotations"]["org.opencontainers.image.ref.name"] = json!("latest");
        if let Some(name) = name {
            entry["annotations"]["org.opencontainers.image.ref.name"] = json!(name.tag);
            entry["annotations"]["io.containerd.image.name"] = json!(name.key());
        }
        let index = json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": [entry]});
        let config_path = blob_path(&digest::of(&self.config));
        let for_docker = json!([{
            "Config": config_path,
            "RepoTags": Vec::from_iter(name.map(Reference::key)),
            "Layers": layers.iter().map(|layer| blob_path(&layer.digest)).collect::<Vec<_>>(),
        }]);
        Ok([
            ("oci-layout".into(), br#"{"imageLayoutVersion":"1.0.0"}"#.into()),
            ("index.json".into(), serde_json::to_vec(&index)?),
            ("manifest.json".into(), serde_json::to_vec(&for_docker)?),
            (blob_path(&digest::of(&self.manifest)), self.manifest.clone()),
            (config_path, self.config.clone()),
        ])
    }
}

fn header(path: &str, size: u64) -> io::Result<Vec<u8>> {
    let is_folder = path.ends_with('/');
    let mut header = tar::Header::new_ustar();
    header.set_path(path)?;
    header.set_entry_type(if is_folder { tar::EntryType::Directory } else { tar::EntryType::Regular });
    header.set_mode(if is_folder { 0o755 } else { 0o644 });
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(size);
    header.set_cksum();
    Ok(header.as_bytes().into())
}

fn padding(size: u64) -> Vec<u8> {
    vec![0; (size.next_multiple_of(512) - size) as usize]
}
