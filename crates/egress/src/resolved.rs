//! The names by which a sandbox has come to know each address.

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use crate::address;

const KEPT: usize = 4096;

/// Programs keep addresses well past their time to live, but an address also changes hands.
const LIFETIME: Duration = Duration::from_secs(3600);

/// Oldest first.
#[derive(Default)]
pub struct Resolved(VecDeque<(Ipv4Addr, String, Instant)>);

impl Resolved {
    pub fn add(&mut self, address: Ipv4Addr, name: &str) {
        self.0.retain(|(known, by, _)| *known != address || by != name);
        if self.0.len() == KEPT {
            self.0.pop_front();
        }
        self.0.push_back((address, name.into(), Instant::now()));
    }

    pub fn has_stand_in(&self, name: &str) -> bool {
        self.0.iter().any(|(known, by, _)| address::is_stand_in(*known) && by == name)
    }

    /// It comes from the name, so that one that a program has kept from an earlier server leads to no other host.
    pub fn add_stand_in(&mut self, name: &str) -> Ipv4Addr {
        let mut number = BuildHasherDefault::<DefaultHasher>::default().hash_one(name);
        while self.0.iter().any(|(known, by, _)| *known == address::stand_in(number) && by != name) {
            number = number.wrapping_add(1);
        }
        self.add(address::stand_in(number), name);
        address::stand_in(number)
    }

    /// The latest few, newest first.
    pub fn names_of(&self, address: Ipv4Addr) -> Vec<String> {
        let fresh =
            self.0.iter().rev().filter(|(known, _, when)| *known == address && when.elapsed() < LIFETIME);
        fresh.take(16).map(|(_, name, _)| name.clone()).collect()
    }
}
