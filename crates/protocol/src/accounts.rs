//! Users and groups.

use std::fs::File;
use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

/// A user and group, as the sandbox sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ids {
    pub uid: u32,
    pub gid: u32,
}

impl Ids {
    pub const ROOT: Self = Self { uid: 0, gid: 0 };
}

/// A user, as the sandbox's own tables have it now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub ids: Ids,
    /// Beside its own. `None` leaves it to [`crate::Boot::groups`].
    pub groups: Option<Vec<u32>>,
    pub home: String,
    pub shell: String,
}

/// Adds a line to a table of users or groups. A sandbox that has kept its files has one of that name already,
/// perhaps with another home or shell, and that stays.
pub fn append_account(table: &mut File, line: &str) -> io::Result<()> {
    let mut had = Vec::new();
    table.take(1 << 20).read_to_end(&mut had)?;
    let name = line.trim_start().split_inclusive(':').next().unwrap_or_default();
    let is_there = had.split_inclusive(|byte| *byte == b'\n').any(|other| other.starts_with(name.as_bytes()));
    if !is_there {
        table.write_all(line.as_bytes())?;
    }
    Ok(())
}
