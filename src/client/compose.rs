//! `compose`: groups of sandboxes. The server plans and makes them; this side reads files, and uploads builds.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use arenite_api::time::write_duration;
use arenite_api::{ComposePlan, ComposeRequest, Empty, GroupDetails, GroupList, PlannedBuild};
use arenite_builder::images::parse_new_name;
use arenite_common::units::parse_duration;
use arenite_sandbox::network::Policy;
use arenite_server::convert::policy_to_api;
use clap::{Args, Subcommand};

use super::api::{Api, ServerError};
use super::compose_files::{self, add_file, check_may_send, usual_files};
use super::each::for_each;
use super::table;
use super::tags::parse_tag;
use crate::image::{BuildRequest, build_on_server};
use crate::network::{NetworkMode, PolicyOptions};
use crate::options::BackendChoice;
use crate::{exit_code, streams};

#[derive(Args)]
#[command(
    after_help = "Examples:\n  arenite compose up -f compose.yaml --name shop\n  arenite compose down shop"
)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a sandbox GROUP-SERVICE for each service, wait until all are ready, and print their names
    #[command(after_help = "Example:\n  arenite compose up -f compose.yaml --name shop")]
    Up(FileOptions),
    /// Check a compose file, make nothing, and print the plan as JSON
    #[command(after_help = "Example:\n  arenite compose config -f compose.yaml")]
    Config {
        #[command(flatten)]
        files: FileOptions,
        /// Print it on one line
        #[arg(long)]
        json: bool,
    },
    /// Delete groups, with all of their sandboxes' files; their volumes stay
    #[command(after_help = "Example:\n  arenite compose down shop")]
    Down {
        /// Also remove the volumes that each group has to itself
        #[arg(short, long)]
        volumes: bool,
        #[command(flatten)]
        groups: Groups,
    },
    /// Start groups' sandboxes in the order of their dependencies, and wait until all are ready
    #[command(after_help = "Example:\n  arenite compose start shop")]
    Start(Groups),
    /// Stop groups' sandboxes; their files stay
    #[command(after_help = "Example:\n  arenite compose stop shop")]
    Stop(Groups),
    /// List groups
    #[command(visible_alias = "list", after_help = "Example:\n  arenite compose ls --json")]
    Ls(table::Form),
    /// List a group's sandboxes, and how their services' commands are doing
    #[command(after_help = "Example:\n  arenite compose ps shop")]
    Ps {
        group: String,
        #[command(flatten)]
        form: table::Form,
    },
}

#[derive(Args)]
struct Groups {
    #[arg(value_name = "GROUP", required = true)]
    names: Vec<String>,
}

#[derive(Args)]
struct FileOptions {
    /// A compose file, or - for stdin; a later one is merged over it [default: compose.yaml]
    #[arg(short, long)]
    file: Vec<PathBuf>,
    /// The group's name [default: the file's `name`, or its folder's]
    #[arg(long, short = 'p', alias = "project-name", value_name = "GROUP")]
    name: Option<String>,
    /// Take variables from this file, and not from .env
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
    /// Also make the services of this profile
    #[arg(long, value_name = "NAME")]
    profile: Vec<String>,
    /// Let the file mount paths of the server's machine; needs the owner's token
    #[arg(long)]
    allow_host: bool,
    /// gvisor, native or docker, if the server allows it [default: the server's]
    #[arg(long, value_parser = BackendChoice::parse)]
    backend: Option<BackendChoice>,
    /// Add a tag to every sandbox
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_tag)]
    tag: Vec<(String, String)>,
    /// Delete the sandboxes after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    lifetime: Option<Duration>,
    #[command(flatten)]
    network: PolicyOptions,
    /// Taken out of habit: the services always run in the background, once they are built and ready
    #[arg(short, long, aliases = ["wait", "build"], hide = true, action = clap::ArgAction::Count)]
    detach: u8,
}

impl FileOptions {
    async fn plan(self, api: &Api) -> Result<(ComposeRequest, ComposePlan)> {
        let mut request = ComposeRequest {
            name: self.name,
            profiles: self.profile,
            allow_host: self.allow_host,
            backend: self.backend.and_then(|choice| choice.0).map(|backend| backend.to_string()),
            lifetime: self.lifetime.map(write_duration),
            tags: self.tag.into_iter().collect(),
            ..ComposeRequest::default()
        };
        if self.network.given() {
            request.network = Some(policy_to_api(&self.network.policy(NetworkMode::Public)?));
        }
        for path in if self.file.is_empty() { usual_files()? } else { self.file } {
            let path = add_file(&mut request, &path)?;
            request.compose_files.push(path);
        }
        for path in self.env_file {
            let path = add_file(&mut request, &path)?;
            request.env_files.push(path);
        }
        let plan = compose_files::plan(api, &mut request).await?;
        for warning in &plan.warnings {
            streams::warn(warning);
        }
        Ok((request, plan))
    }
}

