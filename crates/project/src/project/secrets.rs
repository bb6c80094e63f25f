//! Finds the files of a project that look like secrets.
//!
//! A folder's entries change only with its change time. So what each folder holds is kept, and a later
//! search costs one `stat` a folder, however many files there are.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use arenite_protocol::frame;
use serde::{Deserialize, Serialize};

/// Part of a kept search's name. Raise it with any change to the rules.
const RULES: u32 = 2;

#[rustfmt::skip]
const NAMES: &[&str] = &[
    ".env", ".envrc", ".netrc", "_netrc", ".pypirc", ".pgpass", ".htpasswd", ".git-credentials", ".databrickscfg",
    ".dockercfg", ".s3cfg", ".vault-token", "credentials", "credentials.json", "credentials.toml", "secrets.json",
    "secrets.toml", "secrets.yaml", "secrets.yml", "service-account.json", "service_account.json", "kubeconfig",
    "terraform.tfvars",
];
const ENDINGS: &[&str] = &[
    ".env",
    ".key",
    ".p12",
    ".pfx",
    ".jks",
    ".keystore",
    ".ppk",
    ".kdbx",
    ".tfstate",
    ".tfstate.backup",
    ".auto.tfvars",
];
const SSH_KEYS: &[&str] = &["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"];
const HARMLESS_ENDINGS: &[&str] =
    &[".example", ".sample", ".template", ".dist", ".pub", "example.env", "sample.env"];
/// All that is below these counts.
const VAULTS: &[&str] = &[".ssh", ".aws", ".gnupg", ".kube", ".azure"];
/// Installed packages bring certificates and test keys, and would break without them.
const PACKAGES: &[&str] = &["node_modules", "site-packages", "__pycache__"];

/// A change within the same tick of the clock leaves the change time as it was.
const SETTLING_SECONDS: i64 = 2;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Folder {
    /// Its inode and change time, unless that was too recent to rely on.
    stamp: Option<(u64, i64, i64)>,
    folders: Vec<OsString>,
    suspects: Vec<OsString>,
}

/// `cache` is a folder to keep the search in.
pub fn find(project: &Path, cache: &Path) -> Vec<PathBuf> {
    let kept = cache
        .join(format!("project-{RULES}-{:.32}", arenite_image::digest::of(project.as_os_str().as_bytes())));
    let known = fs::read(&kept).and_then(|bytes| frame::receive(bytes.as_slice(), bytes.len()));
    let mut known: HashMap<OsString, Folder> = known.unwrap_or_default();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
    let (mut waiting, mut seen, mut secrets, mut has_news) =
        (vec![(project.to_owned(), false)], Vec::new(), Vec::new(), false);
    while let Some((path, in_vault)) = waiting.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        let stamp = Some((found.ino(), found.ctime(), found.ctime_nsec()));
        let folder =
            known.remove(path.as_os_str()).filter(|folder| folder.stamp == stamp).unwrap_or_else(|| {
                let stamp = stamp.filter(|_| found.ctime() + SETTLING_SECONDS < now);
                has_news |= stamp.is_some();
                Folder { stamp, ..read(&path, in_vault) }
            });
        for name in &folder.folders {
            match name.to_str() {
                Some(".git") => secrets.extend(in_repository(&path.join(name))),
                text => waiting
                    .push((path.join(name), in_vault || text.is_some_and(|name| VAULTS.contains(&name)))),
            }
        }
        secrets.extend(
            folder.suspects.iter().map(|name| path.join(name)).filter(|path| in_vault || is_secret(path)),
        );
        seen.push((path.into_os_string(), folder));
    }
    if has_news {
        let mut bytes = Vec::new();
        frame::encode(&seen.into_iter().collect::<HashMap<_, _>>(), &mut bytes);
        let _ = fs::create_dir_all(cache).and_then(|()| arenite_common::write_private(&kept, &bytes));
    }
    secrets
}

fn read(path: &Path, in_vault: bool) -> Folder {
    let mut folder = Folder::default();
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            folder.suspects.extend((in_vault || is_suspect(&name)).then_some(name));
        } else if !PACKAGES.iter().any(|packages| name == *packages) {
            folder.folders.push(name);
        }
    }
    folder
}

fn is_suspect(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_lowercase();
    let ends = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    let is_key = SSH_KEYS.iter().any(|key| name.starts_with(key));
    (NAMES.contains(&name.as_str())
        || name.starts_with(".env.")
        || is_key
        || ends(ENDINGS)
        || ends(&[".pem", ".npmrc"]))
        && !ends(HARMLESS_ENDINGS)
}

/// Two kinds of suspect are often harmless, and needed.
fn is_secret(suspect: &Path) -> bool {
    let name = suspect.to_string_lossy().to_ascii_lowercase();
    if name.ends_with(".pem") {
        let text = beginning(suspect);
        text.contains("private key") || !(text.contains("certificate") || text.contains("public key"))
    } else if name.ends_with(".npmrc") {
        let text = beginning(suspect);
        text.contains("_auth") || text.contains("_password")
    } else {
        true
    }
}

/// The settings of a repository and its submodules that hold a login, as a checkout in CI leaves them.
pub fn in_repository(folder: &Path) -> Vec<PathBuf> {
    let has_login = |line: &str| {
        let host = line.split_once("http").and_then(|(_, rest)| rest.split_once("://")?.1.split('/').next());
        line.contains("extraheader") || host.is_some_and(|host| host.contains('@'))
    };
    let (mut waiting, mut found) = (vec![folder.to_owned()], Vec::new());
    while let Some(folder) = waiting.pop() {
        // A submodule's name may have several parts.
        let is_repository = folder.join("HEAD").exists();
        let below = fs::read_dir(if is_repository { folder.join("modules") } else { folder.clone() })
            .into_iter()
            .flatten()
            .flatten();
        waiting.extend(
            below.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
        );
        let settings = ["config", "config.worktree"].map(|name| folder.join(name));
        found.extend(settings.into_iter().filter(|file| beginning(file).lines().any(has_login)));
    }
    found
}

/// In lower case. Empty for all but a regular file.
pub fn beginning(path: &Path) -> String {
    let mut bytes = Vec::new();
    if path.symlink_metadata().is_ok_and(|found| found.is_file()) {
        let _ = File::open(path).and_then(|file| file.take(1 << 20).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).to_ascii_lowercase()
}
