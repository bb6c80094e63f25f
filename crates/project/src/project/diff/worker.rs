//! The steps of a diff, which a worker process takes one after another.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::attributes::Attributes;
use super::baseline::Baseline;
use super::changes::{self, Changes};
use super::edits::Planner;
use super::filters::{FilterJob, Output};
use super::ignored::IgnoreRules;
use super::offers::Offers;
use super::request::{DiffRequest, Since, Subject};
use super::spool::Spool;
use super::summary::{DiffSummary, Remark, Remarks};
use super::view::Overlay;
use super::writer::Writer;
use super::{layers, stand_in};
use crate::project::checkout::Project;

/// When this executable is started under this name, it must call [`main`] and nothing else.
pub const NAME: &str = "arenite-diff";

#[derive(Serialize, Deserialize)]
pub enum Step {
    /// After this, nothing of the sandbox is needed.
    Read(Box<DiffRequest>),
    /// Gives an `Option<FilterJob>`, which has to be run before the next step.
    Prepare,
    /// Gives the `DiffSummary`.
    Write,
}

pub fn main() -> io::Result<()> {
    let mut diff = None;
    let not_begun = || io::Error::other("no diff has begun");
    arenite_sandbox::worker::serve(|step| match step {
        Step::Read(request) => {
            diff = Some(Diff::read(*request)?);
            Ok(Value::Null)
        }
        Step::Prepare => Ok(serde_json::to_value(diff.as_mut().ok_or_else(not_begun)?.prepare()?)?),
        Step::Write => Ok(serde_json::to_value(diff.take().ok_or_else(not_begun)?.write()?)?),
    })
}

struct Diff {
    request: DiffRequest,
    /// For a folder that is none, its stand-in.
    project: Project,
    /// The file that has the caller's git settings.
    settings: PathBuf,
    baseline: Baseline,
    spool: Spool,
    attributes: Attributes,
    summary: DiffSummary,
    remarks: Remarks,
}

impl Diff {
    fn read(request: DiffRequest) -> io::Result<Self> {
        let (project, (overlay, level)) = match &request.subject {
            Subject::Project(project) => (project.clone(), layers::of_project(&request, project)?),
            Subject::Folder(folder) => {
                let stand_in = Project::stand_in(request.scratch.join("stand-in"));
                (stand_in, layers::of_folder(&request, folder)?)
            }
        };
        let mut diff = Self {
            settings: project.checkout.git.write_to(&request.scratch.join("settings"))?,
            baseline: Baseline::read(&project, &request.notes),
            spool: Spool::new(&request.scratch.join("spool"))?,
            attributes: Attributes::default(),
            summary: DiffSummary::default(),
            remarks: Remarks::default(),
            request,
            project,
        };
        let mut found = changes::above(&overlay, level)?;
        if found.skipped_long_paths {
            diff.summary.is_incomplete = diff.request.patch.is_some();
            diff.summary.warnings.push("files whose paths are over 4,000 bytes were left out".into());
        }
        if let Some(repository) = diff.project.repository_within() {
            found.changes.retain(|change| !change.name.starts_with(&repository));
            found.undeletable.insert(repository);
        }
        for secret in found.changes.extract_if(.., |change| overlay.hidden.contains(&change.name)) {
            diff.remarks.add(Remark::Hidden, &secret.name);
        }
        for change in &found.changes {
            match change.new {
                Some(_) => diff.summary.written.push(change.name.clone().into()),
                None => diff.summary.deleted.push(change.name.clone().into()),
            }
        }
        if diff.request.patch.is_some() {
            diff.plan_edits(&overlay, level, found)?;
        }
        Ok(diff)
    }

    fn plan_edits(&mut self, overlay: &Overlay, level: usize, found: Changes<'_>) -> io::Result<()> {
        let DiffRequest { subject, notes, since, scratch, .. } = &self.request;
        let mut tracked = BTreeSet::new();
        if let Subject::Folder(_) = subject {
            tracked = stand_in::fill(&self.project.path, overlay, level, &found.changes)?;
        }
        let rules = IgnoreRules { project: &self.project, overlay, settings: &self.settings };
        let ignored = rules.among(&found.changes, &scratch.join("rules")).unwrap_or_else(|cause| {
            self.summary
                .warnings
                .push(format!("the patch also has the files that git would ignore: {cause}"));
            BTreeSet::new()
        });
        let mut offers = if *since == Since::Project { Offers::read(notes) } else { Offers::default() };
        let mut planner = Planner {
            overlay,
            level,
            baseline: &self.baseline,
            offers: &mut offers,
            spool: &mut self.spool,
            remarks: &mut self.remarks,
            kept: found.undeletable,
        };
        planner.add_all(&found.changes, &(&ignored - &tracked))?;
        if *since == Since::Project { offers.write(notes) } else { Ok(()) }
    }

    fn writer(&self) -> Writer<'_> {
        Writer {
            project: &self.project,
            baseline: &self.baseline,
            spool: &self.spool,
            attributes: &self.attributes,
            utf8_only: self.request.utf8_only,
        }
    }

    fn prepare(&mut self) -> io::Result<Option<FilterJob>> {
        let (project, DiffRequest { backend, scratch, .. }) = (&self.project, &self.request);
        let names: Vec<&Path> = self.spool.names().collect();
        if names.is_empty() {
            return Ok(None);
        }
        match Attributes::of(&names, project, &self.settings, &scratch.join("empty")) {
            Ok(attributes) => self.attributes = attributes,
            Err(cause) => self.summary.warnings.push(format!("the patch ignores git's attributes: {cause}")),
        }
        let inputs = scratch.join("filter");
        if self.writer().write_filter_inputs(&inputs)? == 0 {
            return Ok(None);
        }
        let filters = self.attributes.filters();
        let output = self.filter_output();
        Ok(Some(FilterJob { project: project.clone(), backend: *backend, filters, inputs, output }))
    }

    fn filter_output(&self) -> PathBuf {
        self.request.scratch.join("filtered")
    }

    fn write(mut self) -> io::Result<DiffSummary> {
        let mut remarks = std::mem::take(&mut self.remarks);
        if let Some(path) = &self.request.patch {
            self.writer().write(path, Output::open(&self.filter_output()), &mut remarks)?;
        }
        remarks.add_to(&mut self.summary);
        Ok(self.summary)
    }
}
