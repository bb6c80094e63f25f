//! Builds the layers that turn the host's `/usr` into a whole root file system.

use std::fs::{self};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::files::{make_folder, write};
use crate::{accounts, allow_list, apt};

pub const HOSTNAME: &str = "arenite";
/// Stored images hold it, so it never changes.
pub const RESOLVER: std::net::Ipv4Addr = std::net::Ipv4Addr::new(192, 0, 0, 1);
pub const RUN_WORKDIR: &str = "/workspace";
/// For a program's own text, which does not belong in its working folder.
pub const SCRIPTS: &str = "/run/scripts";

/// On most systems these are links into `/usr`.
pub(crate) const SYSTEM_FOLDERS: [&str; 6] = ["bin", "sbin", "lib", "lib32", "lib64", "libx32"];

/// Programs that the image adds. They lie outside `/usr`, which cannot be overlaid on every host.
const ADDED_PROGRAMS: &str = "/opt/arenite/bin";

#[rustfmt::skip]
const FOLDERS: &[&str] = &[
    "etc/profile.d", "etc/skel", "home", "media", "mnt", "srv", "usr", "var/cache", "var/lib", "var/log", "var/mail",
    "var/spool",
];

/// A launch mounts on these.
#[rustfmt::skip]
pub(crate) const KERNEL_FOLDERS: &[&str] = &[
    "dev", "proc", "sys/devices/system/cpu", "sys/fs/cgroup/cpu", "sys/fs/cgroup/cpuacct", "sys/fs/cgroup/cpuset",
    "sys/fs/cgroup/memory", "sys/fs/cgroup/pids",
];

pub const DEFAULT_PATH: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// Without root the host's folders belong to nobody. A folder of ours in a higher layer makes the
/// merged one writable.
#[rustfmt::skip]
const INSTALL_FOLDERS: &[&str] = &[
    "bin", "lib/node_modules", "lib*/python3*/site-packages", "local/bin", "local/sbin", "local/etc", "local/include",
    "local/src", "local/share/man/man*", "local/share/doc", "local/share", "local/lib*", "local/lib/node_modules",
    "local/lib*/python3*/dist-packages", "local/lib*/python3*/site-packages",
];

/// The folders to look for programs in.
pub fn search_path() -> Vec<PathBuf> {
    // Go's own installer leaves it to the user to put this on PATH.
    const GO: &str = "/usr/local/go/bin";
    let mut folders = Vec::from(DEFAULT_PATH.map(PathBuf::from));
    if Path::new(GO).is_dir() {
        folders.push(GO.into());
    }
    folders.push(ADDED_PROGRAMS.into());
    folders
}

pub fn shell() -> PathBuf {
    if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" }.into()
}

fn program(name: &str) -> Option<PathBuf> {
    search_path().into_iter().map(|folder| folder.join(name)).find(|path| path.is_file())
}

pub(crate) fn build_root(root: &Path) -> io::Result<()> {
    let inside = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    let homes = accounts::ALL.iter().map(|account| account.home);
    for folder in FOLDERS.iter().chain(KERNEL_FOLDERS).copied().chain(homes).chain([
        RUN_WORKDIR,
        SCRIPTS,
        ADDED_PROGRAMS,
    ]) {
        make_folder(&inside(folder.as_ref()), 0o755)?;
    }
    for folder in ["tmp", "var/tmp", "run/lock"] {
        make_folder(&root.join(folder), 0o1777)?;
    }
    write(&root.join("sys/fs/cgroup/cpuset/cpuset.cpus"), b"", 0o644)?;
    for name in SYSTEM_FOLDERS {
        if let Ok(target) = fs::read_link(Path::new("/").join(name)) {
            symlink(target, root.join(name))?;
        }
    }
    for setting in allow_list::shared_settings() {
        let copy = inside(&setting);
        if let Some(parent) = copy.parent() {
            make_folder(parent, 0o755)?;
        }
        allow_list::copy_public(&setting, &copy)?;
    }
    let links = [
        ("../run", "var/run"),
        ("../run/lock", "var/lock"),
        ("../proc/self/mounts", "etc/mtab"),
        ("/usr/share/zoneinfo/UTC", "etc/localtime"),
    ];
    for (target, link) in links {
        symlink(target, root.join(link))?;
    }
    if program("python").is_none()
        && let Some(python3) = program("python3")
    {
        symlink(python3, inside(ADDED_PROGRAMS.as_ref()).join("python"))?;
    }
    apt::build(root, &inside(ADDED_PROGRAMS.as_ref()))?;
    write_settings(&root.join("etc"))
}

/// Files of `/etc`.
pub(crate) fn network_settings() -> [(&'static str, String); 3] {
    [
        ("hostname", format!("{HOSTNAME}\n")),
        ("hosts", format!("127.0.0.1 localhost\n::1 localhost ip6-localhost\n127.0.1.1 {HOSTNAME}\n")),
        ("resolv.conf", format!("nameserver {RESOLVER}\n")),
    ]
}

fn write_settings(etc: &Path) -> io::Result<()> {
    let [passwd, shadow, group] = accounts::tables(&shell().to_string_lossy());
    write(&etc.join("shadow"), shadow.as_bytes(), 0o600)?;
    for (name, text) in network_settings() {
        write(&etc.join(name), text.as_bytes(), 0o644)?;
    }
    let files = [
        ("passwd", passwd.as_str()),
        ("group", &group),
        ("host.conf", "multi on\n"),
        ("nsswitch.conf", "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n"),
        ("environment", ""),
        (
            "pip.conf",
            "[global]\nbreak-system-packages = true\nroot-user-action = ignore\ndisable-pip-version-check = true\n",
        ),
        // Unlike a distribution's, this leaves PATH alone.
        (
            "profile",
            "for part in /etc/profile.d/*.sh; do [ -r \"$part\" ] && . \"$part\"; done\nunset part\n[ \"$BASH\" ] && . /etc/bash.bashrc\ntrue\n",
        ),
        ("bash.bashrc", "[ \"$PS1\" ] && PS1='\\u@\\h:\\w\\$ '\ntrue\n"),
    ];
    for (name, text) in files {
        write(&etc.join(name), text.as_bytes(), 0o644)?;
    }
    Ok(())
}

pub(crate) fn build_usr(usr: &Path) -> io::Result<()> {
    let host = Path::new("/usr");
    make_folder(usr, 0o755)?;
    for folder in INSTALL_FOLDERS.iter().flat_map(|pattern| allow_list::expand(host, pattern)) {
        // A folder of ours must not cover a link, or open up what the host keeps closed.
        let public = |path: &Path| {
            path.symlink_metadata()
                .is_ok_and(|found| found.is_dir() && found.permissions().mode() & 0o005 == 0o005)
        };
        if folder.ancestors().all(public)
            && let Ok(relative) = folder.strip_prefix(host)
        {
            make_folder(&usr.join(relative), 0o755)?;
        }
    }
    if usr.join("bin").is_dir() && host.join("bin/kill").symlink_metadata().is_err() {
        write(&usr.join("bin/kill"), b"#!/bin/sh\nkill \"$@\"\n", 0o755)?;
    }
    Ok(())
}
