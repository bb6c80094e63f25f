//! Reads one service.

use std::collections::BTreeMap;
use std::time::Duration;

use arenite_api::time::write_duration;
use arenite_api::{
    DependencyCondition, PlannedBuild, PlannedHealthCheck, PlannedService, PullPolicy, RestartPolicy,
};
use arenite_common::units::{parse_duration, parse_signal, parse_size};

use crate::fields::Fields;
use crate::limits::{self, parse_number};
use crate::long_form::is_url;
use crate::networks::{Networks, parse_host_name, read_extra_hosts};
use crate::paths::join;
use crate::volumes::Volumes;
use crate::yaml::Value;
use crate::{unsupported, words};

/// A server's shutdown waits for it.
const LONGEST_STOP_GRACE: Duration = Duration::from_secs(120);

/// With what concerns other services, which may not have been read yet.
pub struct ReadService {
    pub planned: PlannedService,
    /// The dependencies that it can do without.
    pub optional: Vec<String>,
    /// Another service, and one more name for that.
    pub links: Vec<(String, String)>,
}

pub fn read(
    group: &str,
    name: &str,
    mut service: Fields,
    networks: &mut Networks,
    volumes: &mut Volumes,
    allow_host: bool,
) -> ReadService {
    let mut planned = PlannedService {
        sandbox: format!("{group}-{}", name.to_ascii_lowercase().replace(['_', '.'], "-")),
        entrypoint: command(&mut service, "entrypoint"),
        command: command(&mut service, "command"),
        tty: service.flag("tty") == Some(true),
        stdin: service.flag("stdin_open") == Some(true),
        envs: service.pairs("environment"),
        tags: service.pairs("labels"),
        user: service.text("user"),
        working_dir: service.parsed("working_dir", parse_working_dir),
        backend: service.parsed("runtime", parse_runtime).flatten(),
        health_check: health_check(service.section("healthcheck")),
        stop_signal: service.parsed("stop_signal", |text| parse_signal(text).map(|_| text.into())),
        stop_grace_period: service.parsed("stop_grace_period", parse_stop_grace),
        ..PlannedService::default()
    };
    volumes.mount(&mut service, allow_host, &mut planned);
    image(&mut service, &mut planned);
    networks.attach(name, &mut service, &mut planned);
    read_extra_hosts(&mut service, allow_host, &mut planned);
    (planned.restart, planned.most_restarts) = service.parsed("restart", parse_restart).unwrap_or_default();
    service.parsed("scale", parse_replicas);

    let mut deploy = service.section("deploy");
    deploy.parsed("replicas", parse_replicas);
    deploy.ignore(&["labels"]);
    restart_policy(&mut deploy, &mut planned);
    limits::read(&mut service, &mut deploy, &mut planned);
    unsupported::check(&mut service, allow_host);

    let optional = dependencies(&mut service, &mut planned.depends_on);
    let links = links(&mut service, &mut planned.depends_on);
    ReadService { planned, optional, links }
}

/// An empty one is not the same as none: it removes the image's.
fn command(service: &mut Fields, key: &str) -> Option<Vec<String>> {
    match service.take(key)? {
        Value::Text(line) => words::split(&line).map_err(|why| service.refuse(key, why)).ok(),
        list => Some(service.texts_of(key, list)),
    }
}

fn parse_working_dir(path: &str) -> Result<String, String> {
    if path.starts_with('/') && !path.contains('\0') {
        Ok(join("/", path))
    } else {
        Err("write an absolute path".into())
    }
}

/// The back end that stands for a runtime, where that is not the usual one.
fn parse_runtime(name: &str) -> Result<Option<String>, String> {
    match name.to_ascii_lowercase().as_str() {
        "runc" | "crun" => Ok(None),
        "runsc" => Ok(Some("gvisor".into())),
        _ => Err("only runc and runsc are supported".into()),
    }
}

fn parse_platform(platform: &str) -> Result<(), String> {
    let own = std::env::consts::ARCH;
    let dockers_name = if own == "aarch64" { "arm64" } else { "amd64" };
    match platform.to_ascii_lowercase().split('/').collect::<Vec<_>>()[..] {
        ["linux"] => Ok(()),
        ["linux", architecture, ..] | [architecture] if [own, dockers_name].contains(&architecture) => Ok(()),
        _ => Err(format!("the server runs only linux/{dockers_name}")),
    }
}

fn parse_replicas(count: &str) -> Result<(), String> {
    if parse_number::<u32>(count)? == 1 { Ok(()) } else { Err("a service has exactly one sandbox".into()) }
}

fn parse_stop_grace(text: &str) -> Result<String, String> {
    match parse_duration(text)? {
        grace if grace <= LONGEST_STOP_GRACE => Ok(write_duration(grace)),
        _ => Err("it may be 2m at most".into()),
    }
}

fn parse_restart(text: &str) -> Result<(RestartPolicy, Option<u32>), String> {
    let text = text.trim().to_ascii_lowercase();
    match (text.as_str(), text.strip_prefix("on-failure:")) {
        ("no" | "false", _) => Ok((RestartPolicy::No, None)),
        ("always" | "unless-stopped", _) => Ok((RestartPolicy::Always, None)),
        ("on-failure" | "on-failure:0", _) => Ok((RestartPolicy::OnFailure, None)),
        (_, Some(most)) => Ok((RestartPolicy::OnFailure, Some(parse_number(most)?))),
        _ => Err("write no, always, unless-stopped, on-failure or on-failure:COUNT".into()),
    }
}

