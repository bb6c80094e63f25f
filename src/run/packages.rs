//! Gives a job its Python packages.

use anyhow::Result;
use arenite_common::DataDir;
use arenite_project::oneshot::Job;
use arenite_project::packages::{InstallRequest, installer};

/// Adds those that are named, and those that the job's source asks for.
pub fn add_packages(job: &mut Job, named: &[String], data: &DataDir, tell: impl FnMut(String)) -> Result<()> {
    let script = match &job.source {
        Some(source) => source.metadata()?,
        None => Default::default(),
    };
    if named.is_empty() && script == Default::default() {
        return Ok(());
    }
    let image = match &job.sandbox.image {
        Some(snapshot) if job.is_from_snapshot => super::snapshot::base_of(snapshot, data)?,
        image => image.clone(),
    };
    let backend = match job.sandbox.backends[..] {
        [chosen] => Some(chosen),
        _ => None,
    };
    let request = InstallRequest {
        requirements: named.into(),
        script,
        python: job.sandbox.resources.python.clone(),
        image,
        backend,
        private: job.private.clone(),
    };
    job.sandbox.resources.packages = installer::provide(request, data, tell)?;
    Ok(())
}
