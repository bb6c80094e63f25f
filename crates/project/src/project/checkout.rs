//! Where a project and its repository lie, and what a sandbox is shown of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use arenite_common::{DataDir, Error, Result, plain, random_hex};
use arenite_image::Image;
use arenite_isolation::{Access, FileChange, Mount};
use arenite_sandbox::ProjectOverlay;
use serde::{Deserialize, Serialize};

use super::git::command::Git;
use super::git::settings::GitSettings;
use super::git::{index, passwords, repository};
use super::secrets::{self, Found};
use crate::mounts::check_unmoved;
use crate::python;

const NAMES_SHOWN: usize = 5;
const LONGEST_CONFIG: u64 = 16 << 20;

/// In a sandbox, the folder that has the caller's git settings.
const SETTINGS_FOLDER: &str = "/etc/arenite/git";

/// What is settled when a project is chosen. A sandbox that lasts has the same at each start.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Checkout {
    /// The repository, if that lies outside the project.
    pub repository: Option<PathBuf>,
    /// The objects that the repository borrows from others.
    pub object_stores: Vec<Mount>,
    /// No file at or below these full paths is hidden.
    pub revealed: Vec<PathBuf>,
    pub git: GitSettings,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Project {
    pub path: PathBuf,
    pub checkout: Checkout,
    /// The top of the git work tree that it is in.
    pub(super) top: Option<PathBuf>,
    cache: PathBuf,
}

impl Project {
    /// `revealed` are relative to the project.
    pub fn open(written: &Path, revealed: &[PathBuf], data: &DataDir) -> Result<Self> {
        let unfit = |why: &str| Error::invalid(format!("cannot use the project {written:?}: {why}"));
        let path = written
            .canonicalize()
            .map_err(|cause| unfit(&format!("{}; check the path given to --project", plain(&cause))))?;
        if let Some(why) = why_unfit(&path, data) {
            return Err(unfit(why));
        }
        if let Some(missing) = revealed.iter().find(|name| path.join(name).symlink_metadata().is_err()) {
            return Err(unfit(&format!("it has no {missing:?}; give --include-secrets a path within it")));
        }
        let repository = repository::outside_repository(&path);
        let checkout = Checkout {
            object_stores: repository::borrowed_stores(
                repository.as_ref().unwrap_or(&path.join(".git")),
                &path,
            ),
            repository,
            revealed: revealed.iter().map(|name| path.join(name)).collect(),
            git: GitSettings::of_caller(&path),
        };
        Ok(Self::new(path, checkout, data))
    }

    /// One that was opened earlier. Fails if its folders have gone, or links have taken their place.
    pub fn reopen(path: PathBuf, checkout: Checkout, data: &DataDir) -> Result<Self> {
        let stores = checkout.object_stores.iter().map(|store| &store.source);
        for folder in [&path].into_iter().chain(&checkout.repository).chain(stores) {
            check_unmoved(folder, folder)?;
        }
        Ok(Self::new(path, checkout, data))
    }

    fn new(path: PathBuf, checkout: Checkout, data: &DataDir) -> Self {
        let top = repository::work_tree_of(&path).map(Into::into);
        Self { path, checkout, top, cache: data.join("cache") }
    }

    /// A work tree of our own making, which has no secrets.
    pub(super) fn stand_in(path: PathBuf) -> Self {
        let checkout = Checkout { revealed: vec![path.clone()], ..Checkout::default() };
        Self { top: Some(path.clone()), path, checkout, cache: PathBuf::new() }
    }

    /// All of its work tree, with nothing hidden.
    pub(crate) fn whole(&self, data: &DataDir) -> Result<Self> {
        let mut whole =
            if self.top() == self.path { self.clone() } else { Self::open(self.top(), &[], data)? };
        whole.checkout.revealed = vec![whole.path.clone()];
        whole.checkout.git = self.checkout.git.clone();
        Ok(whole)
    }

    /// The folder that a patch's paths are relative to.
    fn top(&self) -> &Path {
        self.top.as_ref().unwrap_or(&self.path)
    }

    /// The project's path from there.
    pub(super) fn prefix(&self) -> &Path {
        self.path.strip_prefix(self.top()).unwrap_or("".as_ref())
    }

    /// The path from the project to its repository, if that lies within. It need not be named `.git`.
    pub(super) fn repository_within(&self) -> Option<PathBuf> {
        let folder = repository::git_dir(self.top())?;
        let name = folder.strip_prefix(&self.path).ok()?;
        name.file_name().is_some().then(|| name.to_owned())
    }

    /// What a sandbox needs in order to work in the project as it is now. An `image` of `None` is `host`.
    pub fn overlay(&self, image: Option<&Image>, data: &DataDir) -> ProjectOverlay {
        let overlaid =
            |path: &Path| Mount { source: path.into(), destination: path.into(), access: Access::Overlay };
        let mut mounts = vec![overlaid(&self.path)];
        if let Some(repository) = &self.checkout.repository {
            mounts.push(overlaid(repository));
        }
        mounts.extend_from_slice(&self.checkout.object_stores);
        if image.is_none_or(|image| image.on_host) {
            mounts.extend(python::for_environments_in(&self.path, data));
        }

        let found = self.find_secrets();
        let mut warnings = Vec::new();
        let mut hidden: Vec<String> = found.files.iter().map(|path| self.show(path)).collect();
        let mut files: Vec<FileChange> = found.files.iter().cloned().map(FileChange::Hide).collect();
        for config in self.configs(&found.repositories) {
            if config.had_password {
                hidden.insert(0, format!("the password in {}", self.show(&config.path)));
            }
            files.push(FileChange::Show(config.path, config.text));
        }
        warnings.extend(note(&hidden));
        files.extend(self.indexes_without(&found.files, &mut warnings));
        files.extend(self.settings_files());
        ProjectOverlay { path: self.path.clone(), mounts, files, warnings }
    }

