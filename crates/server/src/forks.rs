//! What holds for a fork that is asked for over REST, in any dialect.

use arenite_common::Result;

use crate::request::invalid;

const MOST: usize = 1000;

/// How many to make: one by default.
pub fn count(asked: Option<usize>) -> Result<usize> {
    match asked.unwrap_or(1) {
        count @ 1..=MOST => Ok(count),
        _ => Err(invalid("count", format_args!("it must be from 1 to {MOST}"))),
    }
}
