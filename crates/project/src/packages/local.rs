//! Requirements that name a wheel, an archive or a project on this machine.

use std::path::Path;

use arenite_common::{DataDir, Error, Result};
use arenite_sandbox::copy::{self, Item};

use crate::project::Project;

/// In the installer's working folder: the packages that come from this machine.
const SOURCES: &str = ".sources";
const NOT_COPIED: [&str; 3] = [".venv", "__pycache__", "node_modules"];

pub struct LocalRequirement<'a> {
    pub path: &'a Path,
    /// Such as `[test]`, or empty.
    pub extras: &'a str,
}

impl<'a> LocalRequirement<'a> {
    /// `None` for a name or a URL.
    pub fn of(requirement: &'a str) -> Option<Self> {
        let requirement = requirement.trim();
        let (path, extras) = match requirement.rfind('[') {
            Some(bracket) if requirement.ends_with(']') => requirement.split_at(bracket),
            _ => (requirement, ""),
        };
        if path.contains("://") {
            return None;
        }
        let is_archive = [".whl", ".tar.gz", ".zip"].iter().any(|ending| path.ends_with(ending));
        let is_path = path.starts_with(['.', '/']) || (path.contains('/') && Path::new(path).exists());
        if is_archive || is_path { Some(Self { path: path.as_ref(), extras }) } else { None }
    }

    /// The same requirement with another path.
    pub fn at(&self, path: &Path) -> String {
        format!("{}{}", path.display(), self.extras)
    }

    pub fn real_path(&self) -> Result<std::path::PathBuf> {
        self.path.canonicalize().map_err(|cause| {
            Error::invalid(Error::of_file(format_args!("install {:?}", self.path), &cause).message)
        })
    }

    /// Adds its files to `copies`, since pip builds a project in place. Returns the requirement that names the copy.
    pub(super) fn copy_into(&self, copies: &mut Vec<Item>, data: &DataDir) -> Result<String> {
        let real = self.real_path()?;
        let inside =
            Path::new(SOURCES).join(copies.len().to_string()).join(real.file_name().unwrap_or_default());
        let items = copy::list_tree(&real, &inside)?;
        // The installer has a network, so it gets no secrets.
        let secrets = if real.is_dir() { Project::open(&real, &[], data)?.hidden() } else { Vec::new() };
        for item in items {
            let is_skipped =
                item.destination.iter().any(|name| NOT_COPIED.iter().any(|skipped| name == *skipped));
            if !is_skipped && secrets.binary_search(&item.source).is_err() {
                copies.push(item);
            }
        }
        Ok(self.at(&Path::new(".").join(inside)))
    }
}
