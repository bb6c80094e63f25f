//! Lists what a sandbox has changed in its project, and writes that as a patch.
//!
//! A worker compares the overlay with what lies beneath it (`changes`), decides what the patch does about each file
//! (`edits`), and writes each in the form that `git apply` expects (`writer`).

mod attributes;
mod baseline;
mod changes;
mod edits;
pub(crate) mod filters;
mod ignored;
mod layers;
mod line_ends;
mod merge;
mod notes;
mod offers;
mod patch;
mod request;
mod spool;
mod stand_in;
mod summary;
mod view;
mod worker;
mod writer;

use arenite_common::{DataDir, Result};
use arenite_sandbox::worker::Worker;

pub use self::baseline::{record as record_baseline, record_or_inherit as record_or_inherit_baseline};
use self::filters::FilterJob;
pub use self::notes::Notes;
pub use self::request::{DiffRequest, Since, Subject};
pub use self::summary::DiffSummary;
use self::worker::Step;
pub use self::worker::{NAME, main};

/// Dropping it ends the work.
pub struct PendingDiff(Worker);

impl PendingDiff {
    /// Nothing may be running in the sandbox until this returns.
    pub async fn read(request: DiffRequest) -> Result<Self> {
        let mut worker = Worker::start(NAME).await?;
        worker.ask::<()>(&Step::Read(request.into())).await?;
        Ok(Self(worker))
    }

    /// Writes the patch, if one is wanted.
    pub async fn finish(self, data: &DataDir) -> Result<DiffSummary> {
        let Self(mut worker) = self;
        if let Some(job) = worker.ask::<Option<FilterJob>>(&Step::Prepare).await? {
            job.run(data.path()).await;
        }
        let summary = worker.ask(&Step::Write).await;
        worker.end().await;
        summary
    }
}

impl DiffRequest {
    pub async fn run(self, data: &DataDir) -> Result<DiffSummary> {
        PendingDiff::read(self).await?.finish(data).await
    }
}
