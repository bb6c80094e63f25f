//! What a diff has to tell, beside its patch.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

const NAMES_SHOWN: usize = 10;

#[derive(Default, Serialize, Deserialize)]
pub struct DiffSummary {
    /// With those that git ignores.
    pub written: Vec<OsString>,
    pub deleted: Vec<OsString>,
    pub warnings: Vec<String>,
    /// Whether the patch fails to make one of the sandbox's changes.
    pub is_incomplete: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remark {
    Conflict,
    ConflictOfDeletion,
    FolderInTheWay,
    FileInTheWay,
    TooLarge,
    RefusedName,
    NotFiltered,
    Hidden,
    Merged,
    OfferedAgain,
}

impl Remark {
    fn text(self) -> &'static str {
        match self {
            Self::Conflict => {
                "not merged: the real folder's version has changed too, so the patch keeps that, and adds the \
                 sandbox's beside it as NAME.sandbox"
            }
            Self::ConflictOfDeletion => "not deleted: the real folder's version has changed meanwhile",
            Self::FolderInTheWay => {
                "added as NAME.sandbox: the real folder of that name has files that the patch cannot delete"
            }
            Self::FileInTheWay => "left out: a real file that the patch cannot delete is in the way",
            Self::TooLarge => {
                "left out of the patch, which takes files of 256M and 768M in all; fetch it with --out or `arenite cp`"
            }
            Self::RefusedName => "left out: git takes no file of that name",
            Self::NotFiltered => {
                "not converted: git's filter did not work in a sandbox; the patch has the sandbox's \
                 version as NAME.sandbox, if there is one"
            }
            Self::Hidden => "left out: the program wrote it, and the project's own is hidden",
            Self::Merged => "also changed in the real folder, so the patch merges the two; check the result",
            Self::OfferedAgain => {
                "in an earlier patch too; if you applied that and then reverted it, this patch brings the change back"
            }
        }
    }
}

/// The files that each remark is about.
#[derive(Default)]
pub struct Remarks(BTreeMap<Remark, Vec<String>>);

impl Remarks {
    pub fn add(&mut self, remark: Remark, name: &Path) {
        self.0.entry(remark).or_default().push(format!("{name:?}"));
    }

    pub fn add_to(self, summary: &mut DiffSummary) {
        for (remark, names) in self.0 {
            let mut subject = names[..names.len().min(NAMES_SHOWN)].join(", ");
            if names.len() > NAMES_SHOWN {
                subject += &format!(" and {} more", names.len() - NAMES_SHOWN);
            }
            let verb = if names.len() == 1 { "was" } else { "were" };
            summary.warnings.push(format!("{subject} {verb} {}", remark.text()));
            summary.is_incomplete |=
                !matches!(remark, Remark::Hidden | Remark::Merged | Remark::OfferedAgain);
        }
    }
}
