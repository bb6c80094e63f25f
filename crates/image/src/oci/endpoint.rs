//! Where an image is asked for: at its registry, or at a mirror of that.

use std::io;
use std::net::IpAddr;

use reqwest::Url;

use super::reference::{DOCKER_HUB, Reference, registry_name};
use crate::error::refused;

const MIRRORS: &str = "ARENITE_REGISTRY_MIRROR";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scheme {
    Https,
    Http,
    /// For a registry on this machine, which is tried without TLS first.
    Either,
}

pub struct Endpoint {
    /// The host and port by which logins and certificates know it.
    pub name: String,
    pub(super) repository: String,
    pub(super) scheme: Scheme,
    /// For a mirror, the registry that it stands for.
    pub(super) mirror_of: Option<String>,
}

pub(super) fn is_local(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn usual_scheme(host: &str) -> Scheme {
    let is_here = Url::parse(&format!("http://{host}")).is_ok_and(|url| is_local(&url));
    if is_here { Scheme::Either } else { Scheme::Https }
}

impl Endpoint {
    pub fn registry(reference: &Reference) -> Self {
        Self {
            name: reference.registry.clone(),
            repository: reference.repository.clone(),
            scheme: usual_scheme(&reference.registry),
            mirror_of: None,
        }
    }

    /// Those that this process's environment names for the image's registry, in order.
    pub fn mirrors(reference: &Reference) -> io::Result<Vec<Self>> {
        let setting = std::env::var_os(MIRRORS).unwrap_or_default();
        let mut mirrors = Vec::new();
        for entry in setting.to_string_lossy().split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (registry, address) = entry.split_once('=').unwrap_or((DOCKER_HUB, entry));
            // The entry is not quoted, since it may have a password.
            let mirror = Self::mirror(address.trim(), reference).ok_or_else(|| {
                refused(format!(
                    "invalid {MIRRORS}; write [REGISTRY=]URL with no login in it, such as https://mirror.example.com"
                ))
            })?;
            if registry_name(registry.trim()) == reference.registry {
                mirrors.push(mirror);
            }
        }
        Ok(mirrors)
    }

    fn mirror(address: &str, reference: &Reference) -> Option<Self> {
        let (scheme, rest) = address.split_once("://").unwrap_or(("", address));
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let url = Url::parse(&format!("https://{rest}")).ok()?;
        if host.is_empty() || host.contains('@') || url.query().is_some() || url.fragment().is_some() {
            return None;
        }
        let name = host.to_ascii_lowercase();
        let scheme = match scheme.to_ascii_lowercase().as_str() {
            "" => usual_scheme(&name),
            "https" => Scheme::Https,
            "http" => Scheme::Http,
            _ => return None,
        };
        let mut folders: Vec<_> = path.split('/').filter(|folder| !folder.is_empty()).collect();
        if folders.first() == Some(&"v2") {
            folders.remove(0);
        }
        folders.push(&reference.repository);
        Some(Self {
            name,
            repository: folders.join("/"),
            scheme,
            mirror_of: Some(reference.registry.clone()),
        })
    }

    pub(super) fn is_local(&self) -> bool {
        usual_scheme(&self.name) == Scheme::Either
    }

    pub(super) fn url(&self, is_plain: bool, path: &str) -> io::Result<Url> {
        let scheme = if is_plain { "http" } else { "https" };
        let host = if self.name == DOCKER_HUB { "registry-1.docker.io" } else { &self.name };
        let url = Url::parse(&format!("{scheme}://{host}/v2/{}/{path}", self.repository));
        let mut url = url.map_err(io::Error::other)?;
        // This tells a mirror of several registries which one is meant.
        if let Some(registry) = &self.mirror_of {
            url.query_pairs_mut().append_pair("ns", registry);
        }
        Ok(url)
    }
}
