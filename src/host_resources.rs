//! The options that give a sandbox something of this machine.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use arenite_common::DataDir;
use arenite_node::ServerDefaults;
use arenite_project::packages::{InstallRequest, installer};
use arenite_project::{Project, mounts, python};
use arenite_sandbox::interpreter::DEFAULT_INTERRUPT_GRACE;
use arenite_sandbox::network::IpNet;
use arenite_sandbox::{Backend, HostResources, Limits};
use clap::Args;

use crate::streams;

#[derive(Args, Default)]
pub struct HostResourceOptions {
    /// Show a host folder inside, read-only unless :rw
    #[arg(long, value_name = "SRC:DST[:rw]")]
    pub mount: Vec<OsString>,
    /// The Python to use, or its environment [default for run: the active environment, else python3 on PATH]
    #[arg(long, value_name = "PATH")]
    pub python: Option<PathBuf>,
    /// A Python package, which is installed once and then kept
    #[arg(long, value_name = "REQUIREMENT")]
    pub with: Vec<String>,
}

#[derive(Args)]
pub struct ProjectOptions {
    /// Work in an overlay of this folder, at its own path; the real one never changes
    #[arg(long, value_name = "DIR")]
    pub project: Option<PathBuf>,
    /// Show the project's files that look like secrets: all, or those at PATH
    #[arg(long, value_name = "PATH", num_args = 0..=1, require_equals = true, default_missing_value = ".", requires = "project")]
    pub include_secrets: Vec<PathBuf>,
}

impl ProjectOptions {
    pub fn open(&self, data: &DataDir) -> Result<Option<Project>> {
        let Some(path) = &self.project else { return Ok(None) };
        Ok(Some(Project::open(path, &self.include_secrets, data)?))
    }
}

impl HostResourceOptions {
    /// All but the packages.
    pub fn gather(&self, data: &DataDir) -> Result<HostResources> {
        let mut resources = HostResources::default();
        if let Some(path) = &self.python {
            resources.python = Some(python::chosen(path, data)?);
        }
        for text in &self.mount {
            resources.mounts.push(mounts::resolve(mounts::parse(text)?)?);
        }
        Ok(resources)
    }

    /// Installs the packages first.
    pub fn for_server(
        &self,
        limits: Limits,
        default_image: Option<String>,
        mut backend: Option<Backend>,
        private: &[IpNet],
        data: &DataDir,
    ) -> Result<ServerDefaults> {
        let mut resources = self.gather(data)?;
        let has_python = self.python.is_some() || !self.with.is_empty();
        let image = if has_python { default_image.as_deref().unwrap_or_default() } else { "" };
        let image = crate::image::resolve::find_or_pull(data, image, &mut backend)?
            .ok()
            .context("cannot start without the image")?;
        let request = InstallRequest {
            requirements: self.with.clone(),
            python: resources.python.clone(),
            image: image.clone(),
            backend,
            private: private.into(),
            ..InstallRequest::default()
        };
        resources.packages = installer::provide(request, data, streams::say)?;
        Ok(ServerDefaults {
            limits,
            image: default_image,
            resources,
            requirements: self.with.clone(),
            project: None,
            python_image: image,
            interrupt_grace: DEFAULT_INTERRUPT_GRACE,
            python: Default::default(),
        })
    }
}