impl Options {
    pub async fn run(self, api: &Api) -> Result<u8> {
        let groups = api.collection("groups");
        match self.command {
            Command::Up(files) => up(api, files).await.or_else(say_each_line),
            Command::Config { files, json } => {
                let (_, plan) = files.plan(api).await?;
                streams::print(if json {
                    serde_json::to_string(&plan)?
                } else {
                    serde_json::to_string_pretty(&plan)?
                })?;
                Ok(0)
            }
            Command::Down { volumes, groups: Groups { names } } => {
                for_each(&names, async |name| groups.join(name).with("volumes", volumes).delete().await).await
            }
            Command::Start(Groups { names }) => post_each(api, &names, "start").await,
            Command::Stop(Groups { names }) => post_each(api, &names, "stop").await,
            Command::Ls(form) => {
                let GroupList { groups } = groups.get().await?;
                form.print(&groups, ["NAME", "RUNNING", "AGE", "SANDBOXES"], |group| {
                    let running = format!("{}/{}", group.running, group.sandboxes.len());
                    [group.name.clone(), running, table::age(&group.create_time), group.sandboxes.join(",")]
                })
            }
            Command::Ps { group, form } => {
                let GroupDetails { members, .. } = groups.join(&group).get().await?;
                form.print(
                    &members,
                    ["SANDBOX", "SERVICE", "STATE", "ADDRESS", "COMMAND", "EXIT"],
                    |member| {
                        [
                            member.sandbox.clone(),
                            member.service.clone().unwrap_or_default(),
                            member.state.clone(),
                            member.address.clone().unwrap_or_default(),
                            member.command_id.clone().unwrap_or_default(),
                            member.exit_code.map(|code| code.to_string()).unwrap_or_default(),
                        ]
                    },
                )
            }
        }
    }
}

/// A service's failure ends with its last lines of output.
fn say_each_line(error: anyhow::Error) -> Result<u8> {
    if !error.is::<ServerError>() {
        return Err(error);
    }
    let message = format!("{error:#}");
    let (reason, output) = message.split_once('\n').unwrap_or((&message, ""));
    for line in output.lines() {
        streams::say(line);
    }
    streams::say(reason);
    Ok(exit_code::FAILED)
}

async fn post_each(api: &Api, names: &[String], verb: &str) -> Result<u8> {
    let mut code = 0;
    for name in names {
        match api.collection("groups").join(name).join(verb).post_only(&Empty {}).await {
            Ok(()) => streams::print(name)?,
            Err(error) => code = say_each_line(error)?,
        }
    }
    Ok(code)
}

async fn up(api: &Api, files: FileOptions) -> Result<u8> {
    let (request, plan) = files.plan(api).await?;
    let groups = api.collection("groups");
    let mut built = BTreeSet::new();
    for (name, service) in &plan.services {
        let Some(build) = &service.build else { continue };
        // The server would say so too, but only after the builds have replaced its images.
        let exists = built.is_empty() && groups.join(&plan.name).get::<GroupDetails>().await.is_ok();
        ensure!(!exists, "group {:?} already exists; `arenite compose down` deletes it", plan.name);
        if built.insert(&service.image) {
            let outcome = build_image(api, &request, &service.image, build).await;
            outcome.with_context(|| format!("cannot build the service {name:?}"))?;
        }
    }
    let group: GroupDetails = groups.post(&request).await?;
    for warning in group.warnings.iter().filter(|warning| !plan.warnings.contains(warning)) {
        streams::warn(warning);
    }
    for member in group.members {
        streams::print(member.sandbox)?;
    }
    Ok(0)
}

async fn build_image(api: &Api, request: &ComposeRequest, image: &str, build: &PlannedBuild) -> Result<()> {
    check_may_send(request, build.context.as_ref())?;
    if let Some(file) = &build.dockerfile
        && !arenite_compose::normalise_path(file.as_ref()).starts_with(&build.context)
    {
        check_may_send(request, file.as_ref())?;
    }
    let request = BuildRequest {
        file: build.dockerfile.as_ref().map(PathBuf::from),
        arguments: build.args.clone(),
        target: build.target.clone(),
        no_cache: build.no_cache,
        network: if build.has_network { None } else { Some(Policy::default()) },
        ..BuildRequest::new(parse_new_name(image)?, build.context.clone().into())
    };
    build_on_server(api, request).await.map(drop)
}
