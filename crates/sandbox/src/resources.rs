//! What of the user's machine a sandbox is given: a Python, packages, folders and a project.

mod python;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use arenite_isolation::{Access, Layout, Mount};
use arenite_project::project::Project;

use crate::instance::Environment;
pub use self::python::Python;

/// Where the installed packages show.
const PACKAGES: &str = "/opt/arenite/packages";

#[derive(Clone, Default)]
pub struct HostResources {
    pub python: Option<Python>,
    /// A folder that [`arenite_project::packages`] has filled.
    pub packages: Option<PathBuf>,
    pub mounts: Vec<Mount>,
    pub project: Option<Project>,
}

impl HostResources {
    pub(crate) fn all_mounts(&self) -> Vec<Mount> {
        let packages = |folder: &PathBuf| Mount {
            source: folder.clone(),
            destination: PACKAGES.into(),
            access: Access::Programs,
        };
        let programs = self
            .python
            .iter()
            .flat_map(|python| python.mounts.iter().map(|mount| self.behind_projects_links(mount)))
            .chain(self.packages.iter().map(packages));
        self.project.iter().flat_map(Project::mounts).chain(programs).chain(self.mounts.clone()).collect()
    }

    /// The project brings its own links, such as a `.venv` that leads elsewhere, so they need only their targets.
    fn behind_projects_links(&self, mount: &Mount) -> Mount {
        let is_within =
            self.project.as_ref().is_some_and(|project| mount.destination.starts_with(&project.path));
        let real = is_within.then(|| mount.source.canonicalize().ok()).flatten();
        Mount { destination: real.unwrap_or(mount.destination.clone()), ..mount.clone() }
    }

    pub(crate) fn hidden(&self) -> Vec<PathBuf> {
        self.project.iter().flat_map(Project::hidden).collect()
    }

    /// Makes the project the working folder.
    pub(crate) fn arrange(&self, layout: &mut Layout) {
        if let Some(project) = &self.project {
            (layout.workspace, layout.workdir) = (project.path.clone(), Some(project.path.clone()));
        }
    }

    /// What changes in a sandbox's variables, which are `usual` otherwise.
    pub(crate) fn variables(&self, layout: &Layout, usual: &Environment) -> Environment {
        let python = self.python.as_ref();
        let programs = python.and_then(|python| python.executable.parent());
        let programs = programs.filter(|folder| !layout.search_path.iter().any(|usual| usual == folder));
        let first: Vec<OsString> = self
            .packages
            .iter()
            .map(|_| Path::new(PACKAGES).join("bin").into())
            .chain(programs.map(Into::into))
            .collect();
        let before = |first: Vec<OsString>, name: &str| {
            let is_changed = !first.is_empty();
            let all: Vec<_> = first.into_iter().chain(usual.get(OsStr::new(name)).cloned()).collect();
            is_changed.then(|| (name.into(), all.join(OsStr::new(":"))))
        };
        let environment = python
            .and_then(|python| Some(("VIRTUAL_ENV".into(), python.virtual_environment.clone()?.into())));
        let modules = before(self.packages.iter().map(|_| PACKAGES.into()).collect(), "PYTHONPATH");
        [before(first, "PATH"), modules, environment].into_iter().flatten().collect()
    }
}

/// Lays a caller's variables over a sandbox's. Its packages stay within reach.
pub(crate) fn overlay(env: &mut Environment, own: impl IntoIterator<Item = (OsString, OsString)>) {
    for (name, mut value) in own {
        if name == "PYTHONPATH"
            && env
                .get(&name)
                .is_some_and(|path| std::env::split_paths(path).any(|it| it == Path::new(PACKAGES)))
        {
            value.push(format!(":{PACKAGES}"));
        }
        env.insert(name, value);
    }
}
