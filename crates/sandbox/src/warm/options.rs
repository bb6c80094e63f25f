//! What users choose about Python's start.

use arenite_common::{Error, Result};
use serde::{Deserialize, Serialize};

/// In an image's or a sandbox's variables, this lists more modules to preload.
pub const PRELOAD_VARIABLE: &str = "ARENITE_PRELOAD";

const MAX_MODULES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PythonOptions {
    /// Imported before a program's first line, whether the start is warm or cold. A name that ends with a question mark
    /// is skipped where it is not installed.
    pub preload: Vec<String>,
    /// Whether to use no memory file.
    pub cold: bool,
}

impl PythonOptions {
    pub fn new(preload: Vec<String>, cold: bool) -> Result<Self> {
        if preload.len() > MAX_MODULES {
            return Err(Error::invalid(format!("at most {MAX_MODULES} modules can be preloaded")));
        }
        for name in &preload {
            check_module(name)?;
        }
        Ok(Self { preload, cold })
    }

    /// Adds a server's options, whose modules need not be in every image.
    pub fn with_defaults(mut self, defaults: &Self) -> Self {
        self.preload.splice(..0, defaults.preload.iter().map(|name| format!("{name}?")));
        self.cold |= defaults.cold;
        self
    }
}

fn check_module(name: &str) -> Result<()> {
    let is_identifier = |part: &str| {
        part.starts_with(|first: char| !first.is_numeric())
            && part.chars().all(|it| it.is_alphanumeric() || it == '_')
    };
    if name.len() > 200 || !name.split('.').all(is_identifier) {
        let shown: String = name.chars().take(200).collect();
        return Err(Error::invalid(format!(
            "cannot preload {shown:?}: write a module's name as `import` takes it, such as pandas or matplotlib.pyplot"
        )));
    }
    Ok(())
}

/// Takes names with commas or spaces between them.
pub fn parse_modules(text: &str) -> Result<Vec<String>> {
    let names = text.split([',', ' ']).map(str::trim).filter(|name| !name.is_empty());
    Ok(PythonOptions::new(names.map(Into::into).collect(), false)?.preload)
}
