//! The languages in which cells can be written.

use serde::{Deserialize, Serialize};

use crate::language::Language;

/// Stored by its name, in the id of a context's driver.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum CellLanguage {
    Python,
    JavaScript,
    TypeScript,
    Bash,
    /// The name or the language of a Jupyter kernel, in lower case. The sandbox may not have it.
    Kernel(String),
}

impl CellLanguage {
    pub fn name(&self) -> &str {
        match self {
            Self::Python => "python",
            Self::JavaScript => "javascript",
            Self::TypeScript => "typescript",
            Self::Bash => "bash",
            Self::Kernel(name) => name,
        }
    }

    /// Takes any letter case. A name that is not one of Arenite's own languages is a kernel's.
    pub fn named(name: &str) -> Self {
        let name = name.trim().to_lowercase();
        match Language::named(&name) {
            Some(Language::Python) => Self::Python,
            Some(Language::JavaScript) => Self::JavaScript,
            Some(Language::Bash) => Self::Bash,
            None if name == "typescript" || name == "ts" => Self::TypeScript,
            None => Self::Kernel(name),
        }
    }
}

impl From<String> for CellLanguage {
    fn from(name: String) -> Self {
        Self::named(&name)
    }
}

impl From<CellLanguage> for String {
    fn from(language: CellLanguage) -> Self {
        language.name().into()
    }
}
