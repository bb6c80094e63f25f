//! A named sandbox's project: how it is asked for, stored, and opened again.

use std::path::PathBuf;

use arenite_catalog::OwnProject;
use arenite_common::{DataDir, Error, Result};
use arenite_project::{Checkout, GitSettings, Project};

pub struct ProjectRequest {
    /// Absolute, and the server's.
    pub path: PathBuf,
    /// No secret at or below these is hidden. They are relative to the project.
    pub revealed: Vec<PathBuf>,
    /// By default those of the server's user.
    pub git: Option<GitSettings>,
}

impl ProjectRequest {
    /// Checks it, and settles what its paths stand for.
    pub(crate) fn resolve(self, data: &DataDir) -> Result<OwnProject> {
        let Project { path, checkout, .. } = Project::open(&self.path, &self.revealed, data)?;
        let Checkout { repository, object_stores, revealed, git } = checkout;
        if let Some(repository) = repository.as_ref().filter(|path| path.to_str().is_none()) {
            return Err(Error::invalid(format!("the path {repository:?} is not UTF-8; rename it")));
        }
        let GitSettings { config, ignore, attributes } = self.git.unwrap_or(git);
        if let Some((key, _)) = config.iter().find(|(key, value)| !GitSettings::takes(key, value)) {
            return Err(Error::invalid(format!(
                "a sandbox does not take the git setting {key:?}; set it inside"
            )));
        }
        Ok(OwnProject {
            path,
            repository,
            object_stores,
            revealed,
            git_config: config,
            git_ignore: ignore,
            git_attributes: attributes,
        })
    }
}

/// The project of a sandbox or a snapshot. Fails if its folders have gone.
pub fn open_project(stored: &OwnProject, data: &DataDir) -> Result<Project> {
    let OwnProject { path, repository, object_stores, revealed, git_config, git_ignore, git_attributes } =
        stored.clone();
    let git = GitSettings { config: git_config, ignore: git_ignore, attributes: git_attributes };
    Project::reopen(path, Checkout { repository, object_stores, revealed, git }, data)
}
