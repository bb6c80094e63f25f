//! Finds the cached folders that something on this machine is using.
//!
//! A run or a sandbox of an earlier version takes no lock on them. But each folder is named by a digest, and shows in
//! its user's mounts.

use std::collections::HashSet;
use std::{fs, io};

/// In hexadecimal digits.
const NAME_LENGTH: usize = 32;

#[derive(Default)]
pub struct NamesInUse(HashSet<Vec<u8>>);

impl NamesInUse {
    /// This blocks.
    pub fn of_processes() -> io::Result<Self> {
        let mut names = Self::default();
        for entry in fs::read_dir("/proc")?.flatten() {
            if !entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit) {
                continue;
            }
            // The process may have gone.
            names.add_all_in(&fs::read(entry.path().join("mountinfo")).unwrap_or_default());
        }
        Ok(names)
    }

    pub fn add_all_in(&mut self, text: &[u8]) {
        let words = text.split(|byte| !byte.is_ascii_alphanumeric());
        self.0.extend(words.filter(|word| word.len() == NAME_LENGTH).map(Vec::from));
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains(name.as_bytes())
    }
}
