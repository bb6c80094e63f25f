//! On other processors than x86-64, Python always starts cold, and no context can be saved.

use std::ffi::CString;
use std::io;
use std::path::Path;

use arenite_protocol::{ColdStart, PythonStart, Reply, SaveContext, frame};
use rustix::process::Pid;

use crate::connection::Connection;

const REASON: &str = "memory files need an x86-64 processor";

pub fn save() -> io::Result<()> {
    Err(io::Error::other(REASON))
}

pub fn exec_warm(_: &PythonStart, _: &[CString], _: &[CString], _: &[CString]) -> ColdStart {
    ColdStart { reason: REASON.into(), is_stale: false }
}

pub fn save_context(connection: &Connection, _: Pid, _: &SaveContext) -> io::Result<()> {
    frame::send(connection.blocking()?.0, &Reply::HeldContext(Err(REASON.into())))
}

pub fn restore_context(_: &Path, _: &[CString], _: &[CString]) -> String {
    REASON.into()
}
