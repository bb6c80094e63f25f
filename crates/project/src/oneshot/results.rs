//! Collects what a program has left in its working folder or its project.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arenite_common::{DataDir, Error, ErrorKind, Result};
use arenite_protocol::{FileInfo, FileKind};
use arenite_sandbox::copy::{Destination, Incoming};
use arenite_sandbox::{Files, Instance};

use super::job::Job;
use super::patch;
use super::workdir::{self, Listing};
use crate::project::Project;
use crate::project::diff::DiffSummary;

/// Bounds what a sandbox can make the host write.
const MAX_OUT_BYTES: u64 = 10 << 30;

#[derive(Default)]
pub struct Results {
    pub changed_files: Vec<PathBuf>,
    /// Of a project.
    pub deleted_files: Option<Vec<PathBuf>>,
    /// For [`super::DiffTarget::Report`].
    pub patch: Option<String>,
    pub warnings: Vec<String>,
    /// Whether `out` or the patch lacks something for a reason that is not the program's doing.
    pub failed: bool,
}

impl Results {
    pub(super) fn fail(&mut self, error: Error) {
        self.warnings.push(error.message);
        self.failed = true;
    }

    /// For a job without a project. `before` lists what the working folder began with.
    pub(super) async fn add_workdir(
        &mut self,
        job: &Job,
        instance: &Instance,
        before: &Listing,
    ) -> Result<()> {
        let layout = &instance.facts().layout;
        let mut files = instance.files().await?;
        let changes = workdir::changes(before, workdir::list(&mut files, &layout.run_workdir).await?);
        for (name, info) in &changes {
            if info.kind() != FileKind::Folder {
                self.changed_files.push(name.clone());
            } else if layout.user.uid != 0 && info.mode & 0o500 != 0o500 {
                self.warnings
                    .push(format!("what lies in {name:?} was left out: the program closed that folder"));
            }
        }
        if let Some(out) = &job.out {
            self.copy_out(&mut files, &layout.run_workdir, &changes, out).await?;
        }
        Ok(())
    }

    /// `scratch` is the sandbox's folder on the host, which has the overlay's changes.
    pub(super) async fn add_project(
        &mut self,
        job: &Job,
        project: &Project,
        instance: &Instance,
        scratch: &Path,
        data: &DataDir,
    ) -> Result<()> {
        let summary = self.add_patch(job, instance, scratch, data).await?;
        self.changed_files = summary.written.into_iter().map(Into::into).collect();
        self.deleted_files = Some(summary.deleted.into_iter().map(Into::into).collect());

        let Some(out) = &job.out else { return Ok(()) };
        let mut files = instance.files().await?;
        let mut changes = Listing::new();
        for name in &self.changed_files {
            match files.describe(&project.path.join(name)).await {
                Ok(info) => {
                    changes.insert(name.clone(), info);
                }
                Err(error) => self.warnings.push(error.message),
            }
        }
        self.copy_out(&mut files, &project.path, &changes, out).await
    }

    /// For a job without a project.
    pub(super) async fn add_workdir_patch(
        &mut self,
        job: &Job,
        instance: &Instance,
        scratch: &Path,
        data: &DataDir,
    ) {
        if job.diff.is_some()
            && let Err(error) = self.add_patch(job, instance, scratch, data).await
        {
            self.fail(error);
        }
    }

    async fn add_patch(
        &mut self,
        job: &Job,
        instance: &Instance,
        scratch: &Path,
        data: &DataDir,
    ) -> Result<DiffSummary> {
        let mut summary = patch::make(job, instance.facts(), scratch, data).await?;
        self.warnings.append(&mut summary.warnings);
        self.failed |= summary.is_incomplete;
        if let Some(target) = &job.diff {
            match patch::deliver(target, scratch) {
                Ok(text) => self.patch = text,
                Err(error) => self.fail(error),
            }
        }
        Ok(summary)
    }

    /// Notes each file that is left out or cannot be written, and goes on with the next.
    async fn copy_out(
        &mut self,
        files: &mut Files,
        workdir: &Path,
        changes: &Listing,
        out: &Destination,
    ) -> Result<()> {
        let mut room = MAX_OUT_BYTES;
        for (name, info) in changes {
            match (info.kind(), &info.link_target) {
                (FileKind::Folder, _) => {
                    if let Err(error) = out.folder(name) {
                        self.fail(error);
                    }
                }
                (FileKind::Symlink, Some(target)) => {
                    if let Err(error) = out.link(name, OsStr::from_bytes(target).as_ref()) {
                        self.warnings.push(error.message);
                    }
                }
                (FileKind::File, _) => match files.open(&workdir.join(name)).await {
                    Ok(opened) if opened.size > room => {
                        self.warnings.push(format!("{name:?} was left out: --out takes 10G at most"));
                    }
                    Ok(opened) => {
                        room -= opened.size;
                        if let Err(error) = download(files, &opened, out.file(name, opened.mode)).await? {
                            self.fail(error);
                        }
                    }
                    Err(error) if error.kind == ErrorKind::Interrupted => return Err(error),
                    Err(error) => self.warnings.push(error.message),
                },
                _ => self
                    .warnings
                    .push(format!("{name:?} was left out: it is a special file, or cannot be reached")),
            }
        }
        Ok(())
    }
}

/// The outer error is the sandbox's, and the inner one the host's, after which the next file can be tried.
async fn download(
    files: &mut Files,
    opened: &FileInfo,
    mut incoming: Result<Incoming<'_>>,
) -> Result<Result<()>> {
    let mut left = opened.size;
    files.read(0, if incoming.is_ok() { left } else { 0 }).await?;
    while let Some(chunk) = files.next_chunk().await? {
        if chunk.len() as u64 > left {
            return Err(Error::invalid("a file is longer than the sandbox said"));
        }
        left -= chunk.len() as u64;
        if let Ok(file) = &mut incoming
            && let Err(error) = file.append(&chunk)
        {
            incoming = Err(error);
        }
    }
    Ok(incoming.and_then(|file| file.finish(Some(opened.modified))))
}
