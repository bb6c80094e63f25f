//! Gives the server the local files and variables that a compose file uses.
//!
//! The server parses the files, and asks for what they refer to. It may be another person's, so it gets only what
//! lies in a compose file's folder, or is named in the text that it has been sent.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use arenite_api::{ComposePlan, ComposeRequest};
use arenite_common::{plain, text};
use arenite_compose::normalise_path;

use super::api::Api;

/// Each is looked for in this order. A file `compose.override.yaml` is merged over `compose.yaml`, and so on.
const USUAL_NAMES: [&str; 4] = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"];

/// A file can use these without naming them.
const IMPLIED_VARIABLES: [&str; 2] = ["HOME", "COMPOSE_PROFILES"];

const LONGEST_FILE: u64 = 1 << 20;
const MOST_ROUNDS: usize = 500;

pub fn usual_files() -> Result<Vec<PathBuf>> {
    let Some(name) = USUAL_NAMES.into_iter().find(|name| Path::new(name).is_file()) else {
        bail!("there is no compose.yaml here; name a file with -f");
    };
    let stem = name.split('.').next().unwrap_or(name);
    let overrides = ["yaml", "yml"].map(|ending| PathBuf::from(format!("{stem}.override.{ending}")));
    Ok([name.into()].into_iter().chain(overrides.into_iter().find(|path| path.is_file())).collect())
}

/// Adds a file that the user has named, and returns its path in the request.
pub fn add_file(request: &mut ComposeRequest, path: &Path) -> Result<String> {
    let (name, text) = if path == Path::new("-") {
        (Path::new("stdin.yaml"), read_text(io::stdin().lock()))
    } else {
        (path, File::open(path).and_then(read_text))
    };
    let text = text.map_err(|cause| anyhow::anyhow!("cannot read {path:?}: {}", plain(&cause)))?;
    let absolute = normalise_path(&std::path::absolute(name)?);
    let absolute =
        absolute.to_str().with_context(|| format!("the path {absolute:?} is not UTF-8; rename it"))?;
    request.files.insert(absolute.into(), Some(text));
    Ok(absolute.into())
}

fn read_text(file: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.take(LONGEST_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LONGEST_FILE {
        return Err(io::Error::other("it is over 1 MiB"));
    }
    // What is not UTF-8 is most likely Latin-1.
    Ok(String::from_utf8(text::without_bom(&bytes).into_owned())
        .unwrap_or_else(|error| error.as_bytes().iter().map(|byte| char::from(*byte)).collect()))
}

fn sent_texts(request: &ComposeRequest) -> impl Iterator<Item = &str> {
    request.files.values().chain(request.variables.values()).filter_map(Option::as_deref)
}

fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "yaml" || ending == "yml")
}

/// Whether a file that names `named` makes use of `path`. An included project has a `.env` of its own.
fn leads_to(named: &Path, path: &Path) -> bool {
    named == path || named.join(".env") == path || (is_yaml(named) && named.with_file_name(".env") == path)
}

/// Refuses a path that the server has asked for, unless a file that it has been sent leads there.
pub fn check_may_send(request: &ComposeRequest, path: &Path) -> Result<()> {
    let path = normalise_path(path);
    let folder_of = |file: &String| Path::new(file).parent().map(Path::to_owned);
    if request.compose_files.iter().filter_map(folder_of).any(|folder| path.starts_with(folder)) {
        return Ok(());
    }
    // Paths start from a compose file's folder, and never from that of a file of variables.
    let documents = request.files.keys().filter(|file| is_yaml(Path::new(file)));
    let folders: BTreeSet<_> = request.compose_files.iter().chain(documents).filter_map(folder_of).collect();
    let home = std::env::var("HOME").unwrap_or_default();
    let is_separator = |character: char| character.is_whitespace() || "\"',[]{}".contains(character);
    for word in sent_texts(request).flat_map(|text| text.split(is_separator)).filter(|word| !word.is_empty())
    {
        let word = word.strip_prefix('~').map_or(word.into(), |rest| format!("{home}{rest}"));
        if folders.iter().any(|folder| leads_to(&normalise_path(&folder.join(&word)), &path)) {
            return Ok(());
        }
    }
    bail!(
        "{path:?} lies outside the compose file's folder, so it is sent to the server only if the file has \
         its whole path, without a variable or a space"
    )
}

/// Adds to the request until the server wants no more.
pub async fn plan(api: &Api, request: &mut ComposeRequest) -> Result<ComposePlan> {
    for _ in 0..MOST_ROUNDS {
        let plan: ComposePlan = api.collection("groups:plan").post(&*request).await?;
        if plan.wanted_files.is_empty() && plan.wanted_variables.is_empty() {
            return Ok(plan);
        }
        for path in plan.wanted_files {
            check_may_send(request, path.as_ref())?;
            let text = match File::open(normalise_path(path.as_ref())).and_then(read_text) {
                Ok(text) => Some(text),
                // A Python environment is often a folder with the name `.env`.
                Err(cause)
                    if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::IsADirectory) =>
                {
                    None
                }
                Err(cause) => bail!("cannot read {path:?}: {}", plain(&cause)),
            };
            request.files.insert(path, text);
        }
        for name in plan.wanted_variables {
            let is_named = IMPLIED_VARIABLES.contains(&name.as_str())
                || sent_texts(request).any(|text| text.contains(&name));
            let value = match std::env::var(&name) {
                Ok(value) if is_named => Some(value),
                Err(std::env::VarError::NotUnicode(_)) => bail!("the variable {name} is not UTF-8"),
                _ => None,
            };
            request.variables.insert(name, value);
        }
    }
    bail!("the compose file refers to too many others")
}
