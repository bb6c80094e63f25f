//! Moves images and snapshots to and from a server, for the `image` and `snapshot` commands.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Result, bail};
use arenite_api::{ImageEvent, Login, PushRequest, WARNING_HEADER};
use arenite_builder::images::{Reference, find_login, layout_folder};
use arenite_sandbox::CHUNK;
use futures_util::TryStreamExt;
use reqwest::{Body, Method, Response};
use tokio::sync::mpsc;

use super::api::Route;
use crate::archive_file::ArchiveFile;
use crate::options::SizeLimit;
use crate::progress::Display;
use crate::signals::{self, Interrupts};
use crate::streams;

/// What this machine's Docker settings have for the image's registry.
pub fn login_for(name: &Reference) -> Result<Option<Login>> {
    Ok(find_login(&name.registry)?.map(|login| Login { username: login.username, password: login.password }))
}

/// `stored` is the route of an image or a snapshot.
pub async fn push(stored: Route, to: Reference, size_limit: SizeLimit) -> Result<u8> {
    let request = PushRequest { login: login_for(&to)?, name: to.written, max_bytes: size_limit.max_size };
    follow(stored.join("push").send(Method::POST, |post| post.json(&request)).await?).await
}

pub async fn save(stored: Route, path: &Path, size_limit: SizeLimit) -> Result<u8> {
    let route = stored.join("archive").with("max_bytes", size_limit.bytes());
    let download = async {
        let file = ArchiveFile::create(path).await?;
        let response = route.send(Method::GET, |get| get).await?;
        for warning in response.headers().get_all(WARNING_HEADER) {
            streams::warn(String::from_utf8_lossy(warning.as_bytes()));
        }
        let cut_short = |_| io::Error::other("the server stopped before the end of the archive");
        file.fill(response.bytes_stream().map_err(cut_short)).await
    };
    match Interrupts::divert()?.or(download).await {
        Ok(outcome) => outcome.map(|()| 0),
        Err(signal) => Ok(signals::exit_code(signal)),
    }
}

/// `source` is a file, an OCI layout's folder, or `-` for stdin.
pub fn write_archive(source: &Path, to: &mut BufWriter<Pipe>) -> io::Result<()> {
    if source == Path::new("-") {
        io::copy(&mut io::stdin().lock(), to)?;
    } else if source.is_dir() {
        layout_folder(source)?.write_archive(to)?;
    } else {
        io::copy(&mut std::fs::File::open(source)?, to)?;
    }
    Ok(())
}

/// Hands what is written to the request's body, and waits while that is behind.
pub struct Pipe(mpsc::Sender<io::Result<Vec<u8>>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(bytes.into())).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A request's body, with what `write` writes.
pub fn stream(write: impl FnOnce(&mut BufWriter<Pipe>) -> io::Result<()> + Send + 'static) -> Body {
    let (sender, mut chunks) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        let mut pipe = BufWriter::with_capacity(CHUNK, Pipe(sender.clone()));
        if let Err(error) = write(&mut pipe).and_then(|()| pipe.flush()) {
            let _ = sender.blocking_send(Err(error));
        }
    });
    Body::wrap_stream(futures_util::stream::poll_fn(move |context| chunks.poll_recv(context)))
}

pub async fn follow(response: Response) -> Result<u8> {
    streams::print(wait_for_image(response).await?)?;
    Ok(0)
}

/// Shows the progress, and returns the image's name.
pub async fn wait_for_image(mut response: Response) -> Result<String> {
    let mut display = Display::default();
    let mut pending = Vec::new();
    loop {
        let Ok(Some(chunk)) = response.chunk().await else {
            bail!("the server went away before the work was done");
        };
        pending.extend(chunk);
        while let Some(end) = pending.iter().position(|byte| *byte == b'\n') {
            match serde_json::from_slice(pending.drain(..=end).as_slice())? {
                ImageEvent::Progress(progress) => display.show(progress),
                ImageEvent::Error { message } => bail!(message),
                ImageEvent::Image(image) => return Ok(image.name),
            }
        }
    }
}
