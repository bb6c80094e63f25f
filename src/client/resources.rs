//! `create`'s `--project`, `--mount`, `--python` and `--with`, with the absolute paths that the server needs.

use std::path::Path;

use anyhow::{Context, Result};
use arenite_api::{HostMount, NewSandbox};
use arenite_project::packages::local::LocalRequirement;
use arenite_project::{GitSettings, mounts, python};
use arenite_sandbox::Access;

use crate::host_resources::{HostResourceOptions, ProjectOptions};

pub fn add_to(new: &mut NewSandbox, options: &HostResourceOptions) -> Result<()> {
    for text in &options.mount {
        let mount = mounts::parse(text)?;
        new.mounts.push(HostMount {
            source: absolute(&mount.source)?,
            destination: absolute(&mount.destination)?,
            writable: mount.access == Access::Write,
        });
    }
    if let Some(path) = &options.python {
        // A name such as python3.13 is looked up on the caller's PATH.
        let found = if path.is_absolute() { None } else { python::locate(path) };
        new.python = Some(absolute(found.as_ref().unwrap_or(path))?);
    }
    for requirement in &options.with {
        match LocalRequirement::of(requirement) {
            Some(local) => new.packages.push(local.at(absolute(local.path)?.as_ref())),
            None => new.packages.push(requirement.clone()),
        }
    }
    Ok(())
}

pub fn add_project(new: &mut NewSandbox, options: &ProjectOptions) -> Result<()> {
    let Some(path) = &options.project else { return Ok(()) };
    let path = absolute(path)?;
    // The server may run as another user. If the folder is only on its machine, any other will do here.
    let folder = if Path::new(&path).is_dir() { &path } else { "/" };
    let GitSettings { config, ignore, attributes } = GitSettings::of_caller(folder.as_ref());
    new.git_settings = Some(arenite_api::GitSettings { config, ignore, attributes });
    for name in &options.include_secrets {
        let text = name.to_str().with_context(|| format!("the path {name:?} is not UTF-8; rename it"))?;
        new.include_secrets.push(text.into());
    }
    new.project = Some(path);
    Ok(())
}

fn absolute(path: &Path) -> Result<String> {
    let absolute = std::path::absolute(path).with_context(|| format!("cannot use the path {path:?}"))?;
    let text = absolute.to_str().with_context(|| format!("the path {absolute:?} is not UTF-8; rename it"))?;
    Ok(text.into())
}
