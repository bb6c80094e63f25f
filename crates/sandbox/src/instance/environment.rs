//! The variables that every command of a sandbox starts with. None comes from the host.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use arenite_common::{Error, Result};
use arenite_isolation::Layout;

pub type Environment = BTreeMap<OsString, OsString>;

/// `first_on_path` goes before the image's own folders.
pub(crate) fn defaults(layout: &Layout, first_on_path: Option<PathBuf>) -> Environment {
    // `pip install --user` puts programs in the home.
    let usual = [layout.home.join(".local/bin")].into_iter().chain(layout.search_path.iter().cloned());
    let folders = first_on_path
        .into_iter()
        .chain(layout.env.get("PATH").map_or(usual.collect(), |own| vec![own.into()]));
    let path = folders.map(PathBuf::into_os_string).collect::<Vec<_>>().join(OsStr::new(":"));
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
