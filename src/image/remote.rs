//! The `image` commands, through a server.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use arenite_api::time::write_duration;
use arenite_api::{BUILD_SECRETS_HEADER, BuildList, ImageList, PullRequest};
use arenite_server::convert::policy_to_api;
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;

use super::build_request::BuildRequest;
use super::list;
use super::options::Command;
use crate::client::each::{delete_each, post_each};
use crate::client::images::{follow, login_for, push, save, stream, wait_for_image, write_archive};
use crate::client::{self, Api, table};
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
            let request =
                PullRequest { login: login_for(&name)?, name: name.written, max_bytes: size_limit.max_size };
            follow(api.collection("images:pull").send(Method::POST, |post| post.json(&request)).await?).await
        }
        Command::Push { name, to, size_limit } => {
            push(api.collection("images").join(&name), to, size_limit).await
        }
        Command::Save { name, file, size_limit } => {
            save(api.collection("images").join(&name), &file, size_limit).await
        }
        Command::Import { file, name, size_limit } => {
            let route = api
                .collection("images:import")
                .with("name", name.written)
                .with("max_bytes", size_limit.bytes());
            let body = stream(move |to| write_archive(&file, to));
            follow(route.send(Method::POST, |post| post.body(body)).await?).await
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
