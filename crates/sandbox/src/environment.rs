//! The variables that every command of a sandbox starts with. None comes from the host.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use arenite_common::{Error, Result};
use arenite_isolation::{Ability, Facts, Layout};

pub type Environment = BTreeMap<OsString, OsString>;

/// Where installed Python packages show.
pub(crate) const PACKAGES: &str = "/opt/arenite/packages";

pub(crate) fn default_path(layout: &Layout) -> OsString {
    if let Some(own) = layout.env.get("PATH") {
        return own.into();
    }
    // `pip install --user` puts programs in the home.
    let mut folders = vec![layout.home.join(".local/bin").into_os_string()];
    folders.extend(layout.search_path.iter().map(OsString::from));
    folders.join(OsStr::new(":"))
}

/// Adds a caller's variables to a sandbox's. A new `PYTHONPATH` still includes the installed packages.
pub(crate) fn overlay(env: &mut Environment, own: Environment) {
    let has_packages = |path: &OsString| std::env::split_paths(path).any(|it| it == Path::new(PACKAGES));
    for (name, mut value) in own {
        if name == "PYTHONPATH" && env.get(&name).is_some_and(has_packages) {
            value.push(format!(":{PACKAGES}"));
        }
        env.insert(name, value);
    }
}

pub(crate) fn defaults(facts: &Facts) -> Environment {
    let layout = &facts.layout;
    let mut path = OsString::new();
    // Or the host's own `sudo` would come first.
    if facts.sudo && !facts.backend.can(Ability::InstallingInUsr) {
        path.push(arenite_protocol::SUDO_FOLDERS[1]);
        path.push(":");
    }
    path.push(default_path(layout));
    let mut env = Environment::from([
        ("PATH".into(), path),
        ("HOME".into(), layout.home.clone().into()),
        ("USER".into(), layout.user_name.clone().into()),
        ("LOGNAME".into(), layout.user_name.clone().into()),
        ("LANG".into(), "C.UTF-8".into()),
        // Or what a program printed before a timeout would be lost in its buffer.
        ("PYTHONUNBUFFERED".into(), "1".into()),
    ]);
    if let Some(folder) = &layout.temporary {
        env.insert("TMPDIR".into(), folder.into());
    }
    for (name, value) in &layout.env {
        if name != "PATH" {
            env.insert(name.into(), value.into());
        }
    }
    env
}

pub fn check_variable(name: &OsStr, value: &OsStr) -> Result<()> {
    let name_bytes = name.as_encoded_bytes();
    if name_bytes.is_empty() || name_bytes.contains(&b'=') || name_bytes.contains(&0) {
        return Err(Error::invalid(format!(
            "{name:?} is not a variable name: a name is not empty, and has no '=' or NUL"
        )));
    }
    if value.as_encoded_bytes().contains(&0) {
        return Err(Error::invalid(format!(
            "the value of {name:?} has a NUL byte, which no variable can hold"
        )));
    }
    Ok(())
}
