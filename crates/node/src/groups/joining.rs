//! Gives a new sandbox its place in a group.

use std::collections::BTreeSet;

use arenite_catalog::{Attachments, Membership, Settings, State};
use arenite_common::{Error, ErrorKind, Result, random_hex};

use crate::node::Node;

const MOST_MEMBERS: usize = 1000;

/// The network of a group whose members name none, as in a compose file.
const DEFAULT_NETWORK: &str = "default";

/// The first number above `taken` whose address does not end in 0, 1 or 255, which programs treat specially. A
/// number that has been given up is thus not soon given out again.
pub(super) fn next_number(taken: &BTreeSet<u16>) -> u16 {
    let highest = taken.last().copied().unwrap_or_default();
    let is_free = |number: &u16| (2..255).contains(&(number % 256)) && !taken.contains(number);
    (highest..u16::MAX).chain(0..highest).find(is_free).unwrap_or_default()
}

impl Node {
    /// Of the members that are not being deleted, whichever token may see them.
    pub(super) fn memberships(&self, group: &str) -> Vec<Membership> {
        let mut memberships = Vec::new();
        for member in self.services.registry.by_group(self.workspace_name(), group) {
            let record = &member.published().record;
            if record.state != State::Deleting {
                memberships.extend(record.settings.group.clone());
            }
        }
        memberships
    }

    /// The caller has the group's turn. The sandbox is put on each network that the group has.
    pub(crate) fn place_in_group(&self, name: String, new: &Settings) -> Result<Membership> {
        self.check_network(Some(new.backend)).map_err(|error| error.during("join a group"))?;
        let others = self.memberships(&name);
        let (id, is_owners_only) = match others.first() {
            Some(other) => (other.id.clone(), other.is_owners_only),
            None => (random_hex::<8>(), new.is_owners_only()),
        };
        if is_owners_only && !self.is_owners {
            let why = format!("the group {name:?} is for the owner's token alone; choose another name");
            return Err(ErrorKind::PermissionDenied.error(why));
        }
        if new.is_owners_only() && !is_owners_only {
            return Err(Error::invalid(format!(
                "other tokens can use the group {name:?}, and would reach this sandbox's mounts, Python or packages \
                 through it; create this sandbox as the first of its group"
            )));
        }
        if others.len() >= MOST_MEMBERS {
            let why = format!("the group {name:?} has {MOST_MEMBERS} sandboxes; delete one");
            return Err(ErrorKind::Exhausted.error(why));
        }
        let mut attachments = Attachments::default();
        attachments.networks.insert(DEFAULT_NETWORK.into(), BTreeSet::new());
        for network in others.iter().flat_map(|other| other.attachments.networks.keys()) {
            attachments.networks.insert(network.clone(), BTreeSet::new());
        }
        let number = next_number(&others.iter().map(|other| other.number).collect());
        Ok(Membership { name, id, is_owners_only, number, attachments })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_rise_pass_over_special_addresses_and_wrap_around() {
        let after = |taken: &[u16]| next_number(&taken.iter().copied().collect());
        assert_eq!([after(&[]), after(&[5]), after(&[254]), after(&[2, 65534])], [2, 6, 258, 3]);
    }
}
