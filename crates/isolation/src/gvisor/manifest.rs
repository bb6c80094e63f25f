//! What saved processes depend on. It is written beside them, and checked before a restore.
//!
//! Both happen in the jail, so the host reads nothing of what a sandbox has saved.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::Path;

use arenite_common::units::show_size;
use arenite_protocol::frame;

use super::bundle::{self, SAVED};
use super::open_files::OpenFile;
use super::runsc::Checkpoints;
use crate::container::Child;
use crate::cores;
use crate::executable::AGENT_DIGEST;

/// Two frames: the settings, then the open files.
pub const NAME: &str = "manifest";
const MOST_BYTES: usize = 64 << 20;

pub const RESTORE_STEP: &str = "restore the processes";

/// What gVisor or the agent has taken on for good, each by a name that can stand before "has changed".
fn settings(child: &Child<'_>, checkpoints: &Checkpoints) -> BTreeMap<String, String> {
    let (spec, user) = (child.inputs.spec, child.inputs.user);
    let mut mounts = Vec::new();
    for (number, source) in child.inputs.sources.iter().enumerate() {
        if bundle::separate_mount(number, source.mount).is_some() {
            mounts.push((&source.mount.destination, !source.mount.access.is_writable()));
        }
    }
    let mut filter = DefaultHasher::new();
    child.filter.for_agent().hash(&mut filter);
    let settings = [
        ("Arenite's version", AGENT_DIGEST.to_owned()),
        ("runsc", checkpoints.version.clone()),
        ("the list of mounts", format!("{mounts:?}")),
        ("the number of cores", cores::count(&spec.limits).to_string()),
        ("the process limit", spec.limits.tasks.value().to_string()),
        ("the sudo setting", spec.sudo.to_string()),
        ("the user", format!("{}:{}", user.uid, user.gid)),
        ("the way the disk limit is enforced", filter.finish().to_string()),
    ];
    settings.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

pub fn write(
    file: &File,
    child: &Child<'_>,
    checkpoints: &Checkpoints,
    open_files: &BTreeSet<OpenFile>,
) -> io::Result<()> {
    frame::send(file, &settings(child, checkpoints))?;
    frame::send(file, open_files)
}

/// The error says why the saved processes cannot go on in this sandbox.
pub fn check(child: &Child<'_>, checkpoints: &Checkpoints) -> Result<(), String> {
    let folder = Path::new("/").join(SAVED);
    let unreadable = |cause| format!("their manifest cannot be read: {cause}");
    let file = File::open(folder.join(NAME)).map_err(unreadable)?;
    let saved: BTreeMap<String, String> = frame::receive(&file, MOST_BYTES).map_err(unreadable)?;
    for (name, value) in settings(child, checkpoints) {
        if saved.get(&name) != Some(&value) {
            return Err(format!("{name} has changed since they were saved"));
        }
    }
    let open_files: Vec<OpenFile> = frame::receive(&file, MOST_BYTES).map_err(unreadable)?;
    if let Some(changed) = open_files.iter().find(|file| !file.is_unchanged(child.inputs)) {
        return Err(format!("{:?}, which they had open, has changed or gone", changed.path()));
    }
    let files = fs::read_dir(&folder).map_err(unreadable)?.flatten();
    let bytes: u64 = files.filter_map(|entry| Some(entry.metadata().ok()?.len())).sum();
    if bytes > child.inputs.spec.limits.memory_bytes.value() {
        return Err(format!("they need {}, which is over the memory limit", show_size(bytes)));
    }
    Ok(())
}
