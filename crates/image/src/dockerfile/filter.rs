//! Lists of patterns in which a later one overrules an earlier: ignore files, and COPY's `--exclude` and `--parents`.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use super::pattern::{Pattern, clean};
use crate::contents::Choice;

struct Rule {
    pattern: Pattern,
    /// Whether it was written with `!`.
    is_exception: bool,
}

pub struct Filter(Vec<Rule>);

/// What a filter makes of a path. The default is that for the top folder.
#[derive(Clone, Default)]
pub struct Verdict {
    pub matches: bool,
    /// For each rule: whether it has taken effect here, or in a folder above.
    applied: Vec<bool>,
}

impl Filter {
    pub fn new(patterns: &[String]) -> Result<Self, String> {
        let mut rules = Vec::new();
        for text in patterns.iter().map(|text| text.trim()).filter(|text| !text.is_empty()) {
            let text = clean(text);
            let exception = text.strip_prefix('!');
            if exception == Some("") {
                return Err("a pattern is missing after a !".into());
            }
            let pattern = Pattern::of_filter(exception.unwrap_or(&text))?;
            rules.push(Rule { pattern, is_exception: exception.is_some() });
        }
        Ok(Self(rules))
    }

    /// `parent` is the verdict on the path's folder.
    ///
    /// A rule that changed nothing for a folder does not reach the folder's content. So after `**/*.key`, the
    /// line `!docs` does not bring back `docs/a.key`. BuildKit does the same.
    pub fn judge(&self, path: &Path, parent: &Verdict) -> Verdict {
        let mut verdict = Verdict::default();
        for (index, rule) in self.0.iter().enumerate() {
            let is_inherited = parent.applied.get(index) == Some(&true);
            let applies =
                is_inherited || (rule.is_exception == verdict.matches && rule.pattern.matches(path));
            if applies {
                verdict.matches = !rule.is_exception;
            }
            verdict.applied.push(applies);
        }
        verdict
    }

    /// Whether something in a folder could get the opposite of the folder's own verdict.
    pub fn may_differ_below(&self, folder: &Path, verdict: &Verdict) -> bool {
        self.0.iter().any(|rule| rule.is_exception == verdict.matches && rule.pattern.may_match_below(folder))
    }
}

/// A `.dockerignore`.
pub struct IgnoreFile {
    filter: Filter,
    /// A folder's entries are asked about one after another.
    last_folder: RefCell<(PathBuf, Verdict)>,
}

impl IgnoreFile {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut patterns = Vec::new();
        for line in text.lines().filter(|line| !line.starts_with('#')).map(str::trim) {
            let (mark, pattern) = match line.strip_prefix('!') {
                Some(rest) => ("!", rest.trim()),
                None => ("", line),
            };
            let pattern = if pattern.is_empty() { String::new() } else { clean(pattern) };
            let relative = if pattern == "/" { &pattern } else { pattern.trim_start_matches('/') };
            patterns.push(format!("{mark}{relative}"));
        }
        Ok(Self { filter: Filter::new(&patterns)?, last_folder: RefCell::default() })
    }

    pub fn choose(&self, path: &Path) -> Choice {
        let folder = path.parent().unwrap_or(path);
        let mut last = self.last_folder.borrow_mut();
        if last.0 != folder {
            *last = Default::default();
            for name in folder {
                last.0.push(name);
                last.1 = self.filter.judge(&last.0, &last.1);
            }
        }
        match self.filter.judge(path, &last.1) {
            verdict if !verdict.matches => Choice::Take,
            verdict if self.filter.may_differ_below(path, &verdict) => Choice::LookBelow,
            _ => Choice::Skip,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_fitting_line_decides() {
        let ignored =
            IgnoreFile::parse("# note\n/build/\n*.md\n!README.md\n**/*.pyc\n!build/keep\n").unwrap();
        let taken = |path: &&str| ignored.choose(path.as_ref()) == Choice::Take;
        assert!(["README.md", "docs/a.md", "build/keep/x", "a/build"].iter().all(taken));
        assert!(!["a.md", "a.pyc", "a/b/c.pyc", "build/x"].iter().any(taken));
        assert!(ignored.choose("build".as_ref()) == Choice::LookBelow);
        assert!(ignored.choose("build/x".as_ref()) == Choice::Skip);
    }
}
