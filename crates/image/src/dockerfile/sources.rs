//! Which files a build may see, and which of them a COPY means. No I/O.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use crate::archive::follow;
use crate::contents::{Choice, Contents, Entry, Kind};

const BY_NAME: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

/// Reads a pattern as Go does.
fn pattern(path: &Path) -> Result<Pattern, String> {
    let part = |name: &std::ffi::OsStr| match name.to_string_lossy().replace("[^", "[!") {
        name if name == "**" => name,
        name if name.starts_with("**") => format!("**/{}", name[1..].replace("**", "*")),
        name => name.replace("**", "*"),
    };
    let text = path.iter().map(part).collect::<Vec<_>>().join("/");
    Pattern::new(&text).map_err(|error| format!("the pattern {path:?} is not valid: {}", error.msg))
}

/// The lines of `.dockerignore`: each pattern, and whether it brings files back.
pub struct Ignored(Vec<(Pattern, bool)>);

impl Ignored {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut rules = Vec::new();
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let line = line.trim();
            let (line, is_exception) = match line.strip_prefix('!') {
                Some(rest) => (rest.trim(), true),
                None => (line, false),
            };
            if let Some(path) = follow("".as_ref(), line.as_ref())
                && !path.as_os_str().is_empty()
            {
                rules.push((pattern(&path)?, is_exception));
            }
        }
        Ok(Self(rules))
    }

    /// The last line that fits the path, or a folder above it, decides.
    pub fn choose(&self, path: &Path) -> Choice {
        let above = || path.ancestors().filter(|at| !at.as_os_str().is_empty()).map(Path::to_string_lossy);
        let last =
            self.0.iter().rposition(|(pattern, _)| above().any(|at| pattern.matches_with(&at, BY_NAME)));
        let may_reach = |(pattern, is_exception): &(Pattern, bool)| {
            *is_exception
                && (pattern.as_str().contains(['*', '?', '['])
                    || Path::new(pattern.as_str()).starts_with(path))
        };
        match last {
            Some(last) if !self.0[last].1 && self.0[last..].iter().any(may_reach) => Choice::LookBelow,
            Some(last) if !self.0[last].1 => Choice::Skip,
            _ => Choice::Take,
        }
    }
}

pub struct Selection<'a> {
    /// Each entry with its path from the destination, folders first.
    pub entries: Vec<(PathBuf, &'a Entry)>,
    /// Whether it is one file, which the destination may then be the new name of.
    pub lone_file: bool,
}

/// A folder stands for its content.
pub fn select<'a>(context: &'a Contents, sources: &[String]) -> Result<Selection<'a>, String> {
    let mut named = Vec::new();
    for source in sources {
        let path = follow("".as_ref(), source.as_ref())
            .ok_or(format!("{source:?} lies outside the build's folder"))?;
        let missing = format!("{source:?} is not in the build's folder, or .dockerignore leaves it out");
        match context.resolve(&path) {
            Some(found) => named.push((path, found)),
            None if source.contains(['*', '?', '[']) => {
                let pattern = pattern(&path)?;
                let fitting =
                    context.below("".as_ref()).filter(|(path, _)| pattern.matches_path_with(path, BY_NAME));
                named
                    .extend(fitting.map(|found| (found.0.into(), context.resolve(found.0).unwrap_or(found))));
            }
            None => return Err(missing),
        }
    }
    if named.is_empty() {
        return Err(format!("nothing in the build's folder fits {}", sources.join(" ")));
    }
    let lone_file = matches!(named.as_slice(), [(_, (_, entry))] if !matches!(entry.kind, Kind::Folder));
    let mut entries = Vec::new();
    for (name, (path, entry)) in named {
        if matches!(entry.kind, Kind::Folder) {
            entries.extend(
                context
                    .below(path)
                    .filter_map(|(below, entry)| Some((below.strip_prefix(path).ok()?.into(), entry))),
            );
        } else {
            entries.push((name.file_name().unwrap_or_default().into(), entry));
        }
    }
    Ok(Selection { entries, lone_file })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_fitting_line_decides() {
        let ignored = Ignored::parse("# note\n/build/\n*.md\n!README.md\n**/*.pyc\n!build/keep\n").unwrap();
        let taken = |path: &&str| ignored.choose(path.as_ref()) == Choice::Take;
        assert!(["README.md", "docs/a.md", "build/keep/x", "a/build"].iter().all(taken));
        assert!(!["a.md", "a.pyc", "a/b/c.pyc", "build/x"].iter().any(taken));
        assert!(ignored.choose("build".as_ref()) == Choice::LookBelow);
    }
}
