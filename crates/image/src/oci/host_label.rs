//! An image that lies on `host` has a label while it travels, which names the system that it needs.

use std::io;

use crate::Config;
use crate::error::refused;

const LABEL: &str = "arenite.host";

/// Such as `debian 12`.
pub fn this_system() -> String {
    let release = ["/etc/os-release", "/usr/lib/os-release"].iter().find_map(|file| std::fs::read(file).ok());
    let release = String::from_utf8_lossy(&release.unwrap_or_default()).into_owned();
    let field = |name| {
        let value = release.lines().find_map(|line| line.strip_prefix(name))?;
        Some(value.trim().trim_matches(['"', '\'']))
    };
    let id = field("ID=").unwrap_or("linux");
    match field("VERSION_ID=") {
        Some(version) => format!("{id} {version}"),
        None => id.into(),
    }
}

pub(super) fn set(config: &mut Config, on_host: bool) {
    config.labels.remove(LABEL);
    if on_host {
        config.labels.insert(LABEL.into(), this_system());
    }
}

/// Removes the label, and returns whether there was one. It is an error if this machine does not suit it.
pub(super) fn take(config: &mut Config) -> io::Result<bool> {
    let Some(needed) = config.labels.remove(LABEL) else { return Ok(false) };
    let here = this_system();
    if needed != here {
        return Err(refused(format!(
            "it lies on the host image of a machine with {:.100}, and this one has {here:?}; to move between \
             systems, start from an image and not from `host`",
            format!("{needed:?}")
        )));
    }
    Ok(true)
}
