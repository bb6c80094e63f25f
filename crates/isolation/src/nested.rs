//! What to advise when Arenite itself runs in a container.

use std::path::Path;

pub fn in_container() -> bool {
    ["/.dockerenv", "/run/.containerenv", "/var/run/secrets/kubernetes.io"]
        .iter()
        .any(|mark| Path::new(mark).exists())
}

/// Root would need capabilities too, which give more away than an ordinary user does.
pub fn container_fix() -> String {
    let user = if rustix::process::geteuid().is_root() { "--user 1000 " } else { "" };
    let options =
        ["seccomp", "apparmor", "systempaths"].map(|name| format!("--security-opt {name}=unconfined"));
    format!("in a container, add `{user}{}`", options.join(" "))
}
