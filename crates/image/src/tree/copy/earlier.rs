//! The layers of a sandbox's earlier snapshots, and the choice of how many of them the next one keeps.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use super::changes::{self, NeedsFullCopy};
use super::doubts::{self, Copies};
use super::history::History;
use super::listing::Folder;
use super::source::Source;
use crate::Layer;
use crate::store::{layer_files, layer_listing};

/// Outdated copies may take this, and half as much as the current ones.
const OUTDATED_BYTES: u64 = 256 << 10;

/// What the new layer must hold.
pub enum Plan {
    Nothing,
    Changes(Folder),
    Everything,
}

pub struct Earlier {
    store: PathBuf,
    history: History,
    /// One for each layer of the history, whose doubts are here meanwhile.
    copies: Vec<Copies>,
    /// Of all the layers together.
    listing: Folder,
}

impl Earlier {
    pub fn open(store: PathBuf, mut history: History) -> io::Result<Self> {
        let mut copies = Vec::new();
        for (layer, doubts) in &mut history.layers {
            let top = File::open(layer_files(&store, layer))?.into();
            copies.push(Copies { top, doubts: std::mem::take(doubts) });
        }
        let mut earlier = Self { store, history, copies, listing: Folder::blank() };
        earlier.keep(earlier.copies.len());
        Ok(earlier)
    }

    /// Keeps the lowest `count` layers, as far as their listings can be read.
    fn keep(&mut self, count: usize) {
        self.listing = Folder::blank();
        let mut kept = 0;
        for layer in self.history.layers().take(count) {
            let Ok(bytes) = std::fs::read(layer_listing(&self.store, layer)) else { break };
            let Ok(mut listing) = postcard::from_bytes::<Folder>(&bytes) else { break };
            listing.each_file(&mut |file| file.layer = kept);
            self.listing.apply(listing);
            kept += 1;
        }
        self.history.truncate(kept.into());
        self.copies.truncate(kept.into());
    }

    /// Gives up layers until the sandbox's files as they are `now` can lie on top of the rest. `in_a_hurry`, it
    /// keeps some that would better be merged.
    pub fn plan(&mut self, now: &Folder, sources: &[Source], in_a_hurry: bool) -> io::Result<Plan> {
        self.check_sources(sources)?;
        let room = self.history.room() + usize::from(in_a_hurry && self.history.has_spare_room());
        while !self.copies.is_empty() {
            doubts::recheck(&mut self.listing, &mut self.copies, sources);
            let sizes: Vec<_> = self.history.layers().map(|layer| layer.bytes).collect();
            let count = match changes::between(&self.listing, now) {
                Ok(None) => return Ok(Plan::Nothing),
                Err(NeedsFullCopy) => 0,
                Ok(Some(_)) if sizes.len() >= room => not_worth_merging(&sizes),
                Ok(Some(changes)) => {
                    if in_a_hurry || !is_wasteful(sizes.iter().sum::<u64>() + changes.bytes(), now.bytes()) {
                        return Ok(Plan::Changes(changes));
                    }
                    sizes.len() - 1
                }
            };
            self.keep(count);
        }
        Ok(Plan::Everything)
    }

    /// The layers are of no use once a source has been removed, since the image shows through again.
    fn check_sources(&mut self, sources: &[Source]) -> io::Result<()> {
        let ids = sources.iter().map(Source::id).collect::<io::Result<Vec<_>>>()?;
        let before = &self.history.sources;
        let are_same = before.len() == ids.len()
            && before.iter().zip(&ids).all(|pair| match pair {
                (None, _) => true,
                (Some(_), None) => false,
                (Some(old), Some(new)) => old.is_surely(new),
            });
        if !are_same {
            self.keep(0);
        }
        self.history.sources = ids;
        Ok(())
    }

    /// With the layer that has just been made, if there is one.
    pub fn history(&self, new: Option<(Layer, &Copies)>) -> History {
        let mut history = self.history.clone();
        for ((_, doubts), copies) in history.layers.iter_mut().zip(&self.copies) {
            doubts.clone_from(&copies.doubts);
        }
        if let Some((layer, copies)) = new {
            history.layers.push((layer, copies.doubts.clone()));
        }
        history
    }
}

fn is_wasteful(stored: u64, current: u64) -> bool {
    stored > current + current / 2 + OUTDATED_BYTES
}

/// How many of the layers with these sizes to keep. The highest goes, and with it those that are not much larger
/// than all above them. So a large layer is seldom copied again.
fn not_worth_merging(sizes: &[u64]) -> usize {
    let mut kept = sizes.len() - 1;
    while kept > 0 && sizes[kept - 1] <= 2 * sizes[kept..].iter().sum::<u64>() {
        kept -= 1;
    }
    kept
}
