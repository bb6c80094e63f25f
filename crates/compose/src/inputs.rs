//! The client's files and variables, and which of them the request has yet to bring.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use arenite_api::ComposeRequest;

use crate::budget::Budget;
use crate::paths::join;
use crate::report::Report;

const LONGEST_FILE: usize = 1 << 20;

/// A file counts as at least this much, each time that it is read.
const LEAST_FILE_BYTES: usize = 16 << 10;

pub struct Inputs<'a> {
    pub request: &'a ComposeRequest,
    pub budget: Budget,
    pub report: Report,
    pub wanted_file: RefCell<Option<String>>,
    pub wanted_variables: RefCell<BTreeSet<String>>,
    files: BTreeMap<String, Option<&'a str>>,
}

impl<'a> Inputs<'a> {
    pub fn new(request: &'a ComposeRequest) -> Self {
        Self {
            request,
            budget: Budget::default(),
            report: Report::default(),
            wanted_file: RefCell::default(),
            wanted_variables: RefCell::default(),
            files: request.files.iter().map(|(path, text)| (join(".", path), text.as_deref())).collect(),
        }
    }

    /// Without a byte-order mark or CRLF line ends. `None` if there is no such file, or the request does not say.
    pub fn file(&self, path: &str) -> Result<Option<String>, String> {
        self.budget.spend(LEAST_FILE_BYTES)?;
        let Some(known) = self.files.get(path) else {
            // After anything else that is missing, this path may not be the right one.
            if self.wanted_variables.borrow().is_empty() {
                self.wanted_file.borrow_mut().get_or_insert_with(|| path.into());
            }
            return Ok(None);
        };
        let Some(text) = known else { return Ok(None) };
        if text.len() > LONGEST_FILE {
            return Err(format!("{path:?} is over 1 MiB"));
        }
        self.budget.spend(text.len())?;
        let clean = arenite_common::text::normalise(text.as_bytes().into());
        Ok(Some(String::from_utf8_lossy(&clean).into_owned()))
    }

    pub fn required_file(&self, path: &str) -> Result<String, String> {
        self.file(path)?.ok_or_else(|| format!("there is no file {path:?}"))
    }

    fn variable(&self, name: &str) -> Option<&'a str> {
        let known = self.request.variables.get(name);
        if known.is_none() {
            self.wanted_variables.borrow_mut().insert(name.into());
        }
        known?.as_deref()
    }
}

/// The variables that a project's files see.
#[derive(Clone)]
pub struct Scope<'a> {
    pub inputs: &'a Inputs<'a>,
    /// From `.env` files. The client's own variables win over these.
    pub defaults: BTreeMap<String, String>,
}

impl Scope<'_> {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.inputs.variable(name).or(self.defaults.get(name).map(String::as_str))
    }
}