    /// The files that have a secret in them now, by their full paths.
    pub fn hidden(&self) -> Vec<PathBuf> {
        let Found { mut files, repositories } = self.find_secrets();
        for config in self.configs(&repositories) {
            if config.had_password {
                files.push(config.path);
            }
        }
        files
    }

    fn is_revealed(&self, path: &Path) -> bool {
        self.checkout.revealed.iter().any(|revealed| path.starts_with(revealed))
    }

    fn find_secrets(&self) -> Found {
        let mut found = Found::default();
        if !self.is_revealed(&self.path) {
            found = secrets::find(&self.path, &self.cache);
        }
        // It need not be named `.git`.
        if let Some(own) = repository::git_dir(&self.path)
            && own.starts_with(&self.path)
            && !found.repositories.contains(&own)
        {
            found.repositories.push(own);
        }
        found.repositories.extend(self.checkout.repository.clone());
        found.files.retain(|path| !self.is_revealed(path));
        found.files.sort();
        found
    }

    /// Those of the repositories' settings that a sandbox must not have as they are.
    fn configs(&self, repositories: &[PathBuf]) -> Vec<Config> {
        let mut configs = Vec::new();
        for folder in repositories.iter().flat_map(|repository| repository::folders_of(repository)) {
            for path in [folder.join("config"), folder.join("config.worktree")] {
                if !path.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() <= LONGEST_CONFIG) {
                    continue;
                }
                let Ok(real) = fs::read(&path) else { continue };
                let is_revealed = self.is_revealed(&path) || self.is_revealed(&self.path);
                let public = if is_revealed { real.clone() } else { passwords::without_passwords(&real) };
                let text = passwords::without_signing(&public);
                if text != real {
                    configs.push(Config { path, text, had_password: public != real });
                }
            }
        }
        configs
    }

    /// The indexes that keep git from taking a hidden file for a deleted one.
    fn indexes_without(&self, hidden: &[PathBuf], warnings: &mut Vec<String>) -> Vec<FileChange> {
        let mut by_top = BTreeMap::<&Path, BTreeSet<&Path>>::new();
        for path in hidden {
            if let Some(top) = repository::work_tree_of(path)
                && let Ok(name) = path.strip_prefix(top)
            {
                by_top.entry(top).or_default().insert(name);
            }
        }
        let mut indexes = Vec::new();
        for (top, names) in by_top {
            let Some(index) = repository::git_dir(top).map(|folder| folder.join("index")) else { continue };
            let mut shown = [&self.path].into_iter().chain(&self.checkout.repository);
            if !shown.any(|folder| index.starts_with(folder)) || !index.is_file() {
                continue;
            }
            let scratch = self.cache.join(format!("index-{}", random_hex::<8>()));
            match index::skipping(Git::at(top), &index, &names, &scratch) {
                Ok(Some(content)) => indexes.push(FileChange::Show(index, content)),
                Ok(None) => {}
                Err(cause) => warnings.push(format!("git may show hidden files as deleted: {cause}")),
            }
        }
        indexes
    }

    /// They count as the system's, so that the image's stay, and all that is set inside overrides them.
    fn settings_files(&self) -> Vec<FileChange> {
        let include = format!("\n[include] path = {SETTINGS_FOLDER}/config\n");
        let mut files = vec![FileChange::AddLine("/etc/gitconfig".into(), include)];
        for (path, text) in self.checkout.git.files(SETTINGS_FOLDER.as_ref()) {
            files.push(FileChange::Show(path, text.into()));
        }
        files
    }

    fn show(&self, path: &Path) -> String {
        path.strip_prefix(&self.path).unwrap_or(path).display().to_string()
    }
}

/// A repository's settings, as a sandbox gets them.
struct Config {
    path: PathBuf,
    text: Vec<u8>,
    had_password: bool,
}

fn note(hidden: &[String]) -> Option<String> {
    if hidden.is_empty() {
        return None;
    }
    let mut names = hidden[..hidden.len().min(NAMES_SHOWN)].join(", ");
    if hidden.len() > NAMES_SHOWN {
        names += &format!(" and {} more", hidden.len() - NAMES_SHOWN);
    }
    Some(format!(
        "hidden as secrets: {names}; show all with --include-secrets, or one with --include-secrets=PATH"
    ))
}

fn why_unfit(path: &Path, data: &DataDir) -> Option<&'static str> {
    if !path.is_dir() {
        return Some("it is not a folder; give --project the folder that holds it");
    }
    if path.to_str().is_none() {
        return Some("its path is not UTF-8; rename it");
    }
    if let Some(home) = std::env::home_dir()
        && home.canonicalize().is_ok_and(|home| home.starts_with(path))
    {
        return Some("it holds your whole home; give --project a folder below that");
    }
    if data.path().starts_with(path) || path.starts_with(data.path()) {
        return Some("it overlaps Arenite's data folder; set ARENITE_DATA_DIR to a folder outside it");
    }
    let is_system_folder = ["/dev", "/usr", "/etc"].iter().any(|system| path == Path::new(system));
    if is_system_folder || path.starts_with("/proc") || path.starts_with("/sys") {
        return Some("the sandbox needs its own folder there; give --project another");
    }
    None
}
