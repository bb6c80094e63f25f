//! The patch of a job: of its project, or without one of its working folder.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use arenite_common::{Context, DataDir, Error, ErrorKind, Result};
use arenite_isolation::{Ability, Area, Facts};

use super::job::{DiffTarget, Job};
use crate::project::diff::{DiffRequest, DiffSummary, Notes, Since, Subject, record_baseline};

/// In the sandbox's folder on the host, which each function here calls `scratch`.
const PATCH_FILE: &str = "patch";

const LARGEST_IN_REPORT: u64 = 64 << 20;

/// Before the command. Fails if the job wants a patch and cannot have one.
pub fn prepare(job: &Job, facts: &Facts, scratch: &Path, data: &DataDir) -> Result<()> {
    if job.diff.is_none() {
        return Ok(());
    }
    if !facts.backend.can(Ability::Projects) {
        return Err(Error::invalid(format!(
            "a patch needs the native or gvisor back end, not {}",
            facts.backend
        )));
    }
    if !facts.can_snapshot {
        return Err(Error::invalid(
            "--diff needs a data folder whose file system can carry an overlay; set ARENITE_DATA_DIR",
        ));
    }
    if let Some(project) = &job.project {
        return record_baseline(project, &notes(job, scratch, data)).step("look at the project's files");
    }
    let folder = &facts.layout.run_workdir;
    let on_host = job.sandbox.image.as_ref().is_none_or(|image| image.on_host);
    if job.mounts_at(folder) || (on_host && (folder.starts_with("/usr") || folder.parent().is_none())) {
        return Err(Error::invalid(format!(
            "cannot make a patch of the working folder {folder:?}, which has files of the host; use --project"
        )));
    }
    Ok(())
}

fn notes(job: &Job, scratch: &Path, data: &DataDir) -> Notes {
    Notes::new(scratch.join("notes"), job.sandbox.image.as_ref(), &data.images(), false)
}

/// Finds the job's own changes, without those of a snapshot that it began with. Makes the patch, if one is wanted.
pub async fn make(job: &Job, facts: &Facts, scratch: &Path, data: &DataDir) -> Result<DiffSummary> {
    let request = DiffRequest {
        subject: match &job.project {
            Some(project) => Subject::Project(project.clone()),
            None => Subject::Folder(facts.layout.run_workdir.clone()),
        },
        area: Area::within(scratch),
        notes: notes(job, scratch, data),
        since: Since::Launch,
        backend: facts.backend,
        scratch: scratch.join("diff"),
        patch: if job.diff.is_some() { Some(scratch.join(PATCH_FILE)) } else { None },
        utf8_only: matches!(job.diff, Some(DiffTarget::Report)),
    };
    request.run(data).await.map_err(|error| Error::invalid(error.message).during("find the changes"))
}

/// After [`make`]. Returns the patch if that is for the report.
pub fn deliver(target: &DiffTarget, scratch: &Path) -> Result<Option<String>> {
    let patch = scratch.join(PATCH_FILE);
    if let DiffTarget::File(path) = target {
        copy(&patch, path).map_err(|cause| Error::of_file(format_args!("write {path:?}"), &cause))?;
        return Ok(None);
    }
    if patch.metadata().step("read the patch")?.len() > LARGEST_IN_REPORT {
        return Err(ErrorKind::Exhausted.error("the patch was left out: a report takes one of 64M at most"));
    }
    fs::read_to_string(patch).map(Some).step("read the patch")
}

fn copy(patch: &Path, target: &Path) -> io::Result<()> {
    let mut target = if target == "-" {
        rustix::stdio::stdout().try_clone_to_owned()?.into()
    } else {
        File::create(target)?
    };
    io::copy(&mut File::open(patch)?, &mut target)?;
    Ok(())
}
