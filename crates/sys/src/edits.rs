//! Changes to files that are listed first and made later, at a time when nothing may be allocated.

use std::ffi::CString;
use std::os::fd::IntoRawFd;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

pub enum Edit {
    MakeFolder(CString),
    /// One write to a file that exists. It is no failure if it gives `ignored_errno`.
    Write {
        file: CString,
        text: String,
        ignored_errno: Option<i32>,
    },
}

/// Stops at the first that fails. It neither allocates nor calls the C library.
pub fn apply(edits: &[Edit]) -> Result<(), (&Edit, Errno)> {
    for edit in edits {
        let done = match edit {
            Edit::MakeFolder(path) => rustix::fs::mkdir(path.as_c_str(), Mode::from_raw_mode(0o777)),
            Edit::Write { file, text, ignored_errno } => match write(file, text) {
                Err(errno) if Some(errno.raw_os_error()) == *ignored_errno => Ok(()),
                written => written,
            },
        };
        done.map_err(|errno| (edit, errno))?;
    }
    Ok(())
}

fn write(path: &CString, text: &str) -> Result<(), Errno> {
    let file = rustix::fs::open(path.as_c_str(), OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    let written = rustix::io::retry_on_intr(|| rustix::io::write(&file, text.as_bytes()));
    // SAFETY: its owner has just given it up. A drop would call the C library.
    unsafe { rustix::io::close(file.into_raw_fd()) };
    if written? == text.len() { Ok(()) } else { Err(Errno::IO) }
}
