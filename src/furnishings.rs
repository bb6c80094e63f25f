//! The options that give a sandbox something of this machine.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use arenite_common::DataDir;
use arenite_node::ServerDefaults;
use arenite_project::oneshot::Needs;
use arenite_project::{Project, python};
use arenite_sandbox::network::IpNet;
use arenite_sandbox::{Access, Backend, HostResources, Limits, Mount};
use clap::Args;

use crate::installer::Installer;
use crate::streams;

#[derive(Args, Default)]
pub struct FurnishingOptions {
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
    /// Work in a throwaway overlay of this folder, at its own path
    #[arg(long, value_name = "DIR")]
    project: Option<PathBuf>,
    /// Show the project's files that look like secrets: all, or those at PATH
    #[arg(long, value_name = "PATH", num_args = 0..=1, require_equals = true, default_missing_value = ".", requires = "project")]
    include_secrets: Vec<PathBuf>,
}

impl ProjectOptions {
    pub fn open(&self, data: &DataDir) -> Result<Option<Project>> {
        Ok(self
            .project
            .as_deref()
            .map(|path| Project::open(path, &self.include_secrets, data))
            .transpose()?)
    }
}

impl FurnishingOptions {
    /// All but the packages.
    pub fn gather(&self, data: &DataDir) -> Result<HostResources> {
        Ok(HostResources {
            python: self.python.as_deref().map(|chosen| python::chosen(chosen, data)).transpose()?,
            packages: None,
            mounts: self.mount.iter().map(|text| mount(text)).collect::<Result<_>>()?,
            project: None,
        })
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
        let image = crate::image::needed::find_or_pull(data, image, &mut backend)?
            .ok()
            .context("cannot start without the image")?;
        let installer = Installer { data, backend, image: image.as_ref(), private };
        resources.packages =
            installer.provide(&self.with, Needs::default(), resources.python.as_ref(), streams::say)?;
        Ok(ServerDefaults { limits, image: default_image, resources, project: None, python_image: image })
    }
}

fn mount(text: &OsStr) -> Result<Mount> {
    let bytes = text.as_encoded_bytes();
    let (rest, access) = match (bytes.strip_suffix(b":rw"), bytes.strip_suffix(b":ro")) {
        (Some(rest), _) => (rest, Access::Write),
        (_, rest) => (rest.unwrap_or(bytes), Access::Read),
    };
    let parts: Vec<PathBuf> =
        rest.rsplitn(2, |byte| *byte == b':').map(|part| OsString::from_vec(part.to_vec()).into()).collect();
    let usable = |path: &Path| {
        path.is_absolute()
            && path.parent().is_some()
            && path.components().all(|part| part != Component::ParentDir)
    };
    let Ok([destination, source]) = <[PathBuf; 2]>::try_from(parts)
        .map_err(drop)
        .and_then(|pair| if usable(&pair[0]) { Ok(pair) } else { Err(()) })
    else {
        bail!(
            "cannot use --mount {text:?}; write SRC:DST or SRC:DST:rw, where DST is an absolute path below /"
        )
    };
    if ["/proc", "/sys"].iter().any(|reserved| destination.starts_with(reserved))
        || destination == Path::new("/dev")
    {
        bail!("cannot mount on {destination:?}, which the sandbox needs; choose another destination");
    }
    let source = source.canonicalize().ok().with_context(|| {
        format!("cannot mount {source:?}: there is no such folder; check the path given to --mount")
    })?;
    Ok(Mount { source, destination, access })
}
