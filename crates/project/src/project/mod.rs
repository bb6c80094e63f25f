//! A folder of the user's that a sandbox works in, under an overlay.

mod changes;
mod ignored;
mod patch;
pub mod review;
mod secrets;

use std::fs;
use std::path::{Path, PathBuf};

use arenite_common::{DataDir, Error, Result, plain};
use arenite_isolation::{Access, Mount};
use arenite_sandbox::ProjectOverlay;
use serde::{Deserialize, Serialize};

const NAMES_SHOWN: usize = 5;

#[derive(Clone, Serialize, Deserialize)]
pub struct Project {
    pub path: PathBuf,
    /// The top of the git work tree that it is in.
    top: Option<PathBuf>,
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
        let is_system = |name: &&str| path.starts_with(name);
        let objection = [
            (!path.is_dir(), "it is not a folder; give --project the folder that holds it"),
            (path.to_str().is_none(), "its path is not UTF-8; rename it"),
            (
                std::env::home_dir()
                    .and_then(|home| home.canonicalize().ok())
                    .is_some_and(|home| home.starts_with(&path)),
                "it holds your whole home; give --project a folder below that",
            ),
            (
                data.path().starts_with(&path) || path.starts_with(data.path()),
                "it overlaps Arenite's data folder; set ARENITE_DATA_DIR to a folder outside it",
            ),
            (
                ["/proc", "/sys"].iter().any(is_system)
                    || ["/dev", "/usr", "/etc"].iter().any(|it| path == Path::new(it)),
                "the sandbox needs its own folder there; give --project another",
            ),
        ];
        if let Some((_, why)) = objection.into_iter().find(|(holds, _)| *holds) {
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

    fn names_objects_by_sha_256(&self) -> bool {
        let repository = self.repository.clone().or_else(|| Some(self.top.as_ref()?.join(".git")));
        repository.is_some_and(|folder| {
            secrets::beginning(&folder.join("config")).contains("objectformat = sha256")
        })
    }

    /// What a sandbox needs in order to work in the project, as it is now.
    pub fn overlay(&self) -> ProjectOverlay {
        let draft = |path: &PathBuf| Mount {
            source: path.clone(),
            destination: path.clone(),
            access: Access::Overlay,
        };
        let mounts = [&self.path].into_iter().chain(&self.repository).map(draft).collect();
        ProjectOverlay { path: self.path.clone(), mounts, hidden: self.hidden() }
    }

    /// The files that look like secrets now, by their full paths.
    pub fn hidden(&self) -> Vec<PathBuf> {
        let is_revealed = |path: &Path| self.revealed.iter().any(|revealed| path.starts_with(revealed));
        if is_revealed(&self.path) {
            return Vec::new();
        }
        let mut hidden = secrets::find(&self.path, &self.cache);
        hidden.extend(self.repository.iter().flat_map(|folder| secrets::in_repository(folder)));
        hidden.retain(|path| !is_revealed(path));
        hidden.sort();
        hidden
    }

    /// What to tell the user of [`Self::hidden`].
    pub fn note(&self, hidden: &[PathBuf]) -> Option<String> {
        let names =
            hidden.iter().map(|path| path.strip_prefix(&self.path).unwrap_or(path).display().to_string());
        let mut names = names.take(NAMES_SHOWN).collect::<Vec<_>>().join(", ");
        if hidden.len() > NAMES_SHOWN {
            names += &format!(" and {} more", hidden.len() - NAMES_SHOWN);
        }
        (!hidden.is_empty())
            .then(|| format!("hidden as secrets: {names}; show all with --include-secrets, or one with --include-secrets=PATH"))
    }
}

/// A `.git` file can name any folder, and a project may be a stranger's. So the repository must own up to it.
fn outside_repository(project: &Path) -> Option<PathBuf> {
    let pointer = |base: &Path, file: &str, prefix: &str| {
        let text = fs::read_to_string(Some(base.join(file)).filter(|path| path.is_file())?).ok()?;
        base.join(text.strip_prefix(prefix)?.trim()).canonicalize().ok()
    };
    let own = pointer(project, ".git", "gitdir:").filter(|own| !own.starts_with(project))?;
    let is_worktree = pointer(&own, "gitdir", "") == Some(project.join(".git"));
    let is_submodule = project.ancestors().skip(1).any(|above| own.starts_with(above.join(".git/modules")));
    let common = pointer(&own, "commondir", "").unwrap_or(own);
    ((is_worktree || is_submodule) && common.join("objects").is_dir()).then_some(common)
}
