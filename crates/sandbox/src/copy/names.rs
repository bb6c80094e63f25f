//! The names of a tree's entries.

use arenite_common::{Error, Result};

/// A path below the top, and one more name that was too long to open.
const LONGEST_NAME: usize = 4095 + 256;

/// A name must be a path down from the top of the tree, or empty for the top itself.
pub fn check_name(name: &[u8]) -> Result<()> {
    if name.len() > LONGEST_NAME || name.contains(&0) {
        return Err(Error::invalid("a name has a NUL, or is too long for a path"));
    }
    if name.starts_with(b"/") || name.split(|byte| *byte == b'/').any(|part| part == b"..") {
        return Err(Error::invalid(format!(
            "the name {:?} leaves the folder; use relative names without `..`",
            String::from_utf8_lossy(name)
        )));
    }
    Ok(())
}
