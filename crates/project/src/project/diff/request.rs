//! What a diff is asked to do.

use std::path::PathBuf;

use arenite_isolation::{Area, Backend};
use serde::{Deserialize, Serialize};

use super::notes::Notes;
use crate::project::checkout::Project;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Since {
    /// The sandbox's own changes. The patch applies on top of those of the snapshot that it began with.
    Launch,
    /// All that it has and the real folder lacks. It may be asked again, after the patch has been applied.
    Project,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Subject {
    Project(Project),
    /// A folder of a one-shot sandbox's own files, by its path there.
    Folder(PathBuf),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DiffRequest {
    pub subject: Subject,
    /// The sandbox's own layers.
    pub area: Area,
    /// These also name the layers of its image.
    pub notes: Notes,
    pub since: Since,
    /// The sandbox's. A filter gets its files, and so runs on the same.
    pub backend: Backend,
    /// A path for a new folder, which the caller removes.
    pub scratch: PathBuf,
    /// Where to write the patch, if one is wanted.
    pub patch: Option<PathBuf>,
    /// Whether a file that is not UTF-8 counts as binary, so that the patch can be sent as text.
    pub utf8_only: bool,
}
