//! The caller's own git settings, as far as a sandbox gets them.
//!
//! Only those are taken that say who the caller is, and how git treats files and history. Logins, keys, hooks and
//! programs for a terminal stay outside.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs, io};

use serde::{Deserialize, Serialize};

use super::command::{command_in, fields};

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "user.name", "user.email", "author.name", "author.email", "committer.name", "committer.email",
    "core.autocrlf", "core.eol", "core.safecrlf", "core.checkroundtripencoding", "core.filemode", "core.symlinks",
    "core.ignorecase", "core.quotepath", "core.whitespace", "core.abbrev", "core.commentchar",
    "init.defaultbranch", "commit.cleanup", "commit.verbose", "fetch.prune", "push.default", "push.autosetupremote",
    "submodule.recurse", "lfs.fetchinclude", "lfs.fetchexclude",
];
const SECTIONS: &[&str] = &[
    "alias", "apply", "branch", "checkout", "color", "diff", "filter", "grep", "i18n", "log", "merge",
    "pull", "rebase", "rerere", "status",
];
/// Of those sections. They name programs that the sandbox may lack, and git works without them.
const PROGRAMS: &[&str] = &["external", "command", "textconv", "tool", "guitool", "orderfile"];

const VARIABLES: [(&str, &str); 4] = [
    ("GIT_AUTHOR_NAME", "author.name"),
    ("GIT_AUTHOR_EMAIL", "author.email"),
    ("GIT_COMMITTER_NAME", "committer.name"),
    ("GIT_COMMITTER_EMAIL", "committer.email"),
];

const LONGEST_PATTERNS: u64 = 256 << 10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct GitSettings {
    /// By their names as `git config --list` prints them.
    pub config: BTreeMap<String, String>,
    /// What the files `core.excludesFile` and `core.attributesFile` hold.
    pub ignore: String,
    pub attributes: String,
}

impl GitSettings {
    /// Those that git has in `project`, beside the repository's own. Without git there are none.
    pub fn of_caller(project: &Path) -> Self {
        let mut git = command_in(project);
        git.args(["config", "--list", "--show-scope", "-z"]).stdin(Stdio::null());
        let listed = git.output().map(|output| output.stdout).unwrap_or_default();
        let mut config = BTreeMap::new();
        let mut listed = fields(&listed);
        while let (Some(scope), Some(setting)) = (listed.next(), listed.next()) {
            let (key, value) = split_setting(setting);
            // A repository may take the caller's name from a file that the sandbox does not see.
            if !matches!(scope, b"local" | b"worktree") || key.starts_with("user.") {
                config.insert(key, value);
            }
        }
        for (variable, key) in VARIABLES {
            if let Ok(value) = env::var(variable) {
                config.insert(key.into(), value);
            }
        }
        if let Ok(address) = env::var("EMAIL") {
            config.entry("user.email".into()).or_insert(address);
        }
        let ignore = read_patterns(config.get("core.excludesfile"), "ignore");
        let attributes = read_patterns(config.get("core.attributesfile"), "attributes");
        config.retain(|key, value| Self::takes(key, value));
        Self { config, ignore, attributes }
    }

    /// Whether a sandbox may have this setting.
    pub fn takes(key: &str, value: &str) -> bool {
        let Some((section, _, name)) = split_key(key) else { return false };
        let (section, name) = (section.to_ascii_lowercase(), name.to_ascii_lowercase());
        // Such an alias is a line of shell, which may hold anything.
        if value.contains('\0') || (section == "alias" && value.starts_with('!')) {
            return false;
        }
        KEYS.contains(&key.to_ascii_lowercase().as_str())
            || (SECTIONS.contains(&section.as_str()) && !PROGRAMS.contains(&name.as_str()))
    }

    /// As files in `folder`. The first is the one for git to read, and names the others.
    pub fn files(&self, folder: &Path) -> [(PathBuf, String); 3] {
        let (ignore, attributes) = (folder.join("ignore"), folder.join("attributes"));
        let mut config = String::new();
        for (key, value) in &self.config {
            config += &setting_text(key, value);
        }
        config += &setting_text("core.excludesFile", &ignore.to_string_lossy());
        config += &setting_text("core.attributesFile", &attributes.to_string_lossy());
        [
            (folder.join("config"), config),
            (ignore, self.ignore.clone()),
            (attributes, self.attributes.clone()),
        ]
    }

    /// For git on the host. Returns the file for it to read.
    pub fn write_to(&self, folder: &Path) -> io::Result<PathBuf> {
        fs::create_dir_all(folder)?;
        let files = self.files(folder);
        for (path, text) in &files {
            fs::write(path, text)?;
        }
        let [(config, _), ..] = files;
        Ok(config)
    }
}

/// The key and the value of one that `git config --list -z` has printed.
pub fn split_setting(setting: &[u8]) -> (String, String) {
    let setting = String::from_utf8_lossy(setting);
    let (key, value) = setting.split_once('\n').unwrap_or((&setting, "true"));
    (key.into(), value.into())
}

/// The section, the subsection and the name. `None` unless the key is a valid one.
fn split_key(key: &str) -> Option<(&str, Option<&str>, &str)> {
    let (section, rest) = key.split_once('.')?;
    let (subsection, name) = match rest.rsplit_once('.') {
        Some((subsection, name)) => (Some(subsection), name),
        None => (None, rest),
    };
    let is_word = |word: &str| {
        word.starts_with(|first: char| first.is_ascii_alphabetic())
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    if is_word(section) && is_word(name) && !key.contains(['\n', '\0']) {
        return Some((section, subsection, name));
    }
    None
}

fn setting_text(key: &str, value: &str) -> String {
    let quoted =
        |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
    match split_key(key) {
        Some((section, None, name)) => format!("[{section}]\n\t{name} = {}\n", quoted(value)),
        Some((section, Some(subsection), name)) => {
            format!("[{section} {}]\n\t{name} = {}\n", quoted(subsection), quoted(value))
        }
        None => String::new(),
    }
}

/// The file that a setting names, or else the one of that name in git's usual folder.
fn read_patterns(setting: Option<&String>, usual_name: &str) -> String {
    let home = env::home_dir().unwrap_or_default();
    let path = match setting {
        Some(path) => match path.strip_prefix("~/") {
            Some(in_home) => home.join(in_home),
            None => path.into(),
        },
        None => match env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty()) {
            Some(folder) => Path::new(&folder).join("git").join(usual_name),
            None => home.join(".config/git").join(usual_name),
        },
    };
    if !path.metadata().is_ok_and(|found| found.is_file() && found.len() <= LONGEST_PATTERNS) {
        return String::new();
    }
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
