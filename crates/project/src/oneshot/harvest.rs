//! What a program has left in its workspace or its project.

use std::fs::File;
use std::path::{Path, PathBuf};

use arenite_common::{Error, ErrorKind, Result};
use arenite_isolation::Area;
use arenite_protocol::FileKind;
use arenite_sandbox::worker;

use super::OneShot;
use super::workspace::{self, Listing};
use crate::project::Project;
use crate::project::review::{self, Findings, Review};

/// What a program left in its workspace.
#[derive(Default)]
pub struct Harvest {
    pub changed_files: Vec<PathBuf>,
    /// Of a project.
    pub deleted_files: Option<Vec<PathBuf>>,
    pub warnings: Vec<String>,
    /// Whether `out` or the patch lacks something for a reason that is not the program's doing.
    pub failed: bool,
}

impl Harvest {
    pub(super) fn fail(&mut self, error: Error) {
        self.warnings.push(error.message);
        self.failed = true;
    }
}

impl OneShot {
    /// After the command's end: ends what it left running, finds what changed, and fills `out`.
    pub async fn harvest(&self, command_id: &str) -> Harvest {
        self.end_leftovers(command_id).await;
        let mut harvest = Harvest::default();
        match self.gather(&mut harvest).await {
            Err(error)
                if (self.job.out.is_some() || self.job.diff.is_some())
                    && error.kind != ErrorKind::NotFound =>
            {
                harvest.fail(error)
            }
            gathered => harvest.warnings.extend(gathered.err().map(|error| error.message)),
        }
        harvest
    }

    async fn gather(&self, harvest: &mut Harvest) -> Result<()> {
        if let Some(project) = &self.job.project {
            return self.review(project, harvest).await;
        }
        let layout = &self.instance.facts().layout;
        let mut files = self.instance.files().await?;
        let changes =
            workspace::changes(&self.before, workspace::list(&mut files, &layout.run_workdir).await?);
        for (name, info) in &changes {
            if info.kind() != FileKind::Folder {
                harvest.changed_files.push(name.clone());
            } else if layout.user.uid != 0 && info.mode & 0o500 != 0o500 {
                harvest
                    .warnings
                    .push(format!("what lies in {name:?} was left out: the program closed that folder"));
            }
        }
        match &self.job.out {
            Some(out) => workspace::copy_out(&mut files, &layout.run_workdir, &changes, out, harvest).await,
            None => Ok(()),
        }
    }

    async fn review(&self, project: &Project, harvest: &mut Harvest) -> Result<()> {
        let patch = self.job.diff.as_ref().map(|_| self.scratch.path().join("patch"));
        let hidden = self.hidden.iter().map(Into::into).collect();
        let review = Review {
            project: project.clone(),
            area: Area::within(self.scratch.path()),
            hidden,
            patch: patch.clone(),
        };
        let findings: Findings = worker::run_as(review::NAME, &review)
            .await
            .map_err(|error| Error::invalid(error.message).during("find the project's changes"))?;
        harvest.changed_files = findings.written.into_iter().map(Into::into).collect();
        harvest.deleted_files = Some(findings.deleted.into_iter().map(Into::into).collect());
        harvest.warnings.extend(findings.warnings);
        harvest.failed |= findings.is_incomplete;
        if let Some((from, to)) = patch.zip(self.job.diff.as_deref()) {
            deliver(&from, to)
                .unwrap_or_else(|cause| harvest.fail(Error::of_file(format_args!("write {to:?}"), &cause)));
        }
        let Some(out) = &self.job.out else { return Ok(()) };
        let (mut files, mut changes) = (self.instance.files().await?, Listing::new());
        for name in &harvest.changed_files {
            match files.describe(&project.path.join(name)).await {
                Ok(info) => drop(changes.insert(name.clone(), info)),
                Err(error) => harvest.warnings.push(error.message),
            }
        }
        workspace::copy_out(&mut files, &project.path, &changes, out, harvest).await
    }
}

/// `to` may be a pipe, or `-` for stdout.
fn deliver(from: &Path, to: &Path) -> std::io::Result<()> {
    let mut to =
        if to == "-" { rustix::stdio::stdout().try_clone_to_owned()?.into() } else { File::create(to)? };
    std::io::copy(&mut File::open(from)?, &mut to).map(drop)
}
