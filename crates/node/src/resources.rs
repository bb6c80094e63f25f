//! What of the host a named sandbox gets at each start: the server's mounts, Python and packages, and its own.

use std::path::{Path, PathBuf};

use arenite_catalog::{InstalledPackages, OwnPython, OwnResources};
use arenite_common::{DataDir, Error, ErrorKind, KeyedMutex, Result, off_runtime};
use arenite_egress::IpNet;
use arenite_image::Image;
use arenite_isolation::{Access, Backend, Mount};
use arenite_project::packages::installer::{self, Failure};
use arenite_project::packages::local::LocalRequirement;
use arenite_project::packages::{InstallRequest, Packages, cache_folder, usage};
use arenite_project::{Project, mounts, python};
use arenite_sandbox::{HostResources, Python};
use tokio::task::block_in_place;

use crate::defaults::ServerDefaults;
use crate::project::{ProjectRequest, open_project};

/// How many of its last lines an installer's error has.
const LINES_SHOWN: usize = 30;

/// What a create asks for. Its paths are absolute, and the server's.
#[derive(Default)]
pub struct ResourceRequest {
    pub mounts: Vec<Mount>,
    pub python: Option<PathBuf>,
    pub requirements: Vec<String>,
    pub project: Option<ProjectRequest>,
}

impl ResourceRequest {
    pub(crate) fn is_empty(&self) -> bool {
        self.mounts.is_empty()
            && self.python.is_none()
            && self.requirements.is_empty()
            && self.project.is_none()
    }

    /// Checks it, and settles what each path stands for.
    fn resolve(self, data: &DataDir) -> Result<OwnResources> {
        let mut own = OwnResources::default();
        for mount in self.mounts {
            check_path(&mount.source)?;
            let mount = mounts::resolve(mount)?;
            check_path(&mount.source)?;
            own.mounts.push(mount);
        }
        if let Some(path) = self.python {
            check_path(&path)?;
            let Python { executable, virtual_environment, mounts } = python::chosen(&path, data)?;
            let mut python = OwnPython { executable, virtual_environment, mounts: Vec::new() };
            for mount in mounts {
                let real = mounts::resolve(mount.clone())?.source;
                python.mounts.push((mount, real));
            }
            own.python = Some(python);
        }
        for requirement in self.requirements {
            if let Some(local) = LocalRequirement::of(&requirement) {
                check_path(local.path)?;
                own.requirements.push(local.at(&local.real_path()?));
            } else {
                own.requirements.push(requirement);
            }
        }
        if let Some(project) = self.project {
            check_path(&project.path)?;
            own.project = Some(project.resolve(data)?);
        }
        Ok(own)
    }
}

fn check_path(path: &Path) -> Result<()> {
    if !path.is_absolute() {
        return Err(Error::invalid(format!("{path:?} is relative; give an absolute path on the server")));
    }
    if path.to_str().is_none() {
        return Err(Error::invalid(format!("the path {path:?} is not UTF-8; rename it")));
    }
    Ok(())
}

/// A sandbox that is about to be launched.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub defaults: &'a ServerDefaults,
    /// `None` is `host`.
    pub image: Option<&'a Image>,
    pub backend: Backend,
}

pub struct Provisioner {
    /// The data folder that has the caches, even for a temporary server.
    data: DataDir,
    /// The private addresses that the operator allows.
    private: Vec<IpNet>,
    /// By the packages' folder, so that creates at once start one installer.
    installs: KeyedMutex,
}

impl Provisioner {
    pub fn new(data: DataDir, private: Vec<IpNet>) -> Self {
        Self { data, private, installs: KeyedMutex::default() }
    }

    pub fn data(&self) -> &DataDir {
        &self.data
    }

