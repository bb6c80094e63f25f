//! Starts a job from a snapshot: `run --from`, and a job's `from`.

use anyhow::{Context, Result, bail};
use arenite_builder::images::{Image, Images, parse_name};
use arenite_catalog::{Catalog, DEFAULT_WORKSPACE, OwnProject, OwnResources, Snapshot};
use arenite_common::DataDir;
use arenite_project::oneshot::Job;
use arenite_project::{mounts, packages};
use arenite_sandbox::{Limits, Python};

use super::options::Options;

/// This runtime starts no thread, and a process that has had any can no longer launch a sandbox.
fn ask<T>(question: impl Future<Output = arenite_common::Result<T>>) -> Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().build()?.block_on(question)?)
}

pub fn find(name: &str, data: &DataDir) -> Result<Snapshot> {
    let found = ask(Catalog::for_command(data).snapshot(DEFAULT_WORKSPACE, name))?;
    found.with_context(|| {
        format!(
            "there is no snapshot {name:?} in {:?}; `run` cannot use one of a temporary or a remote server",
            data.path()
        )
    })
}

/// Gives the job what the snapshot's sandbox had, wherever the job has not asked for something else.
pub fn apply(snapshot: Snapshot, job: &mut Job, options: &Options, data: &DataDir) -> Result<()> {
    job.is_from_snapshot = true;
    let sandbox = &mut job.sandbox;
    sandbox.image = Some(snapshot.image);
    if options.resources.python.is_none() {
        sandbox.resources.python = None;
    }
    let Some(source) = snapshot.settings else { return Ok(()) };
    sandbox.sudo = source.sudo;
    inherit_limits(&mut sandbox.limits, source.limits);
    for (name, value) in source.env {
        if !source.id_variables.contains(&name) {
            sandbox.env.entry(name.into()).or_insert(value.into());
        }
    }
    if let Some(project) = &source.resources.project {
        inherit_project(job, project, data)?;
    }
    inherit_python(job, source.resources, options, data)
}

/// A snapshot's changes to a project make sense only on top of that folder.
fn inherit_project(job: &mut Job, source: &OwnProject, data: &DataDir) -> Result<()> {
    match &job.project {
        None => job.project = Some(arenite_node::open_project(source, data)?),
        Some(own) if own.path == source.path => {}
        Some(_) => bail!("the snapshot has changes to the project {:?}; leave --project out", source.path),
    }
    Ok(())
}

/// Only those that somebody asked for. A server's defaults are not meant for a job.
fn inherit_limits(own: &mut Limits, source: Limits) {
    if source.memory_bytes.asked() && !own.memory_bytes.asked() {
        own.memory_bytes = source.memory_bytes;
    }
    if source.tasks.asked() && !own.tasks.asked() {
        own.tasks = source.tasks;
    }
    if source.disk.asked() && !own.disk.asked() {
        own.disk = source.disk;
    }
    own.cpus = own.cpus.or(source.cpus.filter(|cpus| cpus.asked()));
}

fn inherit_python(job: &mut Job, source: OwnResources, options: &Options, data: &DataDir) -> Result<()> {
    let resources = &mut job.sandbox.resources;
    if options.resources.python.is_some() {
        return Ok(());
    }
    if let Some(own) = source.python {
        let mut python = Python {
            executable: own.executable,
            virtual_environment: own.virtual_environment,
            mounts: Vec::new(),
        };
        for (mount, real) in own.mounts {
            mounts::check_unmoved(&mount.source, &real)?;
            python.mounts.push(mount);
        }
        resources.python = Some(python);
    }
    if let Some(installed) = source.installed
        && options.resources.with.is_empty()
    {
        let folder = packages::cache_folder(data).join(installed.folder);
        if !folder.exists() {
            let names = source.requirements.join(", ");
            bail!("the snapshot's packages are no longer in the cache; give --with for each of {names}");
        }
        resources.packages = Some(folder);
    }
    Ok(())
}

/// The image that a snapshot lies on, where `None` is `host`. Packages are installed there, since the installer has
/// the index's login, and the snapshot's own layers have what a sandbox wrote.
pub fn base_of(snapshot: &Image, data: &DataDir) -> Result<Option<Image>> {
    if snapshot.on_host {
        return Ok(None);
    }
    if let Some((_, name)) = &snapshot.source
        && let Some(name) = parse_name(name)?
        && let Some(base) = ask(Images::new(data, Catalog::for_command(data), 0).find(&name))?
        && snapshot.layers.starts_with(&base.layers)
    {
        return Ok(Some(base));
    }
    bail!("packages cannot be added to the snapshot {:?}, whose image is not stored", snapshot.name)
}
