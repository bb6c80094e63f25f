//! The languages in which code can be given.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Python,
    JavaScript,
    Bash,
}

impl Language {
    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::JavaScript => "javascript",
            Self::Bash => "bash",
        }
    }

    /// Takes a language's name or its file extension, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "python" | "python3" | "py" | "pyw" => Some(Self::Python),
            "javascript" | "node" | "js" | "mjs" | "cjs" => Some(Self::JavaScript),
            "bash" | "shell" | "sh" => Some(Self::Bash),
            _ => None,
        }
    }
}
