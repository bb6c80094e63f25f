//! Replaces this process with a saved one.
//!
//! The saved program is really executed, so that the kernel checks it and shows it as it would any other. But its
//! loader is given the restorer as an auditing library, and runs that before it loads anything else.

use std::convert::Infallible;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use arenite_sys::process::{Executable, exec};
use rustix::fs::{MemfdFlags, Mode, OFlags};

use crate::format::Manifest;
use crate::inputs::Inputs;
use crate::plan::{Start, plan};

pub struct MemoryFile {
    file: File,
    manifest: Manifest,
    pages_at: u64,
}

/// For the restorer, so it stays open across `exec`.
fn open(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::RDONLY, Mode::empty())?)
}

impl MemoryFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::from(open(path)?);
        let (manifest, pages_at) = Manifest::read(&file, file.metadata()?.len())?;
        Ok(Self { file, manifest, pages_at })
    }

    pub fn inputs(&self) -> &Inputs {
        &self.manifest.inputs
    }

    /// Returns only if nothing has changed. After a later failure, the program starts cold, with `cold_env`.
    pub fn exec(
        self,
        executable: &CStr,
        argv: &[CString],
        env: &[CString],
        cold_env: &[CString],
    ) -> io::Result<Infallible> {
        let process = &self.manifest.process;
        let files = process.files.iter().map(|path| open(path)).collect::<io::Result<Vec<_>>>()?;
        let mut restorer = File::from(rustix::fs::memfd_create(c"restorer", MemfdFlags::empty())?);
        let start = Start {
            executable,
            argv,
            env,
            cold_env,
            pid: std::process::id(),
            restorer: restorer.as_raw_fd(),
            memory_file: self.file.as_raw_fd(),
            files: &files.iter().map(AsRawFd::as_raw_fd).collect::<Vec<_>>(),
            pages_at: self.pages_at,
        };
        restorer.write_all(&plan(process, &start))?;

        let mut loader_env = cold_env.to_vec();
        loader_env.push(CString::new(format!("LD_AUDIT=/proc/self/fd/{}", start.restorer))?);
        // Or the kernel would go on writing to the loader's area, after that has been unmapped.
        loader_env.push(c"GLIBC_TUNABLES=glibc.pthread.rseq=0".into());
        Err(exec(Executable::Path(executable), argv, &loader_env))
    }
}
