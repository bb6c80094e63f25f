//! Copies what a sandbox has written into a new layer.
//!
//! A pass lists the sandbox's files ([`scan`]), works out what an earlier snapshot's layers lack ([`earlier`]), and
//! makes the new layer hold just that ([`draft`]). The early passes are made while the sandbox runs, so the last
//! one, for which it is frozen, finds little to copy.

mod changes;
mod content;
mod doubts;
mod draft;
mod earlier;
mod history;
mod listing;
mod queue;
mod scan;
mod source;

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub(super) use self::content::{next_data, read_acl, read_xattrs, write_acl};
use self::doubts::Pass;
use self::draft::Draft;
use self::earlier::{Earlier, Plan};
pub use self::history::History;
use self::listing::Folder;
use self::scan::scan;
pub(super) use self::source::open_file;
pub use self::source::{Origin, Source};
use super::marks::Marks;
use crate::Layer;
use crate::store::LayerDraft;

const MOST_EARLY_PASSES: usize = 4;

/// So little changes during a pass which copies for no longer than this, that the next can be the last.
const BRIEF: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub struct Copying {
    /// The folder of the store that has the history's layers.
    pub store: PathBuf,
    pub history: History,
    /// Of the new layer.
    pub id: String,
    pub into: LayerDraft,
    pub reserve: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Copied {
    /// Its layers, the new one among them, have the sandbox's files.
    pub history: History,
    /// `None` if nothing has changed.
    pub new_layer: Option<Layer>,
    /// Of all that the sandbox has written.
    pub bytes: u64,
}

pub struct Copier {
    earlier: Earlier,
    id: String,
    into: LayerDraft,
    reserve: u64,
    marks: Marks,
    /// Made when there is first something to copy.
    draft: Option<Draft>,
    has_copied_ahead: bool,
}

impl Copier {
    pub fn new(Copying { store, history, id, into, reserve }: Copying, marks: Marks) -> io::Result<Self> {
        let earlier = Earlier::open(store, history)?;
        Ok(Self { earlier, id, into, reserve, marks, draft: None, has_copied_ahead: false })
    }

    /// While the sandbox runs: copies for as long as that leaves much less to copy.
    pub fn copy_ahead(&mut self, sources: &[Source]) -> io::Result<()> {
        let mut before = Duration::MAX;
        for _ in 0..MOST_EARLY_PASSES {
            // The sandbox may be past a limit only for the moment. The last pass will tell.
            let Ok(now) = scan(sources, self.marks) else { break };
            let Some(took) = self.pass(&now, sources, Pass::Early)? else { break };
            if took < BRIEF || took > before / 2 {
                break;
            }
            before = took;
        }
        Ok(())
    }

    /// The sandbox must be frozen or stopped.
    pub fn copy(&mut self, sources: &[Source]) -> io::Result<Copied> {
        let now = scan(sources, self.marks)?;
        let has_changed = self.pass(&now, sources, Pass::Last)?.is_some();
        let mut new = None;
        if has_changed && let Some(draft) = &self.draft {
            new = Some((Layer { id: self.id.clone(), bytes: draft.listing.bytes() }, &draft.copies));
        }
        let new_layer = new.as_ref().map(|(layer, _)| layer.clone());
        Ok(Copied { history: self.earlier.history(new), new_layer, bytes: now.bytes() })
    }

    /// Returns how long the copying took, or `None` if no layer is needed.
    fn pass(&mut self, now: &Folder, sources: &[Source], pass: Pass) -> io::Result<Option<Duration>> {
        let plan = self.earlier.plan(now, sources, pass, pass == Pass::Last && self.has_copied_ahead)?;
        self.has_copied_ahead = true;
        let wanted = match &plan {
            Plan::Nothing => return Ok(None),
            Plan::Changes(changes) => changes,
            Plan::Everything => now,
        };
        let draft = match self.draft.take() {
            Some(draft) => draft,
            None => Draft::new(&self.into.files(), self.into.scratch(), self.marks, self.reserve)?,
        };
        let draft = self.draft.insert(draft);
        draft.recheck(sources, pass)?;
        let started = Instant::now();
        draft.update(wanted, sources, pass)?;
        Ok(Some(started.elapsed()))
    }

    /// Completes the new layer, but does not sync it. Only `with_listing` can a later snapshot lie on top of it.
    pub fn finish(self, layer: &Layer, with_listing: bool) -> io::Result<LayerDraft> {
        if let Some(draft) = &self.draft {
            draft.remove_spare_names()?;
            if with_listing {
                let bytes = postcard::to_allocvec(&draft.listing).map_err(io::Error::other)?;
                std::fs::write(self.into.listing(), bytes)?;
            }
        }
        self.into.write_record(layer)?;
        Ok(self.into)
    }
}
