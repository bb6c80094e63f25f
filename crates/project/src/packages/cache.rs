//! A set of packages, its folder in the cache, and the job that fills that folder.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use arenite_common::{Context, DataDir, Error, Result};
use arenite_egress::{IpNet, Policy};
use arenite_image::Image;
use arenite_isolation::{Access, Backend, Limits, Mount};
use arenite_sandbox::copy::{Destination, Item, ItemKind};
use arenite_sandbox::{Language, Python, SandboxSpec};
use serde::{Deserialize, Serialize};

use super::index::{IndexAccess, PipSettings};
use super::local::LocalRequirement;
use crate::oneshot::{Job, ScriptMetadata, Source};

const INSTALL_SCRIPT: &str = include_str!("install.py");

/// Has a folder for each set of packages. It may be deleted.
pub fn cache_folder(data: &DataDir) -> PathBuf {
    data.join("cache/packages")
}

/// What is to be installed, and for which Python.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct InstallRequest {
    /// The user's own. A path is a wheel, an archive or a project.
    pub requirements: Vec<String>,
    /// A script's, which may be a stranger's.
    pub script: ScriptMetadata,
    /// By default the image's.
    pub python: Option<Python>,
    /// `None` is `host`.
    pub image: Option<Image>,
    /// Of the installer's sandbox. By default the first that works.
    pub backend: Option<Backend>,
    /// The private addresses that the installer may reach, besides those of the index.
    #[serde(skip)]
    pub private: Vec<IpNet>,
}

impl InstallRequest {
    /// Changes when the host's Python is replaced. `None` for a Python of the image.
    pub fn python_stamp(&self) -> Option<(&Path, u64, i64)> {
        let executable = match (&self.python, &self.image) {
            (Some(python), _) => &python.executable,
            (None, Some(image)) if !image.on_host => return None,
            (None, _) => Path::new("/usr/bin/python3"),
        };
        let found = executable.metadata().ok()?;
        Some((executable, found.ino(), found.mtime()))
    }
}

pub struct Packages {
    pub(super) request: InstallRequest,
    pip: PipSettings,
    /// As pip gets them.
    requirements: Vec<String>,
    /// The files of the requirements that lie on this machine.
    copies: Vec<Item>,
    /// Named after all that decides its content.
    pub folder: PathBuf,
}

impl Packages {
    /// Reads pip's settings, and installs nothing.
    pub fn of(request: InstallRequest, data: &DataDir) -> Result<Self> {
        let mut requirements = request.script.dependencies.clone();
        let mut copies = Vec::new();
        for written in &request.requirements {
            let written = written.trim();
            if written.is_empty() || written.starts_with('-') {
                return Err(Error::invalid(format!(
                    "{written:?} is not a requirement; write one such as --with 'rich>=13'"
                )));
            }
            match LocalRequirement::of(written) {
                Some(local) => requirements.push(local.copy_into(&mut copies, data)?),
                None => requirements.push(written.into()),
            }
        }
        requirements.sort();
        requirements.dedup();
        let pip = PipSettings::of_user(
            request.python.as_ref().and_then(|python| python.virtual_environment.as_deref()),
        );

        let mut key = format!(
            "{requirements:?} {:?} {:?} {:?} {:?} {INSTALL_SCRIPT}",
            request.script.python,
            pip.cache_key(),
            request.python_stamp(),
            request.image.as_ref().map(|image| (image.id(), &image.digest)),
        );
        for Item { source, kind, .. } in &copies {
            if let ItemKind::File { size, options } = kind {
                key += &format!("{source:?} {size} {:?}", options.modified);
            }
        }
        let folder = cache_folder(data).join(&arenite_image::digest::of(key.as_bytes())[..32]);
        Ok(Self { request, pip, requirements, copies, folder })
    }

    pub fn are_installed(&self) -> bool {
        self.folder.exists()
    }

    /// A script may ask for no more than a version of Python.
    pub(super) fn is_empty(&self) -> bool {
        self.requirements.is_empty()
    }

    /// For messages.
    pub fn names(&self) -> String {
        let names = [&self.request.requirements[..], &self.request.script.dependencies].concat();
        if names.is_empty() { "what the script needs".into() } else { names.join(", ") }
    }

    fn partial_folder(&self) -> PathBuf {
        self.folder.with_extension("partial")
    }

    /// Waits for any other process that installs the same. The lock is held while the file is open.
    pub(super) fn lock(&self) -> Result<File> {
        let step = "lock the cache of packages";
        if let Some(cache) = self.folder.parent() {
            fs::create_dir_all(cache).step(step)?;
        }
        let lock = File::create(super::usage::lock_file(&self.folder)).step(step)?;
        lock.lock().step(step)?;
        Ok(lock)
    }

    /// The run that installs them. [`Self::commit`] or [`Self::discard`] follows it.
    pub(super) fn job(&self) -> Result<Job> {
        self.discard()?;
        let request = &self.request;
        let mut sandbox = SandboxSpec::new(request.backend, Limits::by_default(8 << 30, None, 4096));
        if let Some(image) = &request.image {
            sandbox.image = Some(image.clone());
            sandbox.user = Some("root".into());
        }
        sandbox.env = self.pip.variables();
        sandbox.resources.python = request.python.clone();
        let mut access = IndexAccess::default();
        if !self.is_empty() {
            access = self.pip.access();
            sandbox.network = Policy::PUBLIC;
            for path in self.pip.files() {
                sandbox.resources.mounts.push(Mount {
                    source: path.canonicalize().step(format_args!("read {path:?}"))?,
                    destination: path,
                    access: Access::Read,
                });
            }
        }
        let mut instructions = serde_json::json!({
            "requirements": self.requirements,
            "buildable": null,
            "python": request.script.python,
            "loopback": access.loopback,
        });
        // To build a package runs its code, beside the index's login and within its network.
        if !request.script.dependencies.is_empty() && (access.has_login || !access.private.is_empty()) {
            instructions["buildable"] = request.requirements.clone().into();
        }
        Ok(Job {
            source: Some(Source::code(INSTALL_SCRIPT.into(), Language::Python)),
            copies: self.copies.clone(),
            out: Some(Destination::open(&self.partial_folder())?.into()),
            private: [&request.private[..], &access.private].concat(),
            lists_changes: true,
            ..Job::program([instructions.to_string()], sandbox)
        })
    }

    pub(super) fn commit(&self) -> Result<()> {
        let step = "keep the packages";
        let partial = self.partial_folder();
        rustix::fs::syncfs(File::open(&partial).step(step)?).step(step)?;
        fs::rename(partial, &self.folder).step(step)
    }

    pub(super) fn discard(&self) -> Result<()> {
        arenite_isolation::remove_tree(&self.partial_folder()).step("clear an unfinished installation")
    }
}
