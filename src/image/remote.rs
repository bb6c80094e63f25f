//! The `image` commands, through a server.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use arenite_api::time::write_duration;
use arenite_api::{BUILD_SECRETS_HEADER, BuildList, ImageEvent, ImageList, Login, PullRequest};
use arenite_builder::images::{find_login, layout_folder};
use arenite_sandbox::CHUNK;
use arenite_server::convert::policy_to_api;
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Body, Method, Response};
use tokio::sync::mpsc;

use super::build_request::BuildRequest;
use super::list;
use super::options::Command;
use super::progress::Display;
use crate::client::each::{delete_each, post_each};
use crate::client::{self, Api, Route, table};
use crate::streams;

pub fn names_a_server() -> bool {
    std::env::var_os("ARENITE_URL").is_some_and(|url| !url.is_empty())
}

pub fn main(command: Command) -> Result<u8> {
    client::with_server(async |api: &Api| match command {
        Command::Ls(form) => list::print(&api.collection("images").get::<ImageList>().await?.images, form),
        Command::Rm { names } => delete_each(&names, &api.collection("images")).await,
        Command::Builds(form) => {
            let BuildList { builds } = api.collection("builds").get().await?;
            form.print(&builds, ["ID", "IMAGE", "AGE", "STEP"], |build| {
                let step = build.step.clone().unwrap_or_default();
                [build.id.clone(), build.image.clone(), table::age(&build.create_time), step]
            })
        }
        Command::Cancel { builds } => delete_each(&builds, &api.collection("builds")).await,
        Command::Share { names } => post_each(&names, &api.collection("images"), "share").await,
        Command::Unshare { names } => post_each(&names, &api.collection("images"), "unshare").await,
        Command::Pull { name, size_limit } => {
            let login = find_login(&name.registry)?;
            let request = PullRequest {
                login: login.map(|login| Login { username: login.username, password: login.password }),
                name: name.written,
                max_bytes: size_limit.max_size,
            };
            follow(api.collection("images:pull").send(Method::POST, |post| post.json(&request)).await?).await
        }
        Command::Import { file, name, size_limit } => {
            let route = api
                .collection("images:import")
                .with("name", name.written)
                .with("max_bytes", size_limit.bytes());
            upload(route, move |to| write_archive(&file, to)).await
        }
        Command::Build(options) => {
            ensure!(
                options.operator.allow_private.is_empty() && !options.limits.given(),
                "on a server, --allow-private and the limits are the server's own; unset ARENITE_URL to build here"
            );
            let request = BuildRequest::of(&options)?;
            let name = request.name.written.clone();
            build_on_server(api, request).await?;
            streams::print(name)?;
            Ok(0)
        }
    })
}

/// Shows the build's progress on stderr, and prints nothing else.
pub async fn build_on_server(api: &Api, request: BuildRequest) -> Result<()> {
    let context = request.read_context()?;
    let mut route = api
        .collection("images:build")
        .with("name", &request.name.written)
        .with("no_cache", request.no_cache)
        .with("args", serde_json::to_string(&request.arguments)?);
    if let Some(target) = &request.target {
        route = route.with("target", target);
    }
    if !request.preload.is_empty() {
        route = route.with("preload", request.preload.join(","));
    }
    if let Some(timeout) = request.timeout {
        route = route.with("timeout", write_duration(timeout));
    }
    if let Some(policy) = &request.network {
        route = route.with("network", serde_json::to_string(&policy_to_api(policy))?);
    }
    let secrets = request.secrets.values().iter().map(|(id, value)| (id, BASE64_STANDARD.encode(value)));
    let secrets = serde_json::to_vec(&secrets.collect::<BTreeMap<_, _>>())?;
    let body = stream(|to| context.write_archive(to));
    let response =
        route.send(Method::POST, |post| post.header(BUILD_SECRETS_HEADER, secrets).body(body)).await?;
    wait_for_image(response).await.map(drop)
}

fn write_archive(source: &Path, to: &mut BufWriter<Pipe>) -> io::Result<()> {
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
struct Pipe(mpsc::Sender<io::Result<Vec<u8>>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(bytes.into())).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn upload(
    route: Route,
    write: impl FnOnce(&mut BufWriter<Pipe>) -> io::Result<()> + Send + 'static,
) -> Result<u8> {
    follow(route.send(Method::POST, |post| post.body(stream(write))).await?).await
}

fn stream(write: impl FnOnce(&mut BufWriter<Pipe>) -> io::Result<()> + Send + 'static) -> Body {
    let (sender, mut chunks) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        let mut pipe = BufWriter::with_capacity(CHUNK, Pipe(sender.clone()));
        if let Err(error) = write(&mut pipe).and_then(|()| pipe.flush()) {
            let _ = sender.blocking_send(Err(error));
        }
    });
    Body::wrap_stream(futures_util::stream::poll_fn(move |context| chunks.poll_recv(context)))
}

async fn follow(response: Response) -> Result<u8> {
    streams::print(wait_for_image(response).await?)?;
    Ok(0)
}

/// Shows the progress, and returns the image's name.
async fn wait_for_image(mut response: Response) -> Result<String> {
    let mut display = Display::default();
    let mut pending = Vec::new();
    loop {
        let Ok(Some(chunk)) = response.chunk().await else {
            bail!("the server went away before the image was made");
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
