//! How a client on this machine finds the server that runs on a data folder.

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use arenite_engine::managed::LOCK_FILE;
use arenite_engine::{DataDir, Result, write_private};

use crate::{Config, access, failed, tls};

/// Exists while a server takes requests, or after one was killed.
const URL_FILE: &str = "server.url";

#[derive(Clone)]
pub struct Address {
    pub url: String,
    pub token: String,
    /// The system's certificate authorities, and ours.
    pub roots: PathBuf,
}

impl Address {
    /// `None` unless a server runs on `data`.
    pub fn find(data: &Path) -> Option<Self> {
        let held = File::open(data.join(LOCK_FILE)).ok()?.try_lock_shared().is_err();
        let url = fs::read_to_string(data.join(URL_FILE)).ok().filter(|_| held)?;
        let token = fs::read_to_string(data.join(access::TOKEN_FILE)).ok()?;
        Some(Self {
            url: url.trim().into(),
            token: access::trim(&token).into(),
            roots: data.canonicalize().ok()?.join(tls::ROOTS_FILE),
        })
    }

    pub(crate) fn publish(data: &DataDir, mut bound: SocketAddr, config: &Config) -> Result<Self> {
        if bound.ip().is_unspecified() {
            bound.set_ip(if bound.is_ipv4() {
                IpAddr::V4(Ipv4Addr::LOCALHOST)
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        // gRPC always uses TLS, so the host must be one that the certificate names.
        let url = match config.tls_names.first().filter(|_| config.certificate.is_some()) {
            Some(name) => format!("http://{name}:{}", bound.port()),
            None => format!("http://{bound}"),
        };
        write_private(&data.join(URL_FILE), format!("{url}\n").as_bytes())
            .map_err(|cause| failed("record the server's address", cause))?;
        Self::find(data.path()).ok_or_else(|| failed("record the server's address", "its files have gone"))
    }

    pub(crate) fn withdraw(data: &DataDir) {
        let _ = fs::remove_file(data.join(URL_FILE));
    }
}
