//! `create`, `ls`, `inspect`, `rm`, and the commands that change a sandbox's state.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use arenite_api::time::write_duration;
use arenite_api::{Empty, NewSandbox, SandboxDetails, SandboxPage, Usage, VolumeMount};
use arenite_catalog::Keep;
use arenite_common::units::{parse_duration, show_size};
use arenite_server::convert::policy_to_api;
use clap::Args;
use serde::Serialize;

use super::api::{Api, is_not_found};
use super::each::{for_each, post_each};
use super::snapshots::{keep_memory, warn_of_losses};
use super::table;
use super::tags::{filter_parameter, parse_tag};
use crate::host_resources::{HostResourceOptions, ProjectOptions};
use crate::network::{NetworkMode, PolicyOptions};
use crate::options::{BackendChoice, HomeOptions, LimitOptions, text_environment};
use crate::python_start::PythonStartOptions;
use crate::secret_options::SecretOptions;
use crate::streams;
use crate::volume_mounts::VolumeOptions;

#[derive(Args)]
#[command(
    after_help = "The network is public unless you say otherwise.\n--project, --mount, --python and --with take paths on the server, and need the owner's token.\n\nExample:\n  arenite create dev --memory 4G --idle-timeout 30m"
)]
pub struct Create {
    /// Lower-case letters, digits and hyphens [default: made up]
    name: Option<String>,
    /// Root file system, which is pulled if it is not stored [default: host]
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// Start with a snapshot's files, memory, limits and variables
    #[arg(long, value_name = "SNAPSHOT", conflicts_with = "image")]
    from: Option<String>,
    /// Leave out the snapshot's memory
    #[arg(long, requires = "from")]
    files_only: bool,
    /// gvisor, native, docker or process, if the server allows it [default: the server's]
    #[arg(long, value_parser = BackendChoice::parse)]
    backend: Option<BackendChoice>,
    /// The user inside [default: the image's; else root, or on host sandbox-agent]
    #[arg(short, long, value_name = "NAME")]
    user: Option<String>,
    /// Let that user become root with sudo
    #[arg(long)]
    sudo: bool,
    /// Add a tag, by which `ls --filter` can find it
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_tag)]
    tag: Vec<(String, String)>,
    /// Put it in this group, whose sandboxes reach each other by name
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Which files outlive a stop: all, home or nothing [default: all]
    #[arg(long, value_name = "FILES", value_parser = Keep::parse)]
    keep: Option<Keep>,
    /// Stop it after this long without a command, transfer or connection
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    idle_timeout: Option<Duration>,
    /// Delete it after this long, whatever it is doing
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    lifetime: Option<Duration>,
    /// Set a variable for every command, or with only a name pass yours in
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    #[command(flatten)]
    project: ProjectOptions,
    #[command(flatten)]
    resources: HostResourceOptions,
    #[command(flatten)]
    volumes: VolumeOptions,
    #[command(flatten)]
    python: PythonStartOptions,
    #[command(flatten)]
    limits: LimitOptions,
    #[command(flatten)]
    home: HomeOptions,
    #[command(flatten)]
    network: PolicyOptions,
    #[command(flatten)]
    secrets: SecretOptions,
}

impl Create {
    pub async fn run(self, api: &Api) -> Result<u8> {
        let LimitOptions { memory: memory_bytes, cpus, pids, disk: disk_bytes, inodes } = self.limits;
        let envs = text_environment(&self.env)?;
        let mut network = None;
        if self.network.given() {
            network = Some(policy_to_api(&self.network.policy(NetworkMode::Public)?));
        }
        let mut new = NewSandbox {
            name: self.name,
            image: self.image,
            snapshot: self.from,
            keep_memory: keep_memory(self.files_only),
            backend: self.backend.and_then(|choice| choice.0).map(|backend| backend.to_string()),
            user: self.user,
            disk_bytes,
            inodes,
            home_disk_bytes: self.home.home_disk,
            home_inodes: self.home.home_inodes,
            envs,
            memory_bytes,
            cpus,
            pids,
            keep: self.keep.map(|keep| keep.name().into()),
            idle_timeout: self.idle_timeout.map(write_duration),
            lifetime: self.lifetime.map(write_duration),
            network,
            secrets: self.secrets.secrets,
            group: self.group,
            sudo: self.sudo,
            preload: self.python.preload,
            cold: self.python.cold,
            tags: self.tag.into_iter().collect(),
            ..NewSandbox::default()
        };
        for request in self.volumes.requests {
            new.volumes.push(VolumeMount {
                name: request.name,
                destination: request.destination,
                read_only: request.is_read_only,
                fill_from_image: false,
            });
        }
        super::resources::add_to(&mut new, &self.resources)?;
        super::resources::add_project(&mut new, &self.project)?;
        let created: SandboxDetails = api.sandboxes().post(&new).await?;
        for warning in &created.warnings {
            streams::warn(warning);
        }
        warn_of_losses(&created.not_carried);
        streams::print(created.name)?;
        Ok(0)
    }
}

