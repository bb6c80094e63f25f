//! Where a project and its repository lie, and what a sandbox is shown of them.

use std::fs;
use std::path::{Path, PathBuf};

use arenite_common::{DataDir, Error, Result, plain};
use arenite_isolation::{Access, Mount};
use arenite_sandbox::ProjectOverlay;
use serde::{Deserialize, Serialize};

use super::secrets;

const NAMES_SHOWN: usize = 5;

#[derive(Clone, Serialize, Deserialize)]
pub struct Project {
    pub path: PathBuf,
    /// The top of the git work tree that it is in.
    pub(super) top: Option<PathBuf>,
    /// The repository of a worktree or a submodule, which lies elsewhere.
    repository: Option<PathBuf>,
    /// No file at or below these is hidden.
    revealed: Vec<PathBuf>,
    cache: PathBuf,
}

impl Project {
    /// `revealed` are relative to the project.
    pub fn open(written: &Path, revealed: &[PathBuf], data: &DataDir) -> Result<Self> {
        let unfit = |why: &str| Error::invalid(format!("cannot use the project {written:?}: {why}"));
        let path = written
            .canonicalize()
            .map_err(|cause| unfit(&format!("{}; check the path given to --project", plain(&cause))))?;
        if let Some(why) = why_unfit(&path, data) {
            return Err(unfit(why));
        }
        if let Some(missing) = revealed.iter().find(|name| path.join(name).symlink_metadata().is_err()) {
            return Err(unfit(&format!("it has no {missing:?}; give --include-secrets a path within it")));
        }
        Ok(Self {
            top: path.ancestors().find(|folder| folder.join(".git").exists()).map(Into::into),
            repository: outside_repository(&path),
            revealed: revealed.iter().map(|name| path.join(name)).collect(),
            cache: data.join("cache"),
            path,
        })
    }

    /// Whether git names the repository's objects by SHA-256, and not SHA-1.
    pub(super) fn uses_sha_256(&self) -> bool {
        let repository = match (&self.repository, &self.top) {
            (Some(repository), _) => repository.clone(),
            (None, Some(top)) => top.join(".git"),
            (None, None) => return false,
        };
        secrets::lower_case_head(&repository.join("config")).contains("objectformat = sha256")
    }

    /// What a sandbox needs in order to work in the project, as it is now.
    pub fn overlay(&self) -> ProjectOverlay {
        let overlaid =
            |path: &Path| Mount { source: path.into(), destination: path.into(), access: Access::Overlay };
        let mut mounts = vec![overlaid(&self.path)];
        if let Some(repository) = &self.repository {
            mounts.push(overlaid(repository));
        }
        ProjectOverlay { path: self.path.clone(), mounts, hidden: self.hidden() }
    }

    /// The files that look like secrets now, by their full paths.
    pub fn hidden(&self) -> Vec<PathBuf> {
        let is_revealed = |path: &Path| self.revealed.iter().any(|revealed| path.starts_with(revealed));
        if is_revealed(&self.path) {
            return Vec::new();
        }
        let mut hidden = secrets::find(&self.path, &self.cache);
        if let Some(repository) = &self.repository {
            hidden.extend(secrets::in_repository(repository));
        }
        hidden.retain(|path| !is_revealed(path));
        hidden.sort();
        hidden
    }

    /// What to tell the user of [`Self::hidden`].
    pub fn note(&self, hidden: &[PathBuf]) -> Option<String> {
        if hidden.is_empty() {
            return None;
        }
        let names =
            hidden.iter().map(|path| path.strip_prefix(&self.path).unwrap_or(path).display().to_string());
        let mut names = names.take(NAMES_SHOWN).collect::<Vec<_>>().join(", ");
        if hidden.len() > NAMES_SHOWN {
            names += &format!(" and {} more", hidden.len() - NAMES_SHOWN);
        }
        Some(format!(
            "hidden as secrets: {names}; show all with --include-secrets, or one with --include-secrets=PATH"
        ))
    }
}

fn why_unfit(path: &Path, data: &DataDir) -> Option<&'static str> {
    if !path.is_dir() {
        return Some("it is not a folder; give --project the folder that holds it");
    }
    if path.to_str().is_none() {
        return Some("its path is not UTF-8; rename it");
    }
    if let Some(home) = std::env::home_dir()
        && home.canonicalize().is_ok_and(|home| home.starts_with(path))
    {
        return Some("it holds your whole home; give --project a folder below that");
    }
    if data.path().starts_with(path) || path.starts_with(data.path()) {
        return Some("it overlaps Arenite's data folder; set ARENITE_DATA_DIR to a folder outside it");
    }
    let is_system_folder = ["/dev", "/usr", "/etc"].iter().any(|system| path == Path::new(system));
    if is_system_folder || path.starts_with("/proc") || path.starts_with("/sys") {
        return Some("the sandbox needs its own folder there; give --project another");
    }
    None
}

/// A `.git` file can name any folder, and a project may be a stranger's. So the repository counts only if it points
/// back at the project, or lies where a folder above keeps its submodules.
fn outside_repository(project: &Path) -> Option<PathBuf> {
    let git_dir = follow_pointer(project, ".git", "gitdir:")?;
    if git_dir.starts_with(project) {
        return None;
    }
    let is_worktree = follow_pointer(&git_dir, "gitdir", "") == Some(project.join(".git"));
    let is_submodule =
        project.ancestors().skip(1).any(|above| git_dir.starts_with(above.join(".git/modules")));
    let repository = follow_pointer(&git_dir, "commondir", "").unwrap_or(git_dir);
    if (is_worktree || is_submodule) && repository.join("objects").is_dir() { Some(repository) } else { None }
}

/// The real path that a file in `folder` names, after `prefix`.
fn follow_pointer(folder: &Path, name: &str, prefix: &str) -> Option<PathBuf> {
    let file = folder.join(name);
    if !file.is_file() {
        return None;
    }
    let text = fs::read_to_string(file).ok()?;
    folder.join(text.strip_prefix(prefix)?.trim()).canonicalize().ok()
}
