//! The options that give a sandbox something of this machine, and the installing of packages.

use std::ffi::{OsStr, OsString};
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use arenite_engine::images::{Image, Stored};
use arenite_engine::network::IpNet;
use arenite_engine::oneshot::Needs;
use arenite_engine::packages::{Order, Packages};
use arenite_engine::{Access, Backend, DataDir, Furnishings, Mount, Project, Python, Status};
use arenite_sys::process::Fork;
use clap::Args;
use rustix::process::{Signal, WaitOptions};

use crate::conduct::{self, Conduct};
use crate::streams;

const INSTALL_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Args, Default)]
pub struct FurnishingOptions {
    /// Show a host folder inside, read-only unless :rw
    #[arg(long, value_name = "SRC:DST[:rw]")]
    pub mount: Vec<OsString>,
    /// The Python to use, or its environment [default for run: the active environment, else python3 on PATH]
    #[arg(long, value_name = "PATH")]
    pub python: Option<PathBuf>,
    /// A Python package, which is installed once and then kept
    #[arg(long, value_name = "REQUIREMENT")]
    pub with: Vec<String>,
}

#[derive(Args)]
pub struct ProjectOptions {
    /// Work in a throwaway overlay of this folder, at its own path
    #[arg(long, value_name = "DIR")]
    project: Option<PathBuf>,
    /// Show the project's files that look like secrets: all, or those at PATH
    #[arg(long, value_name = "PATH", num_args = 0..=1, require_equals = true, default_missing_value = ".", requires = "project")]
    include_secrets: Vec<PathBuf>,
}

impl ProjectOptions {
    pub fn open(&self, data: &DataDir) -> Result<Option<Project>> {
        Ok(self
            .project
            .as_deref()
            .map(|path| Project::open(path, &self.include_secrets, data))
            .transpose()?)
    }
}

/// Where packages are installed, and for whom.
pub struct Installer<'a> {
    pub data: &'a DataDir,
    pub backend: Option<Backend>,
    pub image: Option<&'a Stored>,
    pub private: &'a [IpNet],
}

impl FurnishingOptions {
    /// All but the packages.
    pub fn gather(&self, project: Option<Project>, data: &DataDir) -> Result<Furnishings> {
        Ok(Furnishings {
            python: self.python.as_deref().map(|chosen| Python::chosen(chosen, data)).transpose()?,
            packages: None,
            mounts: self.mount.iter().map(|text| mount(text)).collect::<Result<_>>()?,
            project,
        })
    }

    /// With the packages, and the image that they are for.
    pub fn for_server(
        &self,
        project: Option<Project>,
        image: Option<&str>,
        Installer { data, mut backend, private, .. }: Installer<'_>,
    ) -> Result<(Furnishings, Option<Image>)> {
        let mut furnishings = self.gather(project, data)?;
        let image = image.filter(|_| self.python.is_some() || !self.with.is_empty()).unwrap_or_default();
        let image = crate::image::needed::find_or_pull(data, image, &mut backend)?
            .ok()
            .context("cannot start without the image")?;
        let installer = Installer { data, backend, image: image.as_ref(), private };
        furnishings.packages =
            installer.provide(&self.with, Needs::default(), furnishings.python.as_ref(), streams::say)?;
        Ok((furnishings, image.map(|stored| stored.image)))
    }
}

