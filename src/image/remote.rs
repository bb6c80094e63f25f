//! The `image` commands, through a server.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use arenite_api::{BuildList, ImageEvent, ImageList, PullRequest};
use arenite_engine::CHUNK;
use arenite_engine::images::{find_login, layout_folder};
use reqwest::{Body, Method, Response};
use tokio::sync::mpsc;

use super::Command;
use super::progress::Display;
use crate::client::{self, Api, Route, table};
use crate::network::Reach;
use crate::streams;

pub fn main(command: Command) -> Result<u8> {
    client::with_server(async |api: &Api| match command {
        Command::Ls(form) => super::list(&api.own("images").get::<ImageList>().await?.images, form),
        Command::Rm { names } => client::delete_each(&names, &api.own("images")).await,
        Command::Builds(form) => {
            let BuildList { builds } = api.own("builds").get().await?;
            form.print(&builds, ["ID", "IMAGE", "AGE", "STEP"], |build| {
                let step = build.step.clone().unwrap_or_default();
                [build.id.clone(), build.image.clone(), table::age(&build.create_time), step]
            })
        }
        Command::Cancel { builds } => client::delete_each(&builds, &api.own("builds")).await,
        Command::Share { names } => change_each(api, &names, "share").await,
        Command::Unshare { names } => change_each(api, &names, "unshare").await,
        Command::Pull { name, bound } => {
            let request = PullRequest {
                login: find_login(&name.registry)?,
                name: name.written,
                max_bytes: bound.max_size,
            };
            follow(api.own("images:pull").send(Method::POST, |post| post.json(&request)).await?).await
        }
        Command::Import { file, name, bound } => {
            let route = api.own("images:import").with("name", name.written).with("max_bytes", bound.bytes());
            upload(route, move |to| match file {
                _ if file == Path::new("-") => io::copy(&mut io::stdin().lock(), to).map(drop),
                _ if file.is_dir() => layout_folder(&file)?.write_archive(to),
                _ => io::copy(&mut std::fs::File::open(file)?, to).map(drop),
            })
            .await
        }
        Command::Build(options) => {
            ensure!(
                options.operator.allow_private.is_empty() && !options.limits.given(),
                "on a server, --allow-private and the limits are the server's own; unset ARENITE_URL to build here"
            );
            let (context, arguments) = options.inputs()?;
            let mut route =
                api.own("images:build").with("name", &options.tag.written).with("no_cache", options.no_cache);
            route = route.with("args", serde_json::to_string(&arguments)?);
            if let Some(timeout) = options.timeout {
                route = route.with("timeout", arenite_server::databricks_wire::write_duration(timeout));
            }
            if options.network.given() {
                route =
                    route.with("network", serde_json::to_string(&options.network.policy(Reach::Public)?)?);
            }
            upload(route, |to| context.write_archive(to)).await
        }
    })
}

/// One failure does not stop the rest.
async fn change_each(api: &Api, names: &[String], verb: &str) -> Result<u8> {
    let mut code = 0;
    for name in names {
        let outcome = api.own("images").join(name).join(verb).send(Method::POST, |post| post).await;
        code = code.max(client::tell(name, outcome.map(drop))?);
    }
    Ok(code)
}

/// Hands what is written to the request's body, and waits while that is behind.
struct Pipe(mpsc::Sender<io::Result<Vec<u8>>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0
            .blocking_send(Ok(bytes.into()))
            .map(|()| bytes.len())
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn upload(
    route: Route,
    write: impl FnOnce(&mut BufWriter<Pipe>) -> io::Result<()> + Send + 'static,
) -> Result<u8> {
    let (sender, mut chunks) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        let mut pipe = BufWriter::with_capacity(CHUNK, Pipe(sender.clone()));
        if let Err(error) = write(&mut pipe).and_then(|()| pipe.flush()) {
            let _ = sender.blocking_send(Err(error));
        }
    });
    let body = Body::wrap_stream(futures_util::stream::poll_fn(move |context| chunks.poll_recv(context)));
    follow(route.send(Method::POST, |post| post.body(body)).await?).await
}

async fn follow(mut response: Response) -> Result<u8> {
    let (mut display, mut pending) = (Display::default(), Vec::new());
    loop {
        pending.extend(
            response
                .chunk()
                .await
                .ok()
                .flatten()
                .context("the server went away before the image was made")?,
        );
        while let Some(end) = pending.iter().position(|byte| *byte == b'\n') {
            match serde_json::from_slice(pending.drain(..=end).as_slice())? {
                ImageEvent::Progress(progress) => display.show(progress),
                ImageEvent::Error { message } => bail!(message),
                ImageEvent::Image(image) => {
                    drop(display);
                    return Ok(streams::print(image.name).map(|()| 0)?);
                }
            }
        }
    }
}
