//! The `image` commands, through a server.

use anyhow::{Result, ensure};
use arenite_api::time::write_duration;
use arenite_api::{BuildList, ImageList, PullRequest};
use arenite_server::convert::policy_to_api;
use reqwest::Method;

use super::list;
use super::options::Command;
use crate::client::each::{delete_each, post_each};
use crate::client::images::{follow, login_for, push, save, upload, write_archive};
use crate::client::{self, Api, table};
use crate::network::NetworkMode;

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
            upload(route, move |to| write_archive(&file, to)).await
        }
        Command::Build(options) => {
            ensure!(
                options.operator.allow_private.is_empty() && !options.limits.given(),
                "on a server, --allow-private and the limits are the server's own; unset ARENITE_URL to build here"
            );
            let (context, arguments) = options.inputs()?;
            let mut route = api
                .collection("images:build")
                .with("name", &options.tag.written)
                .with("no_cache", options.no_cache);
            route = route.with("args", serde_json::to_string(&arguments)?);
            if !options.preload.is_empty() {
                route = route.with("preload", options.preload.join(","));
            }
            if let Some(timeout) = options.timeout {
                route = route.with("timeout", write_duration(timeout));
            }
            if options.network.given() {
                let policy = policy_to_api(&options.network.policy(NetworkMode::Public)?);
                route = route.with("network", serde_json::to_string(&policy)?);
            }
            upload(route, |to| context.write_archive(to)).await
        }
    })
}
