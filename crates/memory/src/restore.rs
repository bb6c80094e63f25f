//! Replaces this process with a saved one.
//!
//! The saved program is really executed, so that the kernel checks it and shows it as it would any other. But its
//! loader is given the restorer as an auditing library, and runs that before it loads anything else.

use std::convert::Infallible;
use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use arenite_sys::process::{Executable, exec};
use rustix::fs::{MemfdFlags, Mode, OFlags};
use rustix::io::FdFlags;

use crate::format::{Details, Manifest, MappedFile, UnnamedFile};
use crate::plan::{Call, Start, plan};

pub struct MemoryFile<T> {
    path: PathBuf,
    file: File,
    pub manifest: Manifest<T>,
}

#[derive(Default)]
pub struct Restore<'a> {
    pub executable: &'a CStr,
    pub argv: &'a [CString],
    pub env: &'a [CString],
    /// The rest are as in [`Start`].
    pub cold_env: Option<&'a [CString]>,
    pub first_own_descriptor: RawFd,
    pub before_closing: &'a [Call],
    pub after_closing: &'a [Call],
    /// What [`MemoryFile::make_unnamed_files`] gave.
    pub unnamed_files: &'a [File],
}

/// A copy with a number from `lowest` up, which stays open across `exec`.
pub fn keep_for_restorer(descriptor: impl AsFd, lowest: RawFd) -> io::Result<OwnedFd> {
    let copy = rustix::io::fcntl_dupfd_cloexec(descriptor, lowest)?;
    rustix::io::fcntl_setfd(&copy, FdFlags::empty())?;
    Ok(copy)
}

/// For the restorer, so it stays open across `exec`.
fn open(path: &Path, access: OFlags) -> io::Result<File> {
    match rustix::fs::open(path, access | OFlags::NONBLOCK, Mode::empty()) {
        Ok(file) => Ok(file.into()),
        Err(errno) => Err(cannot_open(path, errno.into())),
    }
}

pub fn cannot_open(path: &Path, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("{} cannot be opened ({})", path.display(), cause.kind()))
}

impl<T: Details> MemoryFile<T> {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = open(path, OFlags::RDONLY)?;
        Ok(Self { path: path.into(), manifest: Manifest::read(&file)?, file })
    }

    pub fn make_unnamed_files(&self) -> io::Result<Vec<File>> {
        self.manifest.process.unnamed_files.iter().map(|unnamed| self.make_unnamed(unnamed)).collect()
    }

    fn make_unnamed(&self, unnamed: &UnnamedFile) -> io::Result<File> {
        let mut file =
            match unnamed.folder.as_ref().and_then(|folder| make_deleted_file(folder.as_ref()).ok()) {
                Some(file) => file,
                None => rustix::fs::memfd_create(c"restored", MemfdFlags::CLOEXEC)?.into(),
            };
        for (range, offset) in &unnamed.extents {
            (&self.file).seek(SeekFrom::Start(*offset))?;
            file.seek(SeekFrom::Start(range.start))?;
            io::copy(&mut (&self.file).take(range.end.saturating_sub(range.start)), &mut file)?;
        }
        file.set_len(unnamed.len)?;
        Ok(file)
    }

    fn open_mapped(&self, mapped: &MappedFile, unnamed_files: &[File]) -> io::Result<File> {
        match mapped {
            MappedFile::Fixed { path, len, modified } => {
                let file = open(path, OFlags::RDONLY)?;
                let found = file.metadata()?;
                if found.len() != *len || (found.mtime(), found.mtime_nsec()) != *modified {
                    return Err(io::Error::other(format!("{} has changed", path.display())));
                }
                Ok(file)
            }
            MappedFile::Writable(path) => open(path, OFlags::RDWR),
            MappedFile::Earlier(name) => open(&self.path.with_file_name(name), OFlags::RDONLY),
            MappedFile::Unnamed(index) => {
                Ok(keep_for_restorer(unnamed_files.get(*index).ok_or(io::ErrorKind::InvalidData)?, 0)?.into())
            }
        }
    }

    /// Returns only if this process is still itself.
    pub fn exec(self, restore: Restore<'_>) -> io::Result<Infallible> {
        let Restore { executable, argv, env, cold_env, first_own_descriptor, .. } = restore;
        let out_of_the_way = |file: File| -> io::Result<File> {
            if file.as_raw_fd() >= first_own_descriptor {
                return Ok(file);
            }
            Ok(keep_for_restorer(file, first_own_descriptor)?.into())
        };
        let mut files = Vec::new();
        for mapped in &self.manifest.process.files {
            files.push(out_of_the_way(self.open_mapped(mapped, restore.unnamed_files)?)?);
        }
        let memory_file = out_of_the_way(self.file)?;
        let mut restorer =
            out_of_the_way(rustix::fs::memfd_create(c"restorer", MemfdFlags::empty())?.into())?;
        let start = Start {
            executable,
            argv,
            env,
            cold_env,
            pid: std::process::id(),
            first_own_descriptor,
            restorer: restorer.as_raw_fd(),
            memory_file: memory_file.as_raw_fd(),
            files: &files.iter().map(AsRawFd::as_raw_fd).collect::<Vec<_>>(),
            before_closing: restore.before_closing,
            after_closing: restore.after_closing,
        };
        restorer.write_all(&plan(&self.manifest.process, &start))?;

        let mut loader_env = cold_env.unwrap_or_default().to_vec();
        loader_env.push(CString::new(format!("LD_AUDIT=/proc/self/fd/{}", start.restorer))?);
        // Or the kernel would go on writing to the loader's area, after that has been unmapped.
        loader_env.push(c"GLIBC_TUNABLES=glibc.pthread.rseq=0".into());
        Err(exec(Executable::Path(executable), argv, &loader_env))
    }
}

/// An overlay knows `O_TMPFILE` only since Linux 6.10.
fn make_deleted_file(folder: &Path) -> io::Result<File> {
    let path = folder.join(format!(".arenite-restored-{}", std::process::id()));
    let file = File::options().read(true).write(true).create_new(true).open(&path)?;
    fs::remove_file(path)?;
    Ok(file)
}
