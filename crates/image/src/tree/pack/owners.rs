//! Works out whom a stored file belongs to in a sandbox.

use std::ffi::OsStr;
use std::path::PathBuf;

use arenite_sys::descriptors::path_of;
use rustix::fs::FileType;

use super::overlay::{Found, Level};
use crate::owners::{HighIds, LayerOwners};
use crate::tree::entries::kind;
use crate::tree::lost_owners;
use crate::view::View;

pub struct Owners {
    layers: Vec<LayerOwners>,
    high_ids: HighIds,
    callers_id: u32,
    has_one_id: bool,
}

impl Owners {
    pub fn new(folders: &[PathBuf], callers_id: u32) -> Self {
        let layers: Vec<_> = folders.iter().map(|files| LayerOwners::read(files)).collect();
        let view = View::new(folders.to_vec());
        let high_ids = HighIds::of_image(&[], &[view.text("etc/passwd"), view.text("etc/group")], &layers);
        Self { layers, high_ids, callers_id, has_one_id: lost_owners::has_one_id() }
    }

    /// `found` is an entry and those that it covers. `parent` is the owner of its folder.
    pub fn of(&self, found: &[Found<'_>], name: &OsStr, parent: (u32, u32)) -> (u32, u32) {
        let mut writer = (0, 0);
        for Found { part, stat } in found {
            let sole_owner = match part.level {
                Level::Layer(index) => self.layers[index].sole_owner,
                _ if self.has_one_id => break,
                _ => None,
            };
            // A sandbox with one id changes no owner. So only what it has added is its user's.
            if let Some(user) = sole_owner {
                writer = user;
                continue;
            }
            let (uid, gid) = match kind(stat) {
                _ if !self.has_one_id => (self.in_sandbox(stat.st_uid), self.in_sandbox(stat.st_gid)),
                FileType::RegularFile | FileType::Directory => {
                    lost_owners::recorded(&path_of(&*part.folder).join(name)).unwrap_or((0, 0))
                }
                _ => return parent,
            };
            return (self.high_ids.shown(uid), self.high_ids.shown(gid));
        }
        writer
    }

    /// Without root, this process has the caller as its 0, and the sandbox had the caller as `callers_id`. Both
    /// gave the subordinate ids to the others, in order.
    fn in_sandbox(&self, id: u32) -> u32 {
        match id {
            0 => self.callers_id,
            _ if id <= self.callers_id => id - 1,
            _ => id,
        }
    }
}
