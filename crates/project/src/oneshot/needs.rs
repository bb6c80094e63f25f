//! A script's own list of dependencies, as PEP 723 has it. No I/O.

use arenite_common::{Error, Result};
use serde::Deserialize;

#[derive(Debug, Default, PartialEq, Deserialize)]
pub struct Needs {
    #[serde(default)]
    pub dependencies: Vec<String>,
    #[serde(rename = "requires-python")]
    pub python: Option<String>,
}

impl Needs {
    pub fn of(script: &[u8]) -> Result<Self> {
        let wrong =
            |why: &str| Error::invalid(format!("cannot read the script's `# /// script` block: {why}"));
        let mut lines = script.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end);
        if !lines.any(|line| line == b"# /// script") {
            return Ok(Self::default());
        }
        let comments: Vec<_> = lines
            .map_while(|line| {
                line.strip_prefix(b"# ").or(line.strip_prefix(b"#").filter(|rest| rest.is_empty()))
            })
            .collect();
        // The standard says to pass over a block that is never closed.
        let Some(end) = comments.iter().rposition(|line| *line == b"///") else { return Ok(Self::default()) };
        let needs: Self = toml::from_str(&String::from_utf8_lossy(&comments[..end].join(&b'\n')))
            .map_err(|error| wrong(error.message().trim()))?;
        // A script may be a stranger's, so it gets only what the index has.
        let is_name = |text: &&String| {
            let text = text.split(';').next().unwrap_or_default().trim();
            text.starts_with(|c: char| c.is_ascii_alphanumeric()) && !text.contains(['/', '@', ':'])
        };
        match needs.dependencies.iter().find(|text| !is_name(text)) {
            Some(other) => Err(wrong(&format!(
                "{other:?} is not a package of the index; if you trust it, move it to --with"
            ))),
            None => Ok(needs),
        }
    }
}
