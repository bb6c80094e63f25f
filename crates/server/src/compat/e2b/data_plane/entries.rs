//! Paths as the SDKs write them, and files as the SDKs are shown them.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use arenite_common::Result;
use arenite_sandbox::{Account, FileInfo, FileKind, Files, Instance, paths};
use serde_json::{Value, json};

use crate::request::invalid;

/// A file's metadata is in the extended attributes that start so.
const METADATA: &str = "user.e2b.";

pub async fn open(instance: &Instance, user: &Account) -> Result<Files> {
    let mut files = instance.files_for(user).await?;
    files.elaborate(METADATA).await?;
    Ok(files)
}

/// An empty path is the image's working folder. Any other relative path starts from the user's home.
pub fn resolve(instance: &Instance, user: &Account, path: &str) -> Result<PathBuf> {
    if path.is_empty()
        && let Some(workdir) = &instance.facts().layout.workdir
    {
        return Ok(workdir.clone());
    }
    let home = Path::new(&user.home);
    let whole = paths::resolve(path, home, home).map_err(|error| invalid("path", error))?;
    let mut resolved = PathBuf::new();
    for part in whole.components() {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
        }
    }
    Ok(resolved)
}

/// For a path that is to be changed, where a missing one must not mean the home.
pub fn resolve_named(instance: &Instance, user: &Account, path: &str) -> Result<PathBuf> {
    if path.is_empty() { Err(invalid("path", "it is missing")) } else { resolve(instance, user, path) }
}

/// What the entry is, or leads to.
pub fn kind(info: &FileInfo) -> FileKind {
    FileKind::of(info.leads_to.as_ref().map_or(info.mode, |(_, mode)| *mode))
}

pub fn name(path: &Path) -> String {
    path.file_name().map_or("/".into(), |name| name.to_string_lossy().into())
}

/// A JSON array that is written out as it grows. As `Value`s, its items would take six times the memory, in
/// pieces too small for the allocator to give back.
pub struct JsonArray {
    text: Vec<u8>,
    is_empty: bool,
    closing: &'static str,
}

impl JsonArray {
    pub fn bare() -> Self {
        Self { text: "[".into(), is_empty: true, closing: "]" }
    }

    /// As the only field of an object.
    pub fn in_field(name: &str) -> Self {
        Self { text: format!("{{\"{name}\":[").into(), is_empty: true, closing: "]}" }
    }

    pub fn push(&mut self, item: &Value) {
        if !self.is_empty {
            self.text.push(b',');
        }
        self.is_empty = false;
        self.text.extend_from_slice(item.to_string().as_bytes());
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.text.extend_from_slice(self.closing.as_bytes());
        self.text
    }
}

pub fn view(path: &Path, info: &FileInfo) -> Value {
    let modified = jiff::Timestamp::new(info.modified.seconds, info.modified.nanos as i32).ok();
    let target = info.leads_to.as_ref().map(|(target, _)| target).or(info.link_target.as_ref());
    let mut view = json!({
        "name": name(path),
        "path": path.to_string_lossy(),
        // An entry of no type would be dropped from a listing.
        "type": if kind(info) == FileKind::Folder { "FILE_TYPE_DIRECTORY" } else { "FILE_TYPE_FILE" },
        "size": info.size.min(i64::MAX as u64).to_string(),
        "mode": info.leads_to.as_ref().map_or(info.mode, |(_, mode)| *mode) & 0o777,
        "permissions": info.permissions(),
        "owner": info.owner,
        "group": info.group,
        "modifiedTime": modified.filter(|time| time.as_second() >= -62_135_596_800).unwrap_or_default().to_string(),
    });
    if let Some(target) = target {
        view["symlinkTarget"] = String::from_utf8_lossy(target).into();
        view["isSymlink"] = true.into();
    }
    if !info.labels.is_empty() {
        view["metadata"] = json!(info.labels.iter().cloned().collect::<BTreeMap<_, _>>());
    }
    view
}
