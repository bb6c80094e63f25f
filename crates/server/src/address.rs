//! How a client on this machine finds the server that runs on a data folder.

use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use arenite_common::{DataDir, Result, write_private};

use crate::config::Config;
use crate::error::failed;
use crate::{access, tls};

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
        let url = io::read_to_string(&file).ok()?;
        if file.try_lock_shared().is_ok() {
            return None;
        }
        let token = fs::read_to_string(data.join(access::TOKEN_FILE)).ok()?;
        Some(Self {
            url: url.trim().into(),
            token: access::trim(&token),
            roots: data.canonicalize().ok()?.join(tls::ROOTS_FILE),
        })
    }

    /// The address is valid for as long as the returned file is open.
    pub(crate) fn publish(data: &DataDir, mut bound: SocketAddr, config: &Config) -> Result<(Self, File)> {
        if bound.ip().is_unspecified() {
            bound.set_ip(if bound.is_ipv4() {
                IpAddr::V4(Ipv4Addr::LOCALHOST)
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        // gRPC always uses TLS, so the host must be one that the certificate names.
        let url = match config.tls_names.first() {
            Some(name) if config.certificate.is_some() => format!("http://{name}:{}", bound.port()),
            _ => format!("http://{bound}"),
        };
        let not_recorded = |cause: &dyn std::fmt::Display| failed("record the server's address", cause);
        let file = write_locked(&data.join(URL_FILE), &url).map_err(|cause| not_recorded(&cause))?;
        let address = Self::find(data.path()).ok_or_else(|| not_recorded(&"its files have gone"))?;
        Ok((address, file))
    }
}

fn write_locked(path: &Path, url: &str) -> io::Result<File> {
    write_private(path, format!("{url}\n").as_bytes())?;
    let file = File::open(path)?;
    file.lock()?;
    Ok(file)
}
