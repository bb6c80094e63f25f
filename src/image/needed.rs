//! Finds the image that a launch needs, where its back end keeps them.

use anyhow::{Context, Result, bail};
use arenite_engine::images::{Images, Reference, Stored, parse_name};
use arenite_engine::oneshot::backend_for_images;
use arenite_engine::{Ability, Backend, DataDir, Reserve};

use crate::streams;

/// The image is pulled first if there is none, which settles `backend`. The inner error is the exit code
/// of a pull that failed, and has said why.
pub fn find_or_pull(
    data: &DataDir,
    name: &str,
    backend: &mut Option<Backend>,
) -> Result<Result<Option<Stored>, u8>> {
    Ok(parse_name(name)?.map(|name| stored(data, &name, backend)).transpose()?.transpose())
}

/// Asks in a process of its own, since that may take threads.
fn is_snapshot_on_server(name: &Reference) -> bool {
    if !super::names_a_server() || name.written.contains('/') {
        return false;
    }
    let mut list = std::process::Command::new("/proc/self/exe");
    let Ok(listed) = list.args(["snapshot", "ls", "--quiet"]).output() else { return false };
    String::from_utf8_lossy(&listed.stdout).lines().any(|snapshot| snapshot == name.snapshot_name())
}

fn stored(data: &DataDir, name: &Reference, backend: &mut Option<Backend>) -> Result<Result<Stored, u8>> {
    let images = Images::new(data, Reserve::Modest.bytes(data.path())?);
    if let Some(stored) = images.find_stored(name)?.filter(|_| *backend != Some(Backend::Docker)) {
        return Ok(Ok(stored));
    }
    if is_snapshot_on_server(name) {
        bail!(
            "{0:?} is a snapshot on the server that ARENITE_URL names; use `arenite create --from {0}`",
            name.written
        );
    }
    let (chosen, why) = backend.map_or_else(|| backend_for_images(data), |chosen| Ok((chosen, None)))?;
    why.inspect(|why| streams::say(format_args!("warning: {why}")));
    backend.insert(chosen).require(Ability::Images)?;
    let announce = || streams::say(format_args!("pulling {}", name.written));
    if chosen == Backend::Docker {
        return Ok(Ok(images.ensure_in_docker(name, announce)?));
    }
    announce();
    // A pull takes threads, and a process that has had any can no longer launch a sandbox.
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
        return Ok(Err(status.code().map_or(crate::FAILED, |code| code as u8)));
    }
    images.find(name)?.map(Ok).context("the image was removed as soon as it was pulled")
}
