//! On other processors than x86-64, Python always starts cold.

use std::ffi::CString;
use std::io;

use arenite_protocol::{ColdStart, PythonStart};

const REASON: &str = "warm starts need an x86-64 processor";

pub fn save() -> io::Result<()> {
    Err(io::Error::other(REASON))
}

pub fn exec_warm(_: &PythonStart, _: &[CString], _: &[CString], _: &[CString]) -> ColdStart {
    ColdStart { reason: REASON.into(), is_stale: false }
}
