//! What a one-shot sandbox is to run, what it is given, and what is wanted back.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arenite_egress::IpNet;
use arenite_sandbox::copy::{Destination, Item};
use arenite_sandbox::warm::command_line::is_python;
use arenite_sandbox::{PythonOptions, SandboxSpec};

use super::source::{Interpreter, Source};
use crate::project::Project;

#[derive(Clone)]
pub struct Job {
    /// Without a source, `arguments` begins with a program of the image.
    pub source: Option<Source>,
    pub arguments: Vec<OsString>,
    pub sandbox: SandboxSpec,
    pub python: PythonOptions,
    pub project: Option<Project>,
    /// Destinations are relative to the working folder.
    pub copies: Vec<Item>,
    /// More of them, each with its content.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub out: Option<Arc<Destination>>,
    /// Where the changes to the project go, or without one those to the working folder.
    pub diff: Option<DiffTarget>,
    /// The private addresses that the sandbox's policy may permit.
    pub private: Vec<IpNet>,
    /// The name and the placeholder of each that it may use. Whoever runs the job connects them.
    pub secrets: Vec<(String, String)>,
    /// Whether it will ask what changed in the working folder.
    pub lists_changes: bool,
    /// Whether it goes on from a snapshot, and so works where that one's sandbox did.
    pub is_from_snapshot: bool,
}

#[derive(Clone)]
pub enum DiffTarget {
    /// It may be a pipe, or `-` for stdout.
    File(PathBuf),
    /// The job's results, as text.
    Report,
}

impl Job {
    /// A program of the image, given no files.
    pub fn program(argv: impl IntoIterator<Item = impl Into<OsString>>, sandbox: SandboxSpec) -> Self {
        Self {
            source: None,
            arguments: argv.into_iter().map(Into::into).collect(),
            sandbox,
            python: PythonOptions::default(),
            project: None,
            copies: Vec::new(),
            files: Vec::new(),
            out: None,
            diff: None,
            private: Vec::new(),
            secrets: Vec::new(),
            lists_changes: false,
            is_from_snapshot: false,
        }
    }

    /// Whether something of the host is mounted on `folder`, above it or within it.
    pub(super) fn mounts_at(&self, folder: &Path) -> bool {
        let overlaps = |point: &Path| folder.starts_with(point) || point.starts_with(folder);
        self.sandbox.resources.all_mounts().iter().any(|mount| overlaps(&mount.destination))
    }

    /// Whether its project or its image says where it works. An image that names no folder has `/` there.
    pub(super) fn names_workdir(&self) -> bool {
        let of_image = self.sandbox.image.as_ref().and_then(|image| image.config.workdir.as_deref());
        self.project.is_some() || of_image.is_some_and(|folder| folder != "/")
    }

    pub(super) fn runs_python(&self) -> bool {
        let program = match self.source.as_ref().map(|source| &source.interpreter) {
            Some(Interpreter::Python(_)) => return true,
            Some(Interpreter::Other(words)) => words.first(),
            None => self.arguments.first(),
        };
        program.is_some_and(|program| is_python(program))
    }

    /// Whether files are put into the working folder.
    pub(super) fn brings_files(&self) -> bool {
        !self.copies.is_empty() || !self.files.is_empty()
    }

    /// Whether files are put into the working folder, or taken from it.
    pub(super) fn uses_workdir(&self) -> bool {
        self.brings_files() || self.out.is_some()
    }
}
