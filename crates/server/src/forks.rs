//! What holds for a fork that is asked for over REST, in any dialect.

use arenite_catalog::Settings;
use arenite_common::Result;
use arenite_node::Identity;

use crate::compat::{concave, e2b};
use crate::request::invalid;

const MOST: usize = 1000;

/// How many to make: one by default.
pub fn count(asked: Option<usize>) -> Result<usize> {
    match asked.unwrap_or(1) {
        count @ 1..=MOST => Ok(count),
        _ => Err(invalid("count", format_args!("it must be from 1 to {MOST}"))),
    }
}

/// Puts right what a dialect has written of a sandbox's own name into its settings.
pub fn adapt(identity: &mut Identity, settings: &mut Settings) {
    settings.env.entry(concave::ID_VARIABLE.into()).and_modify(|id| id.clone_from(&identity.name));
    settings.env.entry(e2b::ID_VARIABLE.into()).and_modify(|id| id.clone_from(&identity.id));
}
