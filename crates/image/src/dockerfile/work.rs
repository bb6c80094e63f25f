//! What a line does to an image's files, with its variables expanded.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::chmod::Chmod;
use super::filter::Filter;
use super::instruction::CopyLine;
use super::mounts::Mount;
use super::pattern::clean;
use super::words::Words;

pub enum Work {
    MakeWorkdir(PathBuf),
    Run(Run),
    Copy(Copy),
}

pub struct Run {
    pub argv: Vec<String>,
    /// A program to put at this path for the step.
    pub script: Option<(String, String)>,
    pub env: BTreeMap<String, String>,
    /// Variables that do not decide whether a cached step fits.
    pub proxies: BTreeMap<String, String>,
    pub workdir: PathBuf,
    pub mounts: Vec<Mount>,
    pub network: Network,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Network {
    Default,
    None,
    Host,
}

#[derive(Debug, Default)]
pub struct Copy {
    /// A stage or an image. Without it, paths lie in the build's context.
    pub from: Option<String>,
    pub sources: Vec<Source>,
    /// Absolute.
    pub destination: PathBuf,
    /// Whether the destination was written as a folder.
    pub names_folder: bool,
    pub owner: Option<String>,
    pub mode: Option<Chmod>,
    pub excludes: Vec<String>,
    /// Whether the files are placed as if the image had none.
    pub link: bool,
    pub parents: bool,
    pub unpacks_files: bool,
    pub unpacks_downloads: bool,
    pub checksum: Option<String>,
}

#[derive(Debug)]
pub enum Source {
    /// It may have wildcards.
    Pattern(String),
    /// Absolute.
    Path(PathBuf),
    Text {
        name: String,
        text: String,
    },
    Url(String),
    Git(GitSource),
}

#[derive(Debug)]
pub struct GitSource {
    pub remote: String,
    /// A branch, a tag or a commit. Empty for the default branch.
    pub reference: String,
    pub folder: String,
    pub keep_git_dir: bool,
}

impl Source {
    fn read(text: String, line: &CopyLine) -> Result<Self, String> {
        if ["git@", "ssh://"].iter().any(|start| text.starts_with(start)) && text.contains(':') {
            return Err(format!("a build cannot reach {text:?} over SSH; write its https:// address"));
        }
        if !["http://", "https://", "git://"].iter().any(|start| text.starts_with(start)) {
            return Ok(Self::Pattern(text));
        }
        if !line.is_add {
            return Err("COPY takes no URL; use ADD".into());
        }
        let (remote, fragment) = text.split_once('#').unwrap_or((&text, ""));
        if !remote.ends_with(".git") && !remote.starts_with("git://") {
            if remote.split_once('?').is_some_and(|(path, _)| path.ends_with(".git")) {
                return Err("write a repository's branch and folder as URL.git#BRANCH:FOLDER".into());
            }
            return Ok(Self::Url(text));
        }
        let (reference, folder) = fragment.split_once(':').unwrap_or((fragment, ""));
        let (remote, reference, folder) = (remote.into(), reference.into(), clean(&format!("/{folder}")));
        Ok(Self::Git(GitSource { remote, reference, folder, keep_git_dir: line.keep_git_dir }))
    }
}

impl Copy {
    pub(super) fn expand(line: &CopyLine, words: &Words<'_>, workdir: &Path) -> Result<Self, String> {
        let expand = |text: &Option<String>| match text {
            Some(text) => words.one(text).map(|value| Some(value).filter(|value| !value.is_empty())),
            None => Ok(None),
        };
        let mut sources = Vec::new();
        for text in words.each(&line.sources)? {
            sources.push(Source::read(text, line)?);
        }
        for document in &line.documents {
            let text = if document.expands { words.document(&document.text())? } else { document.text() };
            sources.push(Source::Text { name: document.name.clone(), text });
        }
        let checksum = expand(&line.checksum)?;
        match (&checksum, sources.as_slice()) {
            (None, _) | (Some(_), [Source::Git(_)]) => {}
            (Some(digest), [Source::Url(_)]) => {
                crate::digest::parse(digest).map_err(|why| format!("--checksum: {why}"))?;
            }
            _ => return Err("--checksum goes with one source, which is a URL".into()),
        }
        Filter::new(&line.excludes)?;
        let destination = words.one(&line.destination)?;
        let mode = expand(&line.mode)?.as_deref().map(Chmod::parse).transpose()?;
        Ok(Self {
            from: line.from.clone(),
            sources,
            names_folder: matches!(destination.rsplit('/').next(), Some("" | "." | "..")),
            destination: clean(&workdir.join(destination).to_string_lossy()).into(),
            owner: expand(&line.owner)?,
            // BuildKit ignores `--link` beside `--chmod`.
            link: line.link && mode.is_none(),
            mode,
            excludes: line.excludes.clone(),
            parents: line.parents,
            unpacks_files: line.unpack.unwrap_or(line.is_add),
            unpacks_downloads: line.unpack == Some(true),
            checksum,
        })
    }
}
