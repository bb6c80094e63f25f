//! Owners that a stored file cannot have: ids above 65534, and any id where Arenite has only one.
//!
//! A sandbox has 65,535 ids of the host. So a file with a higher owner is stored under a stand-in, from a range that
//! images leave unused. A launch maps the high id to its stand-in, and a save writes the high id again.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

pub const HIGHEST_STORED_ID: u32 = 65_534;

/// Stored layers hold the stand-ins, so these two never change.
const FIRST_STAND_IN: u32 = 61_184;
const STAND_INS: u32 = 2803;

/// Each takes two lines of a map of ids, which must fit a page.
pub(crate) const MOST_HIGH_IDS: usize = 32;

/// Beside a layer's files. Most layers have none.
const RECORD: &str = "owners.json";

/// The id under which the files of `id` are stored.
pub fn stored_id(id: u32) -> u32 {
    if id <= HIGHEST_STORED_ID { id } else { FIRST_STAND_IN + id % STAND_INS }
}

/// What a layer's files do not tell about their owners. This is part of the data format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LayerOwners {
    pub high_ids: BTreeSet<u32>,
    /// The user and group of a sandbox that had no other, and wrote the layer.
    pub sole_owner: Option<(u32, u32)>,
}

impl LayerOwners {
    pub fn read(layer_files: &Path) -> Self {
        let bytes = std::fs::read(layer_files.with_file_name(RECORD)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    /// The caller syncs the folder.
    pub fn write(&self, layer_folder: &Path) -> io::Result<()> {
        if *self == Self::default() {
            return Ok(());
        }
        let mut file = std::fs::File::create(layer_folder.join(RECORD))?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.sync_all()
    }

    pub fn note(&mut self, id: u32) {
        if id > HIGHEST_STORED_ID && id != u32::MAX && self.high_ids.len() < MOST_HIGH_IDS {
            self.high_ids.insert(id);
        }
    }
}

/// The high ids of an image, by their stand-ins.
#[derive(Clone, Debug, Default)]
pub struct HighIds(BTreeMap<u32, u32>);

impl HighIds {
    /// `first` are the ids that matter most. `tables` are the texts of `/etc/passwd` and `/etc/group`.
    pub fn of_image(first: &[u32], tables: &[String; 2], layers: &[LayerOwners]) -> Self {
        let mut ids = first.to_vec();
        for line in tables.iter().flat_map(|table| table.lines()) {
            ids.extend(line.split(':').skip(2).take(2).filter_map(|field| field.parse::<u32>().ok()));
        }
        ids.extend(layers.iter().flat_map(|layer| &layer.high_ids));
        // If two ids are stored alike, the earlier one has the files of both.
        let mut taken = BTreeSet::new();
        let mut high = BTreeMap::new();
        for id in ids.into_iter().filter(|id| *id != u32::MAX) {
            if taken.insert(stored_id(id)) && id > HIGHEST_STORED_ID && high.len() < MOST_HIGH_IDS {
                high.insert(stored_id(id), id);
            }
        }
        Self(high)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The id that a sandbox sees for a stored one.
    pub fn shown(&self, stored: u32) -> u32 {
        self.0.get(&stored).copied().unwrap_or(stored)
    }

    /// Gives the high ids the places of their stand-ins in a map. A line is an id inside, an id outside and a count.
    pub fn insert_into(&self, lines: &[[u32; 3]]) -> Vec<[u32; 3]> {
        let mut map = Vec::new();
        for &[start, outside, count] in lines {
            let mut next = start;
            for (&stand_in, &high) in self.0.range(start..start + count) {
                map.push([next, outside + (next - start), stand_in - next]);
                map.push([high, outside + (stand_in - start), 1]);
                next = stand_in + 1;
            }
            map.push([next, outside + (next - start), start + count - next]);
        }
        map.retain(|[.., count]| *count > 0);
        map
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_high_id_takes_its_stand_ins_place_and_the_map_stays_within_its_range() {
        let [high, alike] = [100 * STAND_INS + 5, 101 * STAND_INS + 5];
        let ids = HighIds::of_image(&[7, high, alike, u32::MAX], &Default::default(), &[]);
        assert_eq!(
            ids.insert_into(&[[0, 1_000_000, 65_535]]),
            [[0, 1_000_000, 61_189], [high, 1_061_189, 1], [61_190, 1_061_190, 4345]]
        );
        assert_eq!(ids.shown(stored_id(alike)), high);
        assert!(HighIds::of_image(&[61_189, high], &Default::default(), &[]).is_empty());
    }
}
