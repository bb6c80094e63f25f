//! The Landlock rules of the `process` back end: read the system's programs, write only its own folders.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use arenite_sys::filters::landlock_version;
use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};

use crate::{Layout, Spec};

#[rustfmt::skip]
const SYSTEM: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/proc", "/sys/devices/system/cpu",
    "/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/localtime", "/etc/hosts", "/etc/gitconfig",
];

const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// The newest version that these rules were tried on. An older kernel enforces what it knows.
const NEWEST: ABI = ABI::V6;

/// Returns `None` on a kernel without Landlock.
pub fn build(spec: &Spec, layout: &Layout) -> Result<Option<OwnedFd>, RulesetError> {
    let programs = spec.mounts.iter().map(|mount| mount.source.clone());
    let readable = SYSTEM.iter().map(PathBuf::from).chain(arenite_image::shared_settings()).chain(programs);
    let own = [&layout.run_workdir, &layout.home, &layout.scripts].into_iter().chain(&layout.temporary);
    let ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))?
        .create()?
        .add_rules(path_beneath_rules(readable, AccessFs::from_read(NEWEST)))?
        .add_rules(path_beneath_rules(DEVICES, AccessFs::from_file(NEWEST)))?
        .add_rules(path_beneath_rules(own, AccessFs::from_all(NEWEST)))?;
    Ok(ruleset.into())
}

/// Says what this kernel's Landlock does, and what it leaves open.
pub fn report(in_force: bool, protections: &mut Vec<(String, String)>, warnings: &mut Vec<String>) {
    let version = if in_force { landlock_version() } else { None };
    let Some(version) = version else {
        warnings.push("this kernel has no Landlock: the program can read and change your files; enable Landlock (Linux 5.13 or later)".into());
        return;
    };
    protections.push((
        "files".into(),
        format!("Landlock {version}: reads of the system's programs, writes to its own folders"),
    ));
    if version < 3 {
        warnings.push("before Linux 6.2, Landlock lets the program truncate your files".into());
    }
    if version < 6 {
        warnings.push("before Linux 6.12, Landlock lets the program signal your other processes".into());
    }
}
