//! Python packages, installed once in a sandbox of their own and kept in a folder that others mount.

mod index;

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use arenite_common::{Context, DataDir, Error, Result};
use arenite_egress::{IpNet, Policy};
use arenite_image::Image;
use arenite_isolation::{Access, Backend, Limits, Mount};
use arenite_sandbox::copy::{self, Destination, Item, ItemKind};
use arenite_sandbox::{Language, Python, SandboxSpec};

use self::index::Index;
use crate::oneshot::{Job, Needs, Source};
use crate::project::Project;

const INSTALLER: &str = include_str!("install.py");

/// In the installer's workspace: the packages that come from this machine.
const SOURCES: &str = ".sources";

/// What is to be installed, and for which Python.
pub struct Order<'a> {
    /// The user's own. A path is a wheel, an archive or a project.
    pub requirements: &'a [String],
    /// A script's, which may be a stranger's.
    pub inline: Needs,
    pub python: Option<&'a Python>,
    pub image: Option<&'a Image>,
}

pub struct Packages<'a> {
    order: Order<'a>,
    index: Index,
    /// As pip gets them.
    requirements: Vec<String>,
    sources: Vec<Item>,
    pub folder: PathBuf,
}

impl<'a> Packages<'a> {
    /// `None` if there is nothing to install.
    pub fn of(order: Order<'a>, data: &DataDir) -> Result<Option<Self>> {
        if order.requirements.is_empty() && order.inline == Needs::default() {
            return Ok(None);
        }
        let (mut requirements, mut sources) = (order.inline.dependencies.clone(), Vec::new());
        for written in order.requirements.iter().map(|written| written.trim()) {
            if written.is_empty() || written.starts_with('-') {
                return Err(Error::invalid(format!(
                    "{written:?} is not a requirement; write one such as --with 'rich>=13'"
                )));
            }
            requirements.push(stage_if_local(written, &mut sources, data)?);
        }
        requirements.sort();
        requirements.dedup();
        let index = Index::of_user(order.python.and_then(|python| python.virtual_environment.as_deref()));

        let executable = order.python.map_or(Path::new("/usr/bin/python3"), |python| &python.executable);
        let built = executable
            .metadata()
            .ok()
            .filter(|_| order.python.is_some() || order.image.is_none_or(|it| it.on_host));
        let mut key = format!(
            "{requirements:?} {:?} {:?} {:?} {:?} {INSTALLER}",
            order.inline.python,
            index.choices(),
            built.map(|found| (executable, found.ino(), found.mtime())),
            order.image.map(|image| (image.id(), &image.digest)),
        );
        for Item { source, kind, .. } in &sources {
            if let ItemKind::File { size, options } = kind {
                key += &format!("{source:?} {size} {:?}", options.modified);
            }
        }
        let folder = data.join("cache/packages").join(&arenite_image::digest::of(key.as_bytes())[..32]);
        Ok(Some(Self { order, index, requirements, sources, folder }))
    }

    pub fn are_installed(&self) -> bool {
        self.folder.exists()
    }

    pub fn are_none(&self) -> bool {
        self.requirements.is_empty()
    }

    pub fn names(&self) -> String {
        let names = [self.order.requirements, &self.order.inline.dependencies].concat();
        if names.is_empty() { "what the script needs".into() } else { names.join(", ") }
    }

    fn unfinished(&self) -> PathBuf {
        self.folder.with_extension("partial")
    }

    /// Waits for any other process that installs the same. The turn lasts while the file is open.
    pub fn take_turn(&self) -> Result<File> {
        let lock = self.folder.with_extension("lock");
        let lock = lock.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(lock));
        lock.and_then(|lock| lock.lock().map(|()| lock)).step("lock the cache of packages")
    }

    /// The run that installs them. [`Self::finish`] follows it.
    pub fn job(&self, backend: Option<Backend>, private: &[IpNet]) -> Result<Job> {
        arenite_isolation::remove_tree(&self.unfinished()).step("clear an unfinished installation")?;
        // A script may ask for no more than a version of Python.
        let is_online = !self.requirements.is_empty();
        let reach = if is_online { self.index.reach() } else { Default::default() };
        // To build a package runs its code, beside the index's login and within its network.
        let wheels_only =
            !self.order.inline.dependencies.is_empty() && (reach.has_login || !reach.private.is_empty());
        let brief = serde_json::json!({
            "requirements": self.requirements,
            "buildable": wheels_only.then_some(self.order.requirements),
            "python": self.order.inline.python,
            "loopback": reach.loopback,
        });
        let mount = |path: PathBuf| Mount { source: path.clone(), destination: path, access: Access::Read };
        let mut sandbox = SandboxSpec::new(backend, Limits::by_default(8 << 30, None, 4096));
        if let Some(image) = self.order.image {
            sandbox.image = Some(image.clone());
            sandbox.user = Some("root".into());
        }
        sandbox.env = self.index.variables();
        sandbox.resources.python = self.order.python.cloned();
        if is_online {
            sandbox.network = Policy::PUBLIC;
            sandbox.resources.mounts = self.index.files().into_iter().map(mount).collect();
        }
        Ok(Job {
            source: Some(Source::code(INSTALLER.into(), Language::Python)),
            copies: self.sources.clone(),
            out: Some(Destination::open(&self.unfinished())?.into()),
            private: [private, &reach.private].concat(),
            harvests: true,
            ..Job::program([brief.to_string()], sandbox)
        })
    }

    pub fn finish(&self, succeeded: bool) -> Result<()> {
        let unfinished = self.unfinished();
        if !succeeded {
            return arenite_isolation::remove_tree(&unfinished).step("clear an unfinished installation");
        }
        let synced = File::open(&unfinished).and_then(|folder| Ok(rustix::fs::syncfs(folder)?));
        synced.and_then(|()| fs::rename(unfinished, &self.folder)).step("keep the packages")
    }
}

/// A package on this machine is copied in, since pip builds a project in place.
fn stage_if_local(written: &str, sources: &mut Vec<Item>, data: &DataDir) -> Result<String> {
    let (path, extras) =
        written.split_at(written.rfind('[').filter(|_| written.ends_with(']')).unwrap_or(written.len()));
    let is_archive = [".whl", ".tar.gz", ".zip"].iter().any(|ending| path.ends_with(ending));
    if path.contains("://")
        || !(path.starts_with(['.', '/']) || (path.contains('/') && Path::new(path).exists()) || is_archive)
    {
        return Ok(written.into());
    }
    let real = Path::new(path)
        .canonicalize()
        .map_err(|cause| Error::of_file(format_args!("install {path:?}"), &cause))?;
    let inside =
        Path::new(SOURCES).join(sources.len().to_string()).join(real.file_name().unwrap_or_default());
    let mut items = copy::list_tree(&real, &inside)?;
    let is_aside =
        |name: &std::ffi::OsStr| [".venv", "__pycache__", "node_modules"].iter().any(|aside| name == *aside);
    // The installer has a network.
    let secrets = if real.is_dir() { Project::open(&real, &[], data)?.hidden() } else { Vec::new() };
    items.retain(|item| {
        !item.destination.iter().any(is_aside) && secrets.binary_search(&item.source).is_err()
    });
    sources.extend(items);
    Ok(format!("./{}{extras}", inside.display()))
}
