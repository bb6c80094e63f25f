//! The JSON of manifests, indexes and configurations, in their OCI and Docker forms alike.

use std::collections::BTreeMap;
use std::io;

use arenite_common::text;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::error::refused;
use crate::{ARCHITECTURE, Config, HealthCheck};

pub fn parse<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> io::Result<T> {
    serde_json::from_slice(&text::without_bom(bytes)).map_err(|cause| {
        refused(format!("{what} is damaged: {}", cause.to_string().chars().take(200).collect::<String>()))
    })
}

#[derive(Deserialize)]
pub struct Descriptor {
    pub digest: String,
    pub size: u64,
    #[serde(rename = "mediaType")]
    kind: Option<String>,
    platform: Option<Platform>,
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Platform {
    #[serde(default)]
    os: String,
    #[serde(default)]
    architecture: String,
    variant: Option<String>,
}

impl Platform {
    fn fits(&self) -> bool {
        ["", "linux"].contains(&self.os.as_str()) && ["", ARCHITECTURE].contains(&self.architecture.as_str())
    }
}

fn wrong_platform<'a>(platforms: impl Iterator<Item = &'a Platform>) -> io::Error {
    let names: Vec<_> = platforms
        .take(20)
        .map(|platform| format!("{:.20}/{:.20}", platform.os, platform.architecture))
        .collect();
    refused(format!("it is for [{}], and this machine needs linux/{ARCHITECTURE}", names.join(", ")))
}

pub const MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

/// An image's manifest, or an index of them.
#[derive(Deserialize)]
pub struct Manifest {
    pub manifests: Option<Vec<Descriptor>>,
    pub config: Option<Descriptor>,
    pub layers: Option<Vec<Descriptor>>,
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> io::Result<Self> {
        parse("the manifest", bytes)
    }

    /// `None` unless this is an index. The lowest variant is the one that every such machine runs.
    pub fn for_this_machine(&self) -> io::Result<Option<&Descriptor>> {
        let Some(all) = &self.manifests else { return Ok(None) };
        let is_known = |kind: &String| MANIFESTS.split(", ").any(|known| known == kind);
        let fitting = all.iter().filter(|entry| {
            entry.kind.as_ref().is_none_or(is_known) && entry.platform.as_ref().is_none_or(Platform::fits)
        });
        let chosen = fitting
            .min_by_key(|entry| entry.platform.as_ref().map_or((1, None), |it| (0, it.variant.as_ref())));
        chosen.map(Some).ok_or_else(|| wrong_platform(all.iter().flat_map(|entry| &entry.platform)))
    }
}

#[derive(Deserialize)]
pub struct ImageConfig {
    #[serde(flatten)]
    platform: Platform,
    config: Option<RunConfig>,
    rootfs: RootFs,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<String>>,
}

/// Go writes null for what is empty.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct RunConfig {
    env: Option<Vec<String>>,
    working_dir: Option<String>,
    user: Option<String>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    shell: Option<Vec<String>>,
    labels: Option<BTreeMap<String, String>>,
    exposed_ports: Option<BTreeMap<String, IgnoredAny>>,
    on_build: Option<Vec<String>>,
    stop_signal: Option<String>,
    volumes: Option<BTreeMap<String, IgnoredAny>>,
    healthcheck: Option<HealthCheck>,
}

impl ImageConfig {
    pub fn parse(bytes: &[u8]) -> io::Result<Self> {
        let config: Self = parse("the configuration", bytes)?;
        if config.platform.fits() { Ok(config) } else { Err(wrong_platform([&config.platform].into_iter())) }
    }

    pub fn diff_ids(&self) -> &[String] {
        self.rootfs.diff_ids.as_deref().unwrap_or_default()
    }

    pub fn settings(self) -> io::Result<Config> {
        self.config.unwrap_or_default().try_into()
    }
}

impl TryFrom<RunConfig> for Config {
    type Error = io::Error;

    fn try_from(settings: RunConfig) -> io::Result<Self> {
        let texts = settings.env.iter().flatten().chain(&settings.working_dir).chain(&settings.user);
        if texts.clone().any(|text| text.contains('\0')) || texts.map(String::len).sum::<usize>() > 256 << 10
        {
            return Err(refused("its variables, folder and user have a NUL, or over 256 KiB"));
        }
        let variable = |entry: &String| {
            entry
                .split_once('=')
                .filter(|(name, _)| !name.is_empty())
                .map(|(name, value)| (name.into(), value.into()))
        };
        Ok(Config {
            env: settings.env.iter().flatten().filter_map(variable).collect(),
            workdir: settings.working_dir.filter(|folder| !folder.is_empty()),
            user: settings.user.filter(|user| !user.is_empty()),
            entrypoint: settings.entrypoint.unwrap_or_default(),
            cmd: settings.cmd.unwrap_or_default(),
            shell: settings.shell.unwrap_or_default(),
            labels: settings.labels.unwrap_or_default(),
            exposed_ports: settings.exposed_ports.unwrap_or_default().into_keys().collect(),
            on_build: settings.on_build.unwrap_or_default(),
            stop_signal: settings.stop_signal.filter(|signal| !signal.is_empty()),
            volumes: settings.volumes.unwrap_or_default().into_keys().collect(),
            health_check: settings.healthcheck,
        })
    }
}

/// Registries take no larger manifest.
pub const LONGEST_DOCUMENT: u64 = 4 << 20;