impl Installer<'_> {
    /// The folder that has the packages, if there are any. `tell` gets the news, and the lines of a failed installer.
    pub fn provide(
        &self,
        requirements: &[String],
        inline: Needs,
        python: Option<&Python>,
        mut tell: impl FnMut(String),
    ) -> Result<Option<PathBuf>> {
        let Some(packages) =
            Packages::of(Order { requirements, inline, python, image: self.image }, self.data)?
        else {
            return Ok(None);
        };
        if !packages.are_installed() {
            (!packages.are_none()).then(|| tell(format!("installing {}", packages.names())));
            // A run takes threads, and a process that has had any can no longer launch a sandbox.
            arenite_engine::make_room_for_cgroups();
            let (mut reader, writer) = std::io::pipe()?;
            let child = Fork { keep: &[writer.as_fd()], ..Fork::default() }.run(|| {
                let _ = rustix::process::set_parent_process_death_signal(Some(Signal::TERM));
                self.install(&packages)
                    .map_or_else(|error| write!(&writer, "{error:#}").map_or(1, |()| 1), |()| 0)
            })?;
            drop(writer);
            let mut complaint = String::new();
            reader.read_to_string(&mut complaint)?;
            rustix::process::waitpid(Some(child), WaitOptions::empty())?;
            let (details, last) = complaint.rsplit_once('\n').unwrap_or(("", &complaint));
            details.lines().filter(|line| !line.trim().is_empty()).for_each(|line| tell(line.into()));
            ensure!(packages.are_installed(), "cannot install {}: {last}", packages.names());
        }
        Ok((!packages.are_none()).then_some(packages.folder))
    }

    /// The error's last line is the cause, and those before it are the installer's.
    fn install(&self, packages: &Packages<'_>) -> Result<()> {
        let _turn = packages.take_turn()?;
        if packages.are_installed() {
            return Ok(());
        }
        // Any user of a sandbox must be able to read them.
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        let conduct = Conduct { collect: true, timeout: Some(INSTALL_TIMEOUT), ..Conduct::default() };
        let outcome =
            conduct::perform(packages.job(self.backend, self.private)?, conduct, Vec::new(), self.data);
        packages.finish(matches!(&outcome, Ok(Ok(report)) if report.shell_code == 0))?;
        let report = outcome?.ok().context("it was interrupted")?;
        let refusals =
            report.refused.iter().flatten().map(|it| format!("refused {}: {}\n", it.destination, it.reason));
        let cause = match (report.status, report.shell_code) {
            (_, 0) => return Ok(()),
            (Status::TimedOut, _) => "it took over an hour".into(),
            (_, crate::FAILED) => report.warnings.last().cloned().unwrap_or_default(),
            _ => report
                .message
                .clone()
                .unwrap_or("the installer failed; check the requirement, and pip's settings".into()),
        };
        bail!("{}\n{}{cause}", report.stderr.trim_end(), refusals.collect::<String>())
    }
}

fn mount(text: &OsStr) -> Result<Mount> {
    let bytes = text.as_encoded_bytes();
    let (rest, access) = match (bytes.strip_suffix(b":rw"), bytes.strip_suffix(b":ro")) {
        (Some(rest), _) => (rest, Access::Write),
        (_, rest) => (rest.unwrap_or(bytes), Access::Read),
    };
    let parts: Vec<PathBuf> =
        rest.rsplitn(2, |byte| *byte == b':').map(|part| OsString::from_vec(part.to_vec()).into()).collect();
    let usable = |path: &Path| {
        path.is_absolute()
            && path.parent().is_some()
            && path.components().all(|part| part != Component::ParentDir)
    };
    let Ok([destination, source]) = <[PathBuf; 2]>::try_from(parts)
        .map_err(drop)
        .and_then(|pair| if usable(&pair[0]) { Ok(pair) } else { Err(()) })
    else {
        bail!(
            "cannot use --mount {text:?}; write SRC:DST or SRC:DST:rw, where DST is an absolute path below /"
        )
    };
    if ["/proc", "/sys"].iter().any(|reserved| destination.starts_with(reserved))
        || destination == Path::new("/dev")
    {
        bail!("cannot mount on {destination:?}, which the sandbox needs; choose another destination");
    }
    let source = source.canonicalize().ok().with_context(|| {
        format!("cannot mount {source:?}: there is no such folder; check the path given to --mount")
    })?;
    Ok(Mount { source, destination, access })
}
