//! Translates between the ids that a worker sees on stored files, and those that a sandbox sees.

use serde::{Deserialize, Serialize};

use crate::tree::lost_owners;

pub const ACCESS_ACL: &[u8] = b"system.posix_acl_access";
pub const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";

/// Which ids this process can give to files.
#[derive(Clone, Copy, PartialEq)]
pub enum IdSpace {
    /// It is root. Files are stored under the ids that sandboxes see.
    Host,
    /// Its 0 is the caller, and the rest are the caller's subordinate ids.
    Subordinate,
    /// All files are the caller's.
    Single,
}

/// What the stored ids of a tree mean.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Ownership {
    /// As in [`crate::Image`].
    pub callers_id: u32,
    /// The owner of files that have no other record, where there is only one id.
    pub usual_owner: (u32, u32),
    /// Whether all files are that owner's, whatever ids there are.
    pub is_all_usual_owners: bool,
}

impl IdSpace {
    pub fn of_this_process(is_host_root: bool) -> Self {
        if is_host_root {
            Self::Host
        } else if rustix::process::geteuid().is_root() && !lost_owners::has_one_id() {
            Self::Subordinate
        } else {
            Self::Single
        }
    }

    /// A sandbox has the caller as `callers_id`, and gives the subordinate ids to the others, in order.
    pub(super) fn in_sandbox(self, stored: u32, callers_id: u32) -> u32 {
        match (self, stored) {
            (Self::Host, _) => stored,
            (Self::Single, _) | (_, 0) => callers_id,
            _ if stored <= callers_id => stored - 1,
            _ => stored,
        }
    }

    /// `own` is this process's id.
    pub(super) fn on_disk(self, id: u32, callers_id: u32, own: u32) -> u32 {
        match self {
            Self::Host => id,
            Self::Single => own,
            Self::Subordinate if id == callers_id => 0,
            Self::Subordinate if id < callers_id => id + 1,
            Self::Subordinate => id,
        }
    }
}

/// Changes the ids that an ACL names. `translate` also learns whether an id is a group's.
pub fn translate_acl(acl: &mut [u8], translate: impl Fn(u32, bool) -> u32) {
    const NAMED_USER: u16 = 2;
    const NAMED_GROUP: u16 = 8;
    // After the version come entries of a tag, permissions and an id.
    let (entries, _) = acl.get_mut(4..).unwrap_or_default().as_chunks_mut::<8>();
    for [tag_low, tag_high, _, _, id @ ..] in entries {
        let tag = u16::from_le_bytes([*tag_low, *tag_high]);
        if tag == NAMED_USER || tag == NAMED_GROUP {
            *id = translate(u32::from_le_bytes(*id), tag == NAMED_GROUP).to_le_bytes();
        }
    }
}