/// This takes the place of `restart`.
fn restart_policy(deploy: &mut Fields, planned: &mut PlannedService) {
    let Some(policy) = deploy.take("restart_policy") else { return };
    let mut policy = deploy.section_of("restart_policy", policy);
    let most = policy.parsed("max_attempts", parse_number::<u32>).filter(|most| *most > 0);
    match policy.word("condition").as_deref() {
        Some("none") => (planned.restart, planned.most_restarts) = (RestartPolicy::No, None),
        Some("on-failure") => (planned.restart, planned.most_restarts) = (RestartPolicy::OnFailure, most),
        Some("any") | None if most.is_none() => {
            (planned.restart, planned.most_restarts) = (RestartPolicy::Always, None)
        }
        _ => policy.refuse("condition", "write none, any or on-failure; only the last takes max_attempts"),
    }
    for key in ["delay", "window"] {
        if policy.is_asked_for(key) {
            policy.warn(key, "the pause between restarts grows from a second to a minute");
        }
    }
}

fn image(service: &mut Fields, planned: &mut PlannedService) {
    service.parsed("platform", parse_platform);
    let (named, policy) = (service.text("image"), service.word("pull_policy"));
    if let Some(section) = service.take("build") {
        planned.build = Some(build(service.section_of("build", section)));
        planned.image = named.unwrap_or_else(|| format!("{}:compose", planned.sandbox));
        // What a registry has under that name may be a stranger's.
        planned.pull = PullPolicy::Never;
        if policy.is_some_and(|policy| policy != "build") {
            service.warn("pull_policy", "a service that has `build` is always built, and never pulled");
        }
        return;
    }
    match named {
        Some(name) => planned.image = name,
        None => service.refuse("image", "the service needs an image, or `build`"),
    }
    match policy.as_deref() {
        None | Some("missing" | "if_not_present") => {}
        Some("never") => planned.pull = PullPolicy::Never,
        Some("always") => planned.pull = PullPolicy::Always,
        Some(_) => service.refuse("pull_policy", "write missing, never or always"),
    }
}

fn build(mut build: Fields) -> PlannedBuild {
    let context = build.text("context").unwrap_or_default();
    if is_url(&context) {
        build.refuse("context", "a URL is not supported; fetch it into a folder");
    }
    // These change how fast a build is, and not what it makes.
    build.ignore(&["cache_from", "cache_to"]);
    build.parsed("shm_size", parse_size);
    for platform in build.texts("platforms") {
        if let Err(why) = parse_platform(&platform) {
            build.refuse("platforms", why);
        }
    }
    for (key, what) in [
        ("pull", "a base image that is stored is not pulled again"),
        ("labels", "the image does not get them"),
        ("tags", "the image gets only the service's name for it"),
    ] {
        if build.is_asked_for(key) {
            build.warn(key, what);
        }
    }
    let network = build.word("network");
    if network.as_deref().is_some_and(|network| !["none", "default"].contains(&network)) {
        build.warn("network", "the build has the usual way out, and is not on that network");
    }
    PlannedBuild {
        dockerfile: build.text("dockerfile").map(|file| join(&context, &file)),
        context,
        args: build.pairs("args"),
        target: build.text("target"),
        no_cache: build.flag("no_cache") == Some(true),
        has_network: network.as_deref() != Some("none"),
    }
}

fn health_check(mut check: Fields) -> PlannedHealthCheck {
    let mut test = match check.take("test").unwrap_or_default() {
        Value::Text(line) => vec!["CMD-SHELL".into(), line],
        list => check.texts_of("test", list),
    };
    if let Some((kind, words)) = test.split_first_mut() {
        kind.make_ascii_uppercase();
        if !matches!((kind.as_str(), words.len()), ("NONE", _) | ("CMD" | "CMD-SHELL", 1..)) {
            check.refuse("test", "write NONE, or CMD or CMD-SHELL and then a command");
        }
    }
    if check.flag("disable") == Some(true) {
        test = vec!["NONE".into()];
    }
    let mut duration = |key| check.parsed(key, parse_duration).map(write_duration);
    PlannedHealthCheck {
        test,
        interval: duration("interval"),
        timeout: duration("timeout"),
        start_period: duration("start_period"),
        start_interval: duration("start_interval"),
        retries: check.parsed("retries", parse_number),
    }
}

fn parse_condition(name: &str) -> Result<DependencyCondition, String> {
    match name.trim().to_ascii_lowercase().as_str() {
        "service_started" => Ok(DependencyCondition::Started),
        "service_healthy" => Ok(DependencyCondition::Healthy),
        "service_completed_successfully" => Ok(DependencyCondition::Completed),
        _ => Err("write service_started, service_healthy or service_completed_successfully".into()),
    }
}

/// Returns those that are not required.
fn dependencies(service: &mut Fields, depends_on: &mut BTreeMap<String, DependencyCondition>) -> Vec<String> {
    let mut optional = Vec::new();
    for (other, options) in service.entries("depends_on") {
        let mut options = service.section_of(&format!("depends_on.{other}"), options);
        // It is about updating a service, which Arenite does not do.
        options.flag("restart");
        if options.flag("required") == Some(false) {
            optional.push(other.clone());
        }
        depends_on.insert(
            other,
            options.parsed("condition", parse_condition).unwrap_or(DependencyCondition::Started),
        );
    }
    optional
}

fn links(
    service: &mut Fields,
    depends_on: &mut BTreeMap<String, DependencyCondition>,
) -> Vec<(String, String)> {
    let mut links = Vec::new();
    for link in service.texts("links") {
        let (other, alias) = link.split_once(':').unwrap_or((&link, &link));
        depends_on.entry(other.into()).or_insert(DependencyCondition::Started);
        match parse_host_name(alias) {
            Ok(alias) => links.push((other.into(), alias)),
            Err(why) => service.refuse("links", why),
        }
    }
    links
}
