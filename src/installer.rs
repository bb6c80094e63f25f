//! Installs packages once, in a sandbox, for any command that takes `--with`.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use arenite_builder::images::Image;
use arenite_common::DataDir;
use arenite_project::oneshot::Needs;
use arenite_project::packages::{Order, Packages};
use arenite_sandbox::network::IpNet;
use arenite_sandbox::{Backend, Python, Status};
use arenite_sys::process::Fork;
use rustix::process::{Signal, WaitOptions};

use crate::conduct::{self, Conduct};

const INSTALL_TIMEOUT: Duration = Duration::from_secs(3600);

/// Where packages are installed, and for whom.
pub struct Installer<'a> {
    pub data: &'a DataDir,
    pub backend: Option<Backend>,
    pub image: Option<&'a Image>,
    pub private: &'a [IpNet],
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
            arenite_sandbox::make_room_for_cgroups();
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
