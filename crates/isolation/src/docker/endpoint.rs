//! Decides where to look for the Docker engine, in the order that the `docker` command uses.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

const SYSTEM_SOCKET: &str = "/var/run/docker.sock";

/// The sockets to try, first to last. The error says what to change.
pub fn sockets(variable: impl Fn(&str) -> Option<OsString>, uid: u32) -> Result<Vec<PathBuf>, String> {
    let variable = |name| variable(name).filter(|value| !value.is_empty());
    if let Some(host) = variable("DOCKER_HOST") {
        return match local_socket(&host) {
            Some(socket) => Ok(vec![socket]),
            None => Err(format!("DOCKER_HOST is {host:?}, but {ONLY_LOCAL}; set it to unix://PATH")),
        };
    }
    let settings = match variable("DOCKER_CONFIG") {
        Some(folder) => PathBuf::from(folder),
        None => Path::new(&variable("HOME").unwrap_or("/".into())).join(".docker"),
    };
    let context = match variable("DOCKER_CONTEXT") {
        Some(name) => name.to_string_lossy().into_owned(),
        None => read_text(&settings.join("config.json"), "/currentContext").unwrap_or_default(),
    };
    if !context.is_empty() && context != "default" {
        return Ok(vec![socket_of_context(&settings, &context)?]);
    }
    // A rootless engine listens in the user's runtime folder.
    let runtime = variable("XDG_RUNTIME_DIR").unwrap_or(format!("/run/user/{uid}").into());
    Ok(vec![SYSTEM_SOCKET.into(), Path::new(&runtime).join("docker.sock")])
}

const ONLY_LOCAL: &str = "a sandbox shares folders with Arenite, so it takes an engine on this machine";

fn socket_of_context(settings: &Path, name: &str) -> Result<PathBuf, String> {
    const FIX: &str = "choose another with `docker context use`, or set DOCKER_CONTEXT";
    let folder = settings.join("contexts/meta").join(arenite_image::digest::of(name.as_bytes()));
    let Some(host) = read_text(&folder.join("meta.json"), "/Endpoints/docker/Host") else {
        return Err(format!("there is no Docker context {name:?} in {settings:?}; {FIX}"));
    };
    local_socket(host.as_ref())
        .ok_or_else(|| format!("the Docker context {name:?} is {host:?}, but {ONLY_LOCAL}; {FIX}"))
}

fn local_socket(host: &OsStr) -> Option<PathBuf> {
    let path = host.as_bytes().trim_ascii().strip_prefix(b"unix://")?;
    std::path::absolute(OsStr::from_bytes(path)).ok()
}

/// The string at `pointer` in a JSON file.
fn read_text(file: &Path, pointer: &str) -> Option<String> {
    let document: Value = serde_json::from_slice(&fs::read(file).ok()?).ok()?;
    Some(document.pointer(pointer)?.as_str()?.to_owned())
}