#[derive(Args)]
#[command(
    after_help = "Examples:\n  arenite ls --filter state=running\n  arenite rm $(arenite ls -q --filter team=ml)"
)]
pub struct List {
    /// Only those with this tag, or with this `state` or `image`; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = parse_tag)]
    filter: Vec<(String, String)>,
    #[command(flatten)]
    form: table::Form,
    /// Taken out of habit: stopped sandboxes are always listed
    #[arg(short, long, hide = true)]
    all: bool,
}

impl List {
    pub async fn run(self, api: &Api) -> Result<u8> {
        let mut listing = api.sandboxes();
        for (key, value) in &self.filter {
            let (parameter, value) = filter_parameter(key, value);
            listing = listing.with(parameter, value);
        }
        let sandboxes = listing.all(|page: SandboxPage| (page.sandboxes, page.next_page_token)).await?;
        for sandbox in &sandboxes {
            if let Some(error) = &sandbox.error {
                streams::say(format_args!("warning: {}: {error}; the server goes on trying", sandbox.name));
            }
        }
        self.form.print(
            &sandboxes,
            ["NAME", "STATE", "CPUS", "MEMORY", "AGE", "EXPIRES", "TAGS"],
            |sandbox| {
                let tags: Vec<_> = sandbox.tags.iter().map(|(key, value)| format!("{key}={value}")).collect();
                [
                    sandbox.name.clone(),
                    sandbox.state.clone(),
                    sandbox.cpus.map_or("all".into(), |cpus| cpus.to_string()),
                    sandbox.memory_bytes.map_or("all".into(), show_size),
                    table::age(&sandbox.create_time),
                    sandbox.expire_time.as_deref().map_or("never".into(), table::time_left),
                    tags.join(","),
                ]
            },
        )
    }
}

#[derive(Args)]
#[command(after_help = "Example:\n  arenite inspect dev | jq .usage.memory_bytes")]
pub struct Inspect {
    name: String,
    /// Print it on one line
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub async fn run(self, api: &Api) -> Result<u8> {
        #[derive(Serialize)]
        struct Inspection {
            #[serde(flatten)]
            details: SandboxDetails,
            usage: Usage,
        }
        let route = api.sandbox(&self.name);
        let found = Inspection { details: route.get().await?, usage: route.join("usage").get().await? };
        let text =
            if self.json { serde_json::to_string(&found)? } else { serde_json::to_string_pretty(&found)? };
        streams::print(text)?;
        Ok(0)
    }
}

#[derive(Args)]
pub struct Names {
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
}

impl Names {
    pub async fn post(self, api: &Api, verb: &str) -> Result<u8> {
        post_each(&self.names, &api.sandboxes(), verb).await
    }

    /// For a verb that may save or restore memory.
    pub async fn post_and_name_losses(self, api: &Api, verb: &str) -> Result<u8> {
        let post = async |name: &str| {
            let sandbox: SandboxDetails = api.sandbox(name).join(verb).post(&Empty {}).await?;
            warn_of_losses(&sandbox.not_carried);
            Ok(())
        };
        for_each(&self.names, post).await
    }
}

#[derive(Args)]
#[command(after_help = "Example:\n  arenite rm dev test")]
pub struct Remove {
    /// Succeed for a sandbox that does not exist
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    names: Names,
}

impl Remove {
    pub async fn run(self, api: &Api) -> Result<u8> {
        let delete = async |name: &str| match api.sandbox(name).delete().await {
            Err(error) if self.force && is_not_found(&error) => Ok(()),
            deleted => deleted,
        };
        for_each(&self.names.names, delete).await
    }
}
