//! The `ProxyCommand`: opens a sandbox's SSH route with the token, and joins it to stdin and stdout.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use arenite_sandbox::{CHUNK, Stream};
use arenite_server::ssh::HOST_KEY_HEADER;
use reqwest::Method;
use reqwest::header::{CONNECTION, UPGRADE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::options::{HOST_KEY_ALIAS, known_hosts, open_data_dir};
use crate::client::Api;
use crate::streams;

pub async fn run(api: &Api, name: &str) -> Result<u8> {
    let route = api.sandbox(name).join("ssh");
    let response = route
        .send(Method::GET, |request| request.header(CONNECTION, "upgrade").header(UPGRADE, "ssh"))
        .await?;
    let key = response.headers().get(HOST_KEY_HEADER).and_then(|key| key.to_str().ok());
    let key = key.context("the server sent no host key; a proxy before it must pass `Upgrade: ssh` on")?;
    let file = known_hosts(&open_data_dir()?);
    remember(&file, key).with_context(|| format!("cannot add the server's host key to {file:?}"))?;
    let (mut from_server, mut to_server) = tokio::io::split(response.upgrade().await?);
    let input = async {
        let mut stdin = streams::read_stdin();
        while let Some(chunk) = stdin.recv().await {
            to_server.write_all(&chunk).await?;
            to_server.flush().await?;
        }
        io::Result::Ok(())
    };
    let output = async {
        let mut buffer = vec![0; CHUNK];
        while let len @ 1.. = from_server.read(&mut buffer).await? {
            // This blocks, but an SSH client always reads: its windows do the flow control.
            streams::write(Stream::Stdout, &buffer[..len])?;
        }
        io::Result::Ok(())
    };
    // The client reports a connection that has broken.
    let _ = tokio::select! {
        ended = input => ended,
        ended = output => ended,
    };
    Ok(0)
}

/// The key has come from the server that we trust with the token. OpenSSH reads the file only once the server
/// has spoken, so it is there in time.
fn remember(known_hosts: &Path, key: &str) -> io::Result<()> {
    let line = format!("{HOST_KEY_ALIAS} {key}\n");
    let mut file = File::options().read(true).append(true).create(true).open(known_hosts)?;
    let mut known = String::new();
    file.read_to_string(&mut known)?;
    if known.split_inclusive('\n').any(|other| other == line) {
        Ok(())
    } else {
        file.write_all(line.as_bytes())
    }
}
