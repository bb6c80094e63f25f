//! Lets apt install packages into the `host` image, where the host has apt and Arenite runs as root.
//!
//! The image has dpkg's list of what the host has installed, and the host's public sources. It has none of apt's
//! settings, which may hold logins. Each package's own records are thousands of files, so a launch mounts them.

mod sources;

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::allow_list;
use crate::files::{make_folder, write};

/// Where the host has the records of each package, and where a sandbox sees those.
pub const RECORDS_MOUNT: (&str, &str) = ("/var/lib/dpkg/info", "/var/lib/dpkg/host-info");

/// The image is made anew when one of these changes.
pub(crate) const WATCHED: [&str; 4] =
    ["var/lib/dpkg/status", "etc/apt/sources.list", "etc/apt/sources.list.d", "etc/apt/auth.conf.d"];

#[rustfmt::skip]
const COPIED: &[&str] = &[
    "var/lib/dpkg/status", "var/lib/dpkg/arch", "var/lib/dpkg/diversions", "var/lib/dpkg/alternatives",
    "var/lib/dpkg/triggers", "etc/dpkg/origins", "etc/apt/trusted.gpg", "etc/apt/trusted.gpg.d", "etc/apt/keyrings",
    "etc/apt/preferences", "etc/apt/preferences.d",
];

#[rustfmt::skip]
const FOLDERS: &[&str] = &[
    "etc/apt/apt.conf.d", "etc/apt/preferences.d", "etc/apt/sources.list.d", "etc/dpkg/dpkg.cfg.d", "var/cache/debconf",
    "var/cache/apt/archives/partial", "var/lib/apt/lists/partial", "var/lib/dpkg/updates", "var/log/apt",
];

const HOOK: &str = "opt/arenite/apt-hook";

pub(crate) fn can_install() -> bool {
    rustix::process::geteuid().is_root() && Path::new(RECORDS_MOUNT.0).is_dir()
}

/// `programs` is a folder of the image that is last on PATH.
pub(crate) fn build(root: &Path, programs: &Path) -> io::Result<()> {
    write(&root.join(HOOK), include_bytes!("hook.sh"), 0o755)?;
    if !Path::new("/usr/bin/apt-get").exists() {
        return symlink(Path::new("/").join(HOOK), programs.join("apt-get"));
    }
    for folder in FOLDERS {
        make_folder(&root.join(folder), 0o755)?;
    }
    let apt_settings = format!(
        "APT::Sandbox::User \"root\";\nAPT::Update::Pre-Invoke {{ \"/{HOOK}\"; }};\n\
         AptCli::Hooks::Install {{ \"/{HOOK}\"; }};\n"
    );
    write(&root.join("etc/apt/apt.conf.d/90arenite"), apt_settings.as_bytes(), 0o644)?;
    // A stop syncs what the sandbox keeps, so dpkg need not sync each file. The image lacks most of the settings
    // of the host's packages, which an upgrade would otherwise ask about.
    let dpkg_settings =
        format!("force-unsafe-io\nforce-confmiss\nforce-confold\npre-invoke=/{HOOK} prepare\n");
    write(&root.join("etc/dpkg/dpkg.cfg.d/arenite"), dpkg_settings.as_bytes(), 0o644)?;
    if !can_install() {
        return Ok(());
    }
    for path in COPIED {
        allow_list::copy_public(&Path::new("/").join(path), &root.join(path))?;
    }
    make_folder(&root.join("var/lib/dpkg/host-info"), 0o755)?;
    symlink("host-info", root.join("var/lib/dpkg/info"))?;
    let logins = read_all("/etc/apt/auth.conf", "/etc/apt/auth.conf.d", ".conf", read_text).join("\n");
    let filter = sources::Filter { logins: &logins, read_mirrors: &read_public };
    for text in read_all("/etc/apt/sources.list", "/etc/apt/sources.list.d", ".list", read_public) {
        append(&root.join("etc/apt/sources.list"), &filter.one_line_style(&text))?;
    }
    for text in read_all("", "/etc/apt/sources.list.d", ".sources", read_public) {
        append(&root.join("etc/apt/sources.list.d/host.sources"), &filter.deb822_style(&text))?;
    }
    Ok(())
}

fn append(path: &Path, text: &str) -> io::Result<()> {
    write(path, (read_text(path) + text).as_bytes(), 0o644)
}

fn read_text(path: &Path) -> String {
    arenite_common::text::decode(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Nothing, unless every user of the host may read it.
fn read_public(path: &Path) -> String {
    use std::os::unix::fs::MetadataExt;
    if path.metadata().is_ok_and(|file| file.mode() & 0o004 != 0) { read_text(path) } else { String::new() }
}

/// A file, and then those in `folder` whose names have this ending, in apt's order.
fn read_all(file: &str, folder: &str, ending: &str, read: fn(&Path) -> String) -> Vec<String> {
    let mut paths = allow_list::expand(folder.as_ref(), "*");
    paths.retain(|path| path.to_string_lossy().ends_with(ending));
    paths.sort();
    paths.insert(0, file.into());
    paths.iter().map(|path| read(path)).collect()
}
