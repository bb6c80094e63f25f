//! A script's own list of dependencies: the inline metadata of PEP 723. No I/O.

use arenite_common::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScriptMetadata {
    #[serde(default)]
    pub dependencies: Vec<String>,
    #[serde(rename = "requires-python")]
    pub python: Option<String>,
}

impl ScriptMetadata {
    pub fn of(script: &[u8]) -> Result<Self> {
        let invalid =
            |why: &str| Error::invalid(format!("cannot read the script's `# /// script` block: {why}"));
        let Some(block) = block_of(script) else { return Ok(Self::default()) };
        let metadata: Self = toml::from_str(&block).map_err(|error| invalid(error.message().trim()))?;
        // A script may be a stranger's, so it gets only what the index has.
        for dependency in &metadata.dependencies {
            if !is_from_index(dependency) {
                return Err(invalid(&format!(
                    "{dependency:?} is not a package of the index; if you trust it, move it to --with"
                )));
            }
        }
        Ok(metadata)
    }
}

/// The block's TOML. The standard says to ignore a block that is never closed.
fn block_of(script: &[u8]) -> Option<String> {
    let mut lines = script.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end);
    lines.find(|line| *line == b"# /// script")?;
    let mut comments: Vec<&[u8]> = Vec::new();
    for line in lines {
        match line {
            [b'#'] => comments.push(b""),
            [b'#', b' ', comment @ ..] => comments.push(comment),
            _ => break,
        }
    }
    let end = comments.iter().rposition(|line| *line == b"///")?;
    Some(String::from_utf8_lossy(&comments[..end].join(&b'\n')).into_owned())
}

/// Whether it is a name, and not a path, a URL or an option.
fn is_from_index(requirement: &str) -> bool {
    let without_marker = requirement.split(';').next().unwrap_or_default().trim();
    without_marker.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !without_marker.contains(['/', '@', ':'])
}
