//! Collects what is refused and what is warned of, so that one answer can name it all.

use std::cell::RefCell;

const MOST_KEPT: usize = 200;
const MOST_REFUSALS_SHOWN: usize = 10;
const LONGEST: usize = 1000;

#[derive(Default)]
pub struct Report {
    refusals: RefCell<Vec<String>>,
    warnings: RefCell<Vec<String>>,
}

fn add(list: &RefCell<Vec<String>>, mut message: String) {
    message.truncate(message.floor_char_boundary(LONGEST));
    let mut list = list.borrow_mut();
    if list.len() == MOST_KEPT {
        list.push("and there are more".into());
    } else if list.len() < MOST_KEPT && !list.contains(&message) {
        list.push(message);
    }
}

impl Report {
    pub fn refuse(&self, message: String) {
        add(&self.refusals, message);
    }

    pub fn warn(&self, message: String) {
        add(&self.warnings, message);
    }

    /// The warnings, or else the refusals as one line.
    pub fn finish(self) -> Result<Vec<String>, String> {
        let mut refusals = self.refusals.into_inner();
        if refusals.is_empty() {
            return Ok(self.warnings.into_inner());
        }
        if refusals.len() > MOST_REFUSALS_SHOWN {
            refusals.truncate(MOST_REFUSALS_SHOWN);
            refusals.push("there are more".into());
        }
        Err(refusals.join("; also, "))
    }
}
