//! What the earlier patches of a lasting sandbox would have made of each file.
//!
//! If the user has applied one, that is a change of the real folder too, but the sandbox has gone on from it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::baseline::{LARGEST_COPY, MOST_COPIED};
use super::merge::merge;
use super::notes::Notes;
use crate::project::tree::{Stamp, Version};

/// These are part of the data format. Other types need another name.
const NOTE: &str = "offers-1";
const TARGETS_NOTE: &str = "targets-1";

const MOST_PER_FILE: usize = 32;

#[derive(Default, Serialize, Deserialize)]
pub struct Offers {
    /// Oldest first.
    files: BTreeMap<OsString, Vec<Offer>>,
    bytes_copied: u64,
    /// The digest and the stamp of each real file, from when a patch was first made for that content.
    #[serde(skip)]
    targets: BTreeMap<OsString, (String, Stamp)>,
    #[serde(skip)]
    has_changed: bool,
}

#[derive(Serialize, Deserialize)]
struct Offer {
    /// The digest of what the patch makes of the file.
    result: String,
    /// Whether that is the sandbox's version, and no merge.
    is_sandboxes: bool,
    /// The sandbox's version, if there was room for it.
    copy: Option<Version>,
}

impl Offer {
    fn size(&self) -> u64 {
        self.copy.as_ref().map_or(0, |copy| copy.content.len() as u64)
    }
}

/// The version from which the real folder and the sandbox have both gone on.
pub struct Base {
    /// The outer `None` if it is not known.
    pub version: Option<Option<Version>>,
    /// Whether the real file is just what the sandbox once had.
    pub is_applied_patch: bool,
}

impl Offers {
    pub fn read(notes: &Notes) -> Self {
        Self { targets: notes.read(TARGETS_NOTE).unwrap_or_default(), ..notes.read(NOTE).unwrap_or_default() }
    }

    pub fn write(&self, notes: &Notes) -> io::Result<()> {
        if self.has_changed {
            notes.write(TARGETS_NOTE, &self.targets)?;
            notes.write(NOTE, self)?;
        }
        Ok(())
    }

    /// Notes what a patch applies to. Returns whether an earlier patch was for the same content, and the file has been
    /// touched since. That is the only trace of a patch that was applied and then reverted.
    pub fn note_target(&mut self, name: &Path, real: Option<&Version>, stamp: Stamp) -> bool {
        let content = digest(real);
        if let Some((earlier_content, earlier_stamp)) = self.targets.get(name.as_os_str())
            && *earlier_content == content
        {
            return *earlier_stamp != stamp;
        }
        self.targets.insert(name.into(), (content, stamp));
        self.has_changed = true;
        false
    }

    /// `first` is the baseline's version.
    pub fn base(&mut self, name: &Path, first: Option<Option<Version>>, real: Option<&Version>) -> Base {
        let mut base = Base { version: first, is_applied_patch: false };
        let Some(offers) = self.files.get_mut(name.as_os_str()) else { return base };
        let real_digest = digest(real);
        let mut applied = 0;
        for (number, offer) in offers.iter().enumerate() {
            if offer.result == real_digest && offer.is_sandboxes {
                base = Base { version: Some(real.cloned()), is_applied_patch: true };
            } else if offer.result == real_digest || is_part_of(real, offer, &base) {
                base = Base { version: offer.copy.clone().map(Some), is_applied_patch: false };
            } else {
                continue;
            }
            applied = number;
        }
        // That makes it the first, which is never dropped for lack of room.
        for earlier in offers.drain(..applied) {
            self.bytes_copied = self.bytes_copied.saturating_sub(earlier.size());
        }
        base
    }

    pub fn add(&mut self, name: &Path, sandbox: Option<&Version>, result: Option<&Version>) {
        let mut offer = Offer { result: digest(result), is_sandboxes: sandbox == result, copy: None };
        let offers = self.files.entry(name.into()).or_default();
        let is_same = |last: &Offer| {
            last.result == offer.result
                && ((last.is_sandboxes && offer.is_sandboxes) || last.copy.as_ref() == sandbox)
        };
        if offers.last().is_some_and(is_same) {
            return;
        }
        if offers.len() >= MOST_PER_FILE {
            self.bytes_copied = self.bytes_copied.saturating_sub(offers.remove(1).size());
        }
        let size = sandbox.map_or(0, |version| version.content.len() as u64);
        if size <= LARGEST_COPY && self.bytes_copied + size <= MOST_COPIED {
            offer.copy = sandbox.cloned();
            self.bytes_copied += size;
        }
        offers.push(offer);
        self.has_changed = true;
    }
}

/// Whether the real file has all the changes of an offer, beside others.
fn is_part_of(real: Option<&Version>, offer: &Offer, base: &Base) -> bool {
    let (Some(base), Some(offered)) = (&base.version, &offer.copy) else { return false };
    base.as_ref() != Some(offered)
        && merge(base.as_ref(), real, Some(offered)).is_some_and(|merged| merged.as_ref() == real)
}

fn digest(version: Option<&Version>) -> String {
    match version {
        Some(Version { mode, content }) => format!("{mode:o} {}", arenite_image::digest::of(content)),
        None => String::new(),
    }
}
