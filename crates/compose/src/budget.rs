//! Bounds what a small file can grow to through anchors, variables and other files.

use std::cell::Cell;

const MOST_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Budget(Cell<usize>);

impl Budget {
    pub fn spend(&self, bytes: usize) -> Result<(), String> {
        self.0.set(self.0.get().saturating_add(bytes));
        if self.0.get() > MOST_BYTES {
            return Err("with their anchors, variables and other files, the files grow to over 16 MiB".into());
        }
        Ok(())
    }
}
