//! A build that is given as steps, and not as a Dockerfile.
//!
//! It is for a user's own machine-like image: steps run as `user` with `sudo` unless they say otherwise, start in
//! that user's home, and what is copied is that user's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use arenite_common::{Error, Result};
use arenite_image::contents::Contents;
use arenite_image::dockerfile::{Action, Line, Program};

use crate::images::Image;

/// The labels of an image's start command, and of the command that says when that is ready. Each is a line for
/// the shell.
pub const START_LABEL: &str = "arenite.start";
pub const READY_LABEL: &str = "arenite.ready";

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

/// With the user that it alone has.
type OwnLine = (Line, Option<String>);

pub struct Recipe {
    pub base: Image,
    /// Each with its text for the log.
    pub steps: Vec<(String, Step)>,
    /// The place in `steps` from which the cache is not used.
    pub fresh_from: Option<usize>,
    pub labels: BTreeMap<String, String>,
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

impl Recipe {
    /// The lines, and the files that they copy. Step 0 makes the account.
    pub(super) fn translate(&self) -> Result<(Vec<OwnLine>, Contents)> {
        let account = Action::Run(Program::Words(["/bin/sh", "-c", ":"].map(Into::into).into()));
        let mut lines = vec![(
            Line { number: 0, text: format!("FROM {}", self.base.name), action: account },
            Some(USER.into()),
        )];
        let mut files = Contents::default();
        for ((text, step), number) in self.steps.iter().zip(1..) {
            let action = match step {
                Step::Run { argv, .. } => Action::Run(Program::Words(argv.clone())),
                Step::Copy { archive, source, destination, owner, mode } => {
                    let place = PathBuf::from(number.to_string());
                    Contents::of_archive(archive)
                        .and_then(|own| {
                            own.below("".as_ref())
                                .try_for_each(|(path, entry)| files.add(place.join(path), entry.clone()))
                        })
                        .map_err(|cause| {
                            Error::of_file(format_args!("read the files of step {number}"), &cause)
                        })?;
                    Action::Copy {
                        sources: vec![literal(&format!("{number}/{source}"))],
                        destination: quoted(destination),
                        owner: owner.as_deref().map(literal),
                        mode: mode.as_deref().map(literal),
                    }
                }
                Step::Env(pairs) => Action::Env(
                    pairs
                        .iter()
                        .map(|(name, value)| format!("{}={} ", literal(name), quoted(value)))
                        .collect(),
                ),
                Step::Workdir(folder) => Action::Workdir(quoted(folder)),
                Step::User(user) => {
                    let action =
                        Action::Run(Program::Words(["/bin/sh", "-c", ADD_USER, user].map(Into::into).into()));
                    let line =
                        Line { number, text: format!("make sure that there is a user {user}"), action };
                    lines.extend(
                        (!["root", USER].contains(&user.as_str())).then(|| (line, Some("root".into()))),
                    );
                    Action::User(literal(user))
                }
            };
            let user = if let Step::Run { user, .. } = step { user.clone() } else { None };
            lines.push((Line { number, text: text.clone(), action }, user));
        }
        Ok((lines, files))
    }
}
