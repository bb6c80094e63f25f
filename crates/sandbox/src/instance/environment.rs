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

/// Lays a caller's variables over a sandbox's. Its packages stay within reach.
pub(super) fn overlay(env: &mut Environment, own: Environment) {
    let has_packages = |path: &OsString| std::env::split_paths(path).any(|it| it == Path::new(PACKAGES));
    for (name, mut value) in own {
        if name == "PYTHONPATH" && env.get(&name).is_some_and(has_packages) {
            value.push(format!(":{PACKAGES}"));
        }
        env.insert(name, value);
    }
}

pub(super) fn defaults(facts: &Facts) -> Environment {
    let layout = &facts.layout;
    let mut path = OsString::new();
    // Or the host's own `sudo` would come first.
    if facts.sudo && !facts.backend.can(Ability::InstallingInUsr) {
        path.push(arenite_protocol::SUDO_FOLDERS[1]);
        path.push(":");
    }
    path.push(default_path(layout));
    let variables: [(&str, OsString); 6] = [
        ("PATH", path),
        ("HOME", layout.home.clone().into()),
        ("USER", layout.user_name.clone().into()),
        ("LOGNAME", layout.user_name.clone().into()),
        ("LANG", "C.UTF-8".into()),
        // What a program printed before a timeout must not die with it in a buffer.
        ("PYTHONUNBUFFERED", "1".into()),
    ];
    let temporary = layout.temporary.clone().map(|folder| ("TMPDIR", folder.into()));
    let images = layout
        .env
        .iter()
        .filter(|(name, _)| *name != "PATH")
        .map(|(name, value)| (name.as_str(), value.into()));
    variables.into_iter().chain(temporary).chain(images).map(|(name, value)| (name.into(), value)).collect()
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
