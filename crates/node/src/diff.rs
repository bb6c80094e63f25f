//! What a diff asks of a sandbox's owner, and what it gets.

use std::fs::File;

use arenite_common::{DataDir, Result, on_disk};
use arenite_project::diff::PendingDiff;
use arenite_sandbox::Scratch;
use tokio::task::block_in_place;

pub const PATCH_FILE: &str = "patch";

/// What a sandbox has changed in its project.
pub struct Patch {
    pub file: File,
    pub len: u64,
    pub warnings: Vec<String>,
    /// Whether it fails to make one of those changes. A warning says which.
    pub is_incomplete: bool,
}

/// The sandbox's files have been read. The worker comes first, so that it is killed before its folder is removed.
pub(crate) struct PendingPatch {
    pub diff: PendingDiff,
    pub scratch: Scratch,
    pub data: DataDir,
}

impl PendingPatch {
    pub async fn finish(self) -> Result<Patch> {
        let summary = self.diff.finish(&self.data).await?;
        let (len, file) = on_disk(|| {
            let file = File::open(self.scratch.path().join(PATCH_FILE))?;
            Ok((file.metadata()?.len(), file))
        })?;
        block_in_place(|| drop(self.scratch));
        Ok(Patch { file, len, warnings: summary.warnings, is_incomplete: summary.is_incomplete })
    }
}
