//! What of the host a sandbox is given: a Python, packages, folders, volumes and a project.

use std::path::{Path, PathBuf};

use arenite_isolation::{Access, FileChange, Layout, Mount};
use serde::{Deserialize, Serialize};

use crate::environment::{PACKAGES, default_path};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Python {
    pub executable: PathBuf,
    pub virtual_environment: Option<PathBuf>,
    /// The folders that it needs in order to run.
    pub mounts: Vec<Mount>,
}

/// A folder of the host that is the working folder, under an overlay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProjectOverlay {
    pub path: PathBuf,
    /// The project itself is the first.
    pub mounts: Vec<Mount>,
    pub files: Vec<FileChange>,
    /// What to tell the user of those.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostResources {
    pub python: Option<Python>,
    /// A folder of installed Python packages.
    pub packages: Option<PathBuf>,
    pub mounts: Vec<Mount>,
    /// Each is from [`crate::VolumeFolder::mount`].
    pub volumes: Vec<Mount>,
    pub project: Option<ProjectOverlay>,
}

impl HostResources {
    pub fn all_mounts(&self) -> Vec<Mount> {
        let mut mounts = Vec::new();
        if let Some(project) = &self.project {
            mounts.extend_from_slice(&project.mounts);
        }
        if let Some(python) = &self.python {
            let needed: Vec<_> =
                python.mounts.iter().map(|mount| self.resolve_project_links(mount)).collect();
            // The project's own environment may have brought them already.
            mounts.retain(|mount| !needed.contains(mount));
            mounts.extend(needed);
        }
        if let Some(folder) = &self.packages {
            mounts.push(Mount {
                source: folder.clone(),
                destination: PACKAGES.into(),
                access: Access::Programs,
            });
        }
        mounts.extend_from_slice(&self.mounts);
        mounts.extend_from_slice(&self.volumes);
        mounts
    }

    /// The project brings its own links, such as a `.venv` that leads elsewhere, so they need only their targets.
    fn resolve_project_links(&self, mount: &Mount) -> Mount {
        if let Some(project) = &self.project
            && mount.destination.starts_with(&project.path)
            && let Ok(real) = mount.source.canonicalize()
        {
            return Mount { destination: real, ..mount.clone() };
        }
        mount.clone()
    }

    pub(crate) fn file_changes(&self) -> Vec<FileChange> {
        match &self.project {
            Some(project) => project.files.clone(),
            None => Vec::new(),
        }
    }

    /// Sets the working folder and the variables. A server stores the layout, so a running sandbox keeps these
    /// under a later server with other options.
    pub(crate) fn add_to(&self, layout: &mut Layout) {
        if let Some(project) = &self.project {
            layout.run_workdir = project.path.clone();
            layout.workdir = Some(project.path.clone());
        }
        let mut first_on_path = Vec::new();
        if self.packages.is_some() {
            first_on_path.push(format!("{PACKAGES}/bin"));
            let modules = match layout.env.get("PYTHONPATH") {
                Some(others) => format!("{PACKAGES}:{others}"),
                None => PACKAGES.into(),
            };
            layout.env.insert("PYTHONPATH".into(), modules);
        }
        if let Some(python) = &self.python {
            let programs = python.executable.parent().unwrap_or(Path::new("/"));
            if !layout.search_path.iter().any(|usual| usual == programs) {
                first_on_path.push(programs.display().to_string());
            }
            if let Some(folder) = &python.virtual_environment {
                layout.env.insert("VIRTUAL_ENV".into(), folder.display().to_string());
            }
        }
        if !first_on_path.is_empty() {
            first_on_path.push(default_path(layout).display().to_string());
            layout.env.insert("PATH".into(), first_on_path.join(":"));
        }
    }
}
