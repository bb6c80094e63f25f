//! Finds the files of a project that look like secrets.
//!
//! A folder's entries change only with its change time. So what each folder holds is cached, and a later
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

/// Part of the cache file's name. Raise it with any change to the rules.
const RULES_VERSION: u32 = 2;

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
/// Every file below these is a secret.
const SECRET_FOLDERS: &[&str] = &[".ssh", ".aws", ".gnupg", ".kube", ".azure"];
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

#[derive(Default)]
pub struct Found {
    pub files: Vec<PathBuf>,
    /// The `.git` folders, which are not searched.
    pub repositories: Vec<PathBuf>,
}

/// `cache` is the folder for the cache file.
pub fn find(project: &Path, cache: &Path) -> Found {
    let digest = arenite_image::digest::of(project.as_os_str().as_bytes());
    let cache_file = cache.join(format!("project-{RULES_VERSION}-{digest:.32}"));
    let cached = fs::read(&cache_file).and_then(|bytes| frame::receive(bytes.as_slice(), bytes.len()));
    let mut cached: HashMap<OsString, Folder> = cached.unwrap_or_default();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;

    let mut waiting = vec![(project.to_owned(), false)];
    let mut seen = HashMap::new();
    let mut secrets = Found::default();
    let mut cache_is_stale = false;
    while let Some((path, in_secret_folder)) = waiting.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        let stamp = Some((found.ino(), found.ctime(), found.ctime_nsec()));
        let folder = match cached.remove(path.as_os_str()) {
            Some(folder) if folder.stamp == stamp => folder,
            _ if found.ctime() + SETTLING_SECONDS < now => {
                cache_is_stale = true;
                Folder { stamp, ..read(&path, in_secret_folder) }
            }
            _ => read(&path, in_secret_folder),
        };
        for name in &folder.folders {
            if name == ".git" {
                secrets.repositories.push(path.join(name));
            } else {
                let is_secret_folder = SECRET_FOLDERS.iter().any(|secret| name == *secret);
                waiting.push((path.join(name), in_secret_folder || is_secret_folder));
            }
        }
        for name in &folder.suspects {
            let file = path.join(name);
            if in_secret_folder || is_secret(&file) {
                secrets.files.push(file);
            }
        }
        seen.insert(path.into_os_string(), folder);
    }
    if cache_is_stale && fs::create_dir_all(cache).is_ok() {
        let mut bytes = Vec::new();
        frame::encode(&seen, &mut bytes);
        let _ = arenite_common::write_private(&cache_file, &bytes);
    }
    secrets
}

fn read(path: &Path, in_secret_folder: bool) -> Folder {
    let mut folder = Folder::default();
    let Ok(entries) = fs::read_dir(path) else { return folder };
    for entry in entries.flatten() {
        let name = entry.file_name();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            if !PACKAGES.iter().any(|packages| name == *packages) {
                folder.folders.push(name);
            }
        } else if in_secret_folder || is_suspect(&name) {
            folder.suspects.push(name);
        }
    }
    folder
}

fn is_suspect(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_lowercase();
    let ends_with_any = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    if ends_with_any(HARMLESS_ENDINGS) {
        return false;
    }
    NAMES.contains(&name.as_str())
        || name.starts_with(".env.")
        || SSH_KEYS.iter().any(|key| name.starts_with(key))
        || ends_with_any(ENDINGS)
        || ends_with_any(&[".pem", ".npmrc"])
}

/// `.pem` and `.npmrc` files are often harmless, and needed, so their content decides.
fn is_secret(suspect: &Path) -> bool {
    let name = suspect.to_string_lossy().to_ascii_lowercase();
    if name.ends_with(".pem") {
        let text = lower_case_head(suspect);
        text.contains("private key") || !(text.contains("certificate") || text.contains("public key"))
    } else if name.ends_with(".npmrc") {
        let text = lower_case_head(suspect);
        text.contains("_auth") || text.contains("_password")
    } else {
        true
    }
}

/// A file's first MiB. Empty for all but a regular file.
fn lower_case_head(path: &Path) -> String {
    let mut bytes = Vec::new();
    if path.symlink_metadata().is_ok_and(|found| found.is_file()) {
        let _ = File::open(path).and_then(|file| file.take(1 << 20).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).to_ascii_lowercase()
}