    /// For a create: checks what it asks for, and installs its packages.
    pub async fn grant(&self, request: ResourceRequest, target: Target<'_>) -> Result<OwnResources> {
        let data = self.data.clone();
        let mut own = off_runtime(move || request.resolve(&data)).await?;
        if let Some(image) = target.image {
            own.base_layers = image.layers.clone();
        }
        let resources = combine(&own, target);
        if let Some(request) = self.own_install(&own, &resources, target) {
            let digest = digest_of(&request);
            let packages = block_in_place(|| Packages::of(request, &self.data))?;
            own.installed = Some(installed(&self.install(packages).await.map_err(with_output)?, digest));
        }
        Ok(own)
    }

    /// For each launch. If packages have to be installed again, `own` notes where they are now.
    pub async fn provide(&self, own: &mut OwnResources, target: Target<'_>) -> Result<HostResources> {
        let mut resources = combine(own, target);
        check_mounts(&resources)?;
        if let Some(project) = self.project(own, target.defaults)? {
            resources.project = Some(block_in_place(|| project.overlay(target.image, &self.data)));
        }
        if let Some(python) = &own.python {
            for (mount, real) in &python.mounts {
                block_in_place(|| mounts::check_unmoved(&mount.source, real))?;
            }
        }
        if let Some(request) = self.own_install(own, &resources, target) {
            resources.packages = Some(self.own_packages(own, request, &resources.mounts).await?);
        } else if let Some(folder) = &resources.packages
            && !block_in_place(|| folder.exists())
        {
            resources.packages = Some(self.servers_packages(&resources, target).await?);
        }
        Ok(resources)
    }

    /// The sandbox's own, or else the server's.
    pub fn project(&self, own: &OwnResources, defaults: &ServerDefaults) -> Result<Option<Project>> {
        match &own.project {
            Some(stored) => block_in_place(|| open_project(stored, &self.data)).map(Some),
            None => Ok(defaults.project.clone()),
        }
    }

    /// `None` for a sandbox that has no packages, or just the server's.
    fn own_install(
        &self,
        own: &OwnResources,
        resources: &HostResources,
        target: Target<'_>,
    ) -> Option<InstallRequest> {
        let mut requirements = own.requirements.clone();
        if resources.packages.is_some() {
            requirements.extend_from_slice(&target.defaults.requirements);
        }
        if requirements.is_empty() || (own.requirements.is_empty() && own.python.is_none()) {
            return None;
        }
        let image = match target.image {
            Some(image) if image.on_host && own.base_layers.is_empty() => None,
            Some(image) => Some(Image { layers: own.base_layers.clone(), ..image.clone() }),
            None => None,
        };
        Some(InstallRequest { requirements, image, ..self.request_for(resources, target) })
    }

    fn request_for(&self, resources: &HostResources, target: Target<'_>) -> InstallRequest {
        InstallRequest {
            python: resources.python.clone(),
            backend: Some(target.backend),
            private: self.private.clone(),
            ..InstallRequest::default()
        }
    }

    /// The same as at the last start, unless those are gone or no longer fit.
    async fn own_packages(
        &self,
        own: &mut OwnResources,
        request: InstallRequest,
        mounts: &[Mount],
    ) -> Result<PathBuf> {
        let digest = digest_of(&request);
        if let Some(installed) = &own.installed {
            let folder = cache_folder(&self.data).join(&installed.folder);
            if installed.digest == digest && block_in_place(|| folder.exists()) {
                return Ok(folder);
            }
        }
        for requirement in &own.requirements {
            if let Some(local) = LocalRequirement::of(requirement) {
                block_in_place(|| mounts::check_unmoved(local.path, local.path))?;
            }
        }
        let folder = self.reinstall(request, mounts).await.map_err(with_output)?;
        own.installed = Some(installed(&folder, digest));
        Ok(folder)
    }

