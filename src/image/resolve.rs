//! Finds the image that a launch needs, where its back end keeps them.

use anyhow::{Context, Result, bail};
use arenite_builder::images::{Image, Images, Reference, parse_name};
use arenite_catalog::Catalog;
use arenite_common::DataDir;
use arenite_project::oneshot::{Job, OneShot};
use arenite_sandbox::{Ability, Backend, Limits, Reserve, SandboxSpec};

use crate::streams;

/// The image is pulled first if there is none, which settles `backend`. The inner error is the exit code
/// of a pull that failed, and has said why.
pub fn find_or_pull(
    data: &DataDir,
    name: &str,
    backend: &mut Option<Backend>,
) -> Result<Result<Option<Image>, u8>> {
    let Some(name) = parse_name(name)? else { return Ok(Ok(None)) };
    Ok(stored(data, &name, backend)?.map(Some))
}

/// Asks in a process of its own, since that may take threads.
fn is_snapshot_on_server(name: &Reference) -> bool {
    if !super::remote::names_a_server() || name.written.contains('/') {
        return false;
    }
    let mut list = std::process::Command::new("/proc/self/exe");
    let Ok(listed) = list.args(["snapshot", "ls", "--quiet"]).output() else { return false };
    String::from_utf8_lossy(&listed.stdout).lines().any(|snapshot| snapshot == name.snapshot_name())
}

/// The back end decides whether Arenite or Docker pulls an image.
fn first_backend_that_works(data: &DataDir) -> Result<Backend> {
    let spec = SandboxSpec::new(None, Limits::by_default(64 << 20, None, 16));
    let trial = OneShot::launch(Job::program(["true"], spec), data)?;
    if let Some(why) = trial.passed_over.first() {
        streams::warn(why);
    }
    Ok(trial.instance.facts().backend)
}

fn stored(data: &DataDir, name: &Reference, backend: &mut Option<Backend>) -> Result<Result<Image, u8>> {
    let images = Images::new(data, Catalog::for_command(data), Reserve::Modest.bytes(data.path())?);
    // This runtime starts no thread, and a process that has had any can no longer launch a sandbox.
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    if backend.and_then(Backend::own_images).is_none()
        && let Some(image) = runtime.block_on(images.find_stored(name))?
    {
        return Ok(Ok(image));
    }
    if is_snapshot_on_server(name) {
        bail!(
            "{0:?} is a snapshot on the server that ARENITE_URL names; use `arenite create --from {0}`",
            name.written
        );
    }
    let chosen = match *backend {
        Some(chosen) => chosen,
        None => *backend.insert(first_backend_that_works(data)?),
    };
    chosen.require(Ability::Images)?;
    let written = name.written.clone();
    let announce = move || streams::say(format_args!("pulling {written}"));
    if let Some(own_images) = chosen.own_images() {
        return Ok(Ok(runtime.block_on(images.ensure_in_backend(own_images, name, announce))?));
    }
    announce();
    // A pull takes threads.
    let mut pull = std::process::Command::new("/proc/self/exe");
    pull.args(["image", "pull", &name.written])
        .env_remove("ARENITE_URL")
        .env("ARENITE_DATA_DIR", data.path());
    let status = pull
        .stdin(std::process::Stdio::null())
        .stdout(std::process::Stdio::null())
        .status()
        .context("cannot start the pull")?;
    if !status.success() {
        return Ok(Err(status.code().map_or(crate::exit_code::FAILED, |code| code as u8)));
    }
    runtime.block_on(images.find(name))?.map(Ok).context("the image was removed as soon as it was pulled")
}
