//! How `git apply` will convert each file, going by the real repository's attributes and settings.
//!
//! It converts a file to git's own form before it compares that with the patch, and converts the result back. So a
//! patch has to be between files in that form.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::line_ends::{LineEnds, Text};
use crate::project::checkout::Project;
use crate::project::git::command::{Git, fields, list_names};
use crate::project::git::objects::ObjectFormat;
use crate::project::git::settings::split_setting;

const ASKED: [&str; 6] = ["text", "crlf", "eol", "filter", "ident", "working-tree-encoding"];

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Filter {
    #[default]
    None,
    /// Its smudge side lets all but a pointer through.
    Lfs,
    /// It has no smudge side, as with one that strips a notebook's output.
    CleanOnly,
    Other,
}

#[derive(Clone, Copy, Default)]
pub struct Conversion {
    pub line_ends: LineEnds,
    pub filter: Filter,
    pub has_ident: bool,
    pub has_encoding: bool,
}

#[derive(Default)]
pub struct Attributes {
    config: BTreeMap<String, String>,
    conversions: BTreeMap<PathBuf, Conversion>,
}

impl Attributes {
    /// `settings` is the file that has the caller's, and `scratch` a path for a new folder.
    pub fn of(names: &[&Path], project: &Project, settings: &Path, scratch: &Path) -> io::Result<Self> {
        // That is also how the files of a submodule are patched from above.
        let git = match &project.top {
            Some(top) => Git::at(top).within(&project.path),
            None => Git::without_repository(&project.path, scratch)?,
        };
        let git = git.with_settings(settings);
        let config = fields(&git.run(&["config", "--list", "-z"], b"")?).map(split_setting).collect();
        let mut attributes = Self { config, conversions: BTreeMap::new() };
        // Outside a repository, git reads no `.gitattributes`.
        let git = if project.top.is_some() { git } else { git.with_work_tree(scratch) };
        let listed = git.run(&[&["check-attr", "-z", "--stdin"][..], &ASKED].concat(), &list_names(names))?;
        // Each answer is a name, an attribute and its value.
        let values: Vec<_> = fields(&listed).skip(2).step_by(3).map(String::from_utf8_lossy).collect();
        for (name, values) in names.iter().zip(values.as_chunks::<{ ASKED.len() }>().0) {
            let conversion = attributes.conversion_for(values.each_ref().map(|value| value.as_ref()));
            attributes.conversions.insert(name.into(), conversion);
        }
        Ok(attributes)
    }

    pub fn conversion(&self, name: &Path) -> Conversion {
        self.conversions.get(name).copied().unwrap_or_default()
    }

    pub fn object_format(&self) -> ObjectFormat {
        if self.setting("extensions.objectformat") == "sha256" {
            ObjectFormat::Sha256
        } else {
            ObjectFormat::Sha1
        }
    }

    /// The names of the filters that have a clean side.
    pub fn filters(&self) -> Vec<String> {
        let mut names = Vec::new();
        for key in self.config.keys() {
            if let Some((name, "clean" | "process")) =
                key.strip_prefix("filter.").and_then(|it| it.rsplit_once('.'))
                && !self.setting(key).is_empty()
            {
                names.push(name.into());
            }
        }
        names
    }

    /// In lower case, and empty if it is not set.
    fn setting(&self, key: &str) -> String {
        self.config.get(key).map(|value| value.trim().to_ascii_lowercase()).unwrap_or_default()
    }

    fn conversion_for(&self, [text, crlf, eol, filter, ident, encoding]: [&str; 6]) -> Conversion {
        Conversion {
            line_ends: self.line_ends(if text == "unspecified" { crlf } else { text }, eol),
            filter: self.filter(filter),
            has_ident: ident == "set",
            has_encoding: !["unspecified", "unset", ""].contains(&encoding),
        }
    }

    fn line_ends(&self, attribute: &str, eol: &str) -> LineEnds {
        let autocrlf = self.setting("core.autocrlf");
        let is_autocrlf_off = ["", "false", "no", "off", "0"].contains(&autocrlf.as_str());
        let text = match (attribute, eol) {
            ("unset", _) => Text::Never,
            ("auto", _) => Text::Auto,
            ("set" | "input", _) | (_, "lf" | "crlf") => Text::Always,
            _ if is_autocrlf_off => Text::Never,
            _ => Text::Auto,
        };
        let writes_crlf = match (attribute, eol) {
            (_, "crlf") => true,
            (_, "lf") | ("input", _) => false,
            _ if is_autocrlf_off => self.setting("core.eol") == "crlf",
            _ => autocrlf != "input",
        };
        LineEnds { text, writes_crlf }
    }

    fn filter(&self, name: &str) -> Filter {
        let [clean, smudge, process] =
            ["clean", "smudge", "process"].map(|side| self.setting(&format!("filter.{name}.{side}")));
        let program = if process.is_empty() { &clean } else { &process };
        if program.is_empty() {
            Filter::None
        } else if program.contains("git-lfs") || program.contains("git lfs") {
            Filter::Lfs
        } else if process.is_empty() && (smudge.is_empty() || smudge == "cat") {
            Filter::CleanOnly
        } else {
            Filter::Other
        }
    }
}
