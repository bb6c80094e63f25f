//! A build that is given as steps, and not as a Dockerfile.
//!
//! It makes an image that is set up like a person's machine. Steps run as `user` with `sudo` unless they say
//! otherwise, and start in that user's home. Copied files belong to that user.

use std::path::{Path, PathBuf};

use arenite_common::{Error, Result};
use arenite_image::contents::Contents;
use arenite_image::dockerfile::{Action, CopyLine, Line, Program, RunLine};

use crate::images::{Credentials, DEFAULT_MAX_BYTES, Image, Images, ProgressSender, Reference};

pub(super) const USER: &str = "user";

/// With the tools of Debian or of BusyBox. A number needs no account.
const ADD_USER: &str = r#"name=${0%%:*}; case $name in *[!0-9]*) id -- "$name" > /dev/null 2>&1 ||
    if command -v useradd > /dev/null; then useradd -m -s /bin/bash -- "$name"; else adduser -D -- "$name"; fi; esac"#;

pub enum Step {
    Run {
        argv: Vec<String>,
        user: Option<String>,
    },
    /// `source` is a path or a pattern within the archive, which is an uncompressed tar file.
    Copy {
        archive: PathBuf,
        source: String,
        destination: String,
        owner: Option<String>,
        mode: Option<String>,
    },
    /// A value may name earlier variables, as `$PATH`.
    Env(Vec<(String, String)>),
    Workdir(String),
    /// One that the image lacks is added.
    User(String),
}

/// A step, as a line of a Dockerfile.
pub(super) struct RecipeLine {
    pub line: Line,
    /// The user for this line alone.
    pub user: Option<String>,
}

/// The image that a recipe starts from.
pub enum Base {
    Image(Box<Image>),
    /// Pulled if it is not stored.
    Named(Reference),
    /// Pulled with this login, unless a snapshot has that name.
    Private(Reference, Credentials),
}

impl Base {
    pub(super) async fn fetch(self, images: &Images, progress_sender: &ProgressSender) -> Result<Image> {
        match self {
            Self::Image(image) => Ok(*image),
            Self::Named(name) => images.ensure(&name, progress_sender).await,
            Self::Private(name, login) => match images.find_snapshot(&name).await? {
                Some(snapshot) => Ok(snapshot),
                None => images.pull(&name, Some(login), DEFAULT_MAX_BYTES, progress_sender).await,
            },
        }
    }
}

pub struct Recipe {
    /// Each with its text for the log.
    pub steps: Vec<(String, Step)>,
    /// The place in `steps` from which the cache is not used.
    pub fresh_from: Option<usize>,
}

/// As a Dockerfile has to write it. Only `$` keeps its meaning.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

fn literal(text: &str) -> String {
    quoted(text).replace('$', "\\$")
}

pub(super) fn home_of(user: &str) -> PathBuf {
    match user.split(':').next().unwrap_or_default() {
        "root" | "0" => "/root".into(),
        name => Path::new("/home").join(name),
    }
}

fn run_words<const N: usize>(words: [&str; N]) -> Action {
    Action::Run(RunLine::new(Program::Words(words.map(Into::into).into())))
}

fn line(number: usize, text: String, action: Action) -> Line {
    Line { number, text, escape: '\\', action }
}

/// Adds an archive's files to `files`, in a folder that is named after the step's number.
fn add_archive(files: &mut Contents, archive: &Path, number: usize) -> std::io::Result<()> {
    let folder = PathBuf::from(number.to_string());
    for (path, entry) in Contents::of_archive(archive)?.below("".as_ref()) {
        files.add(folder.join(path), entry.clone())?;
    }
    Ok(())
}

impl Step {
    fn action(&self, number: usize) -> Action {
        match self {
            Self::Run { argv, .. } => Action::Run(RunLine::new(Program::Words(argv.clone()))),
            Self::Copy { source, destination, owner, mode, .. } => Action::Copy(Box::new(CopyLine {
                sources: vec![literal(&format!("{number}/{source}"))],
                destination: quoted(destination),
                owner: owner.as_deref().map(literal),
                mode: mode.as_deref().map(literal),
                ..CopyLine::default()
            })),
            Self::Env(pairs) => {
                Action::Env(pairs.iter().map(|(name, value)| (literal(name), quoted(value))).collect())
            }
            Self::Workdir(folder) => Action::Workdir(quoted(folder)),
            Self::User(user) => Action::User(literal(user)),
        }
    }
}

impl Recipe {
    /// The lines, and the files that they copy. Line 0 makes the account.
    pub(super) fn translate(&self, base_name: &str) -> Result<(Vec<RecipeLine>, Contents)> {
        let first = line(0, format!("FROM {base_name}"), run_words(["/bin/sh", "-c", ":"]));
        let mut lines = vec![RecipeLine { line: first, user: Some(USER.into()) }];
        let mut files = Contents::default();
        for ((text, step), number) in self.steps.iter().zip(1..) {
            let mut own_user = None;
            match step {
                Step::Run { user, .. } => own_user = user.clone(),
                Step::Copy { archive, .. } => add_archive(&mut files, archive, number).map_err(|cause| {
                    Error::of_file(format_args!("read the files of step {number}"), &cause)
                })?,
                Step::User(user) if user != "root" && user != USER => {
                    let text = format!("make sure that there is a user {user}");
                    let line = line(number, text, run_words(["/bin/sh", "-c", ADD_USER, user]));
                    lines.push(RecipeLine { line, user: Some("root".into()) });
                }
                _ => {}
            }
            let line = line(number, text.clone(), step.action(number));
            lines.push(RecipeLine { line, user: own_user });
        }
        Ok((lines, files))
    }
}