    /// For when the cache has been deleted since the server started.
    async fn servers_packages(&self, resources: &HostResources, target: Target<'_>) -> Result<PathBuf> {
        let request = InstallRequest {
            requirements: target.defaults.requirements.clone(),
            image: target.defaults.python_image.clone(),
            ..self.request_for(resources, target)
        };
        // Any token may be asking, and the output is about the operator's index.
        self.reinstall(request, &resources.mounts).await.map_err(|Failure { output, error }| {
            tracing::error!(%error, output = output.join("\n"));
            error
        })
    }

    async fn reinstall(&self, request: InstallRequest, mounts: &[Mount]) -> Result<PathBuf, Failure> {
        let writable = block_in_place(|| writable_input(&request, mounts));
        let packages = block_in_place(|| Packages::of(request, &self.data))?;
        if let Some(path) = writable
            && !block_in_place(|| packages.are_installed())
        {
            let why = format!(
                "cannot install {} again: the installer would run code from {path:?}, which a sandbox can write to; \
                 check that folder, and then create a new sandbox, from a snapshot of this one to keep its files",
                packages.names()
            );
            return Err(ErrorKind::WrongState.error(why).into());
        }
        self.install(packages).await
    }

    async fn install(&self, packages: Packages) -> Result<PathBuf, Failure> {
        let folder = packages.folder.clone();
        let _turn = self.installs.lock(folder.display().to_string()).await;
        block_in_place(|| usage::note_use(&folder));
        if !block_in_place(|| packages.are_installed()) {
            tracing::info!(packages = packages.names(), "installing");
            installer::install(packages, self.data.clone()).await?;
        }
        Ok(folder)
    }
}

/// Fails if the source of a mount has gone, or a link has taken its place.
pub fn check_mounts(resources: &HostResources) -> Result<()> {
    for mount in &resources.mounts {
        block_in_place(|| mounts::check_unmoved(&mount.source, &mount.source))?;
    }
    Ok(())
}

/// The server's resources, with the sandbox's own mounts and Python. The packages are still the server's.
fn combine(own: &OwnResources, target: Target<'_>) -> HostResources {
    let mut resources = target.defaults.resources_for(target.image);
    resources
        .mounts
        .retain(|servers| own.mounts.iter().all(|mount| mount.destination != servers.destination));
    resources.mounts.extend_from_slice(&own.mounts);
    if let Some(python) = own.python.clone() {
        resources.python = Some(Python {
            executable: python.executable,
            virtual_environment: python.virtual_environment,
            mounts: python.mounts.into_iter().map(|(mount, _)| mount).collect(),
        });
    }
    resources
}

/// A folder of the Python's, or a local requirement, that overlaps a writable mount. The installer has a network and
/// the index's login, so it must not run what a sandbox has written.
fn writable_input(request: &InstallRequest, mounts: &[Mount]) -> Option<PathBuf> {
    let mut inputs: Vec<&Path> = Vec::new();
    if let Some(python) = &request.python {
        inputs.extend(python.mounts.iter().map(|mount| mount.source.as_path()));
    }
    for requirement in &request.requirements {
        if let Some(local) = LocalRequirement::of(requirement) {
            inputs.push(local.path);
        }
    }
    for input in inputs {
        let Ok(real) = input.canonicalize() else { continue };
        let overlaps = |mount: &Mount| real.starts_with(&mount.source) || mount.source.starts_with(&real);
        if mounts.iter().any(|mount| mount.access == Access::Write && overlaps(mount)) {
            return Some(real);
        }
    }
    None
}

fn digest_of(request: &InstallRequest) -> String {
    let stamp = block_in_place(|| request.python_stamp());
    arenite_image::digest::of(format!("{:?} {stamp:?}", request.requirements).as_bytes())
}

fn installed(folder: &Path, digest: String) -> InstalledPackages {
    InstalledPackages { folder: folder.file_name().unwrap_or_default().into(), digest }
}

fn with_output(Failure { output, mut error }: Failure) -> Error {
    for line in &output[output.len().saturating_sub(LINES_SHOWN)..] {
        error.message += &format!("\n  {line}");
    }
    error
}
