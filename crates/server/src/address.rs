//! How a client on this machine finds the server that runs on a data folder.

use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use arenite_common::{DataDir, Result, write_private};

use crate::{Config, access, failed, tls};

/// Locked by the server while it takes requests, so one that a killed server left means nothing.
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
        let file = File::open(data.join(URL_FILE)).ok()?;
        let url = io::read_to_string(&file).ok().filter(|_| file.try_lock_shared().is_err())?;
        let token = fs::read_to_string(data.join(access::TOKEN_FILE)).ok()?;
        Some(Self {
            url: url.trim().into(),
            token: access::trim(&token),
            roots: data.canonicalize().ok()?.join(tls::ROOTS_FILE),
        })
    }

    /// The address stands for as long as the returned file is open.
    pub(crate) fn publish(data: &DataDir, mut bound: SocketAddr, config: &Config) -> Result<(Self, File)> {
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
        let path = data.join(URL_FILE);
        let file = write_private(&path, format!("{url}\n").as_bytes()).and_then(|()| File::open(&path));
        let file = file
            .and_then(|file| file.lock().map(|()| file))
            .map_err(|cause| failed("record the server's address", cause))?;
        Ok((
            Self::find(data.path())
                .ok_or_else(|| failed("record the server's address", "its files have gone"))?,
            file,
        ))
    }
}
