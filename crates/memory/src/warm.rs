//! The memory file of a program that has only just started, and has nothing open.

use std::convert::Infallible;
use std::ffi::{CStr, CString};
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use arenite_sys::trace::Tracee;

use crate::child::Child;
use crate::format::MappedFile;
use crate::inputs::Inputs;
use crate::restore::{MemoryFile, Restore};
use crate::save::Draft;

/// The process is of no use afterwards.
pub fn save(child: Tracee, inputs: Inputs, output: &mut impl Write) -> io::Result<()> {
    let child = Child::new(child)?;
    for entry in fs::read_dir(child.path("fd"))? {
        let entry = entry?;
        if !matches!(entry.file_name().to_str(), Some("0" | "1" | "2")) {
            let path = fs::read_link(entry.path())?;
            return Err(io::Error::other(format!("it keeps {} open", path.display())));
        }
    }
    let mut draft = Draft::default();
    draft.describe(&child, &[])?;
    if !draft.files.files.iter().all(|file| matches!(file, MappedFile::Fixed { .. })) {
        return Err(io::Error::other("it shares memory with other processes"));
    }
    let manifest = draft.write(&child, inputs, output)?;
    output.write_all(&manifest)?;
    output.flush()
}

pub struct WarmFile(MemoryFile<Inputs>);

impl WarmFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        MemoryFile::open(path).map(Self)
    }

    pub fn inputs(&self) -> &Inputs {
        &self.0.manifest.details
    }

    /// Returns only if nothing has changed. After a later failure, the program starts cold, with `cold_env`.
    /// Descriptors 0 to 3 may be the command's own.
    pub fn exec(
        self,
        executable: &CStr,
        argv: &[CString],
        env: &[CString],
        cold_env: &[CString],
    ) -> io::Result<Infallible> {
        let cold_env = Some(cold_env);
        self.0.exec(Restore {
            executable,
            argv,
            env,
            cold_env,
            first_own_descriptor: 4,
            ..Restore::default()
        })
    }
}
