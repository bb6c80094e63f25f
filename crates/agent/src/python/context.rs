//! A worker that sends the host a context's memory file, and the start of a context from such a file.

use std::ffi::CString;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use arenite_memory::context::{self, HeldContext};
use arenite_protocol::{self as protocol, CHUNK, IN_FLIGHT, Reply, SaveContext, frame};
use rustix::process::Pid;

use crate::connection::Connection;

/// It runs outside the workload, so it goes on while that is frozen.
pub fn save_context(connection: &Connection, driver: Pid, request: &SaveContext) -> io::Result<()> {
    let (mut host, _) = connection.blocking()?;
    let _ = rustix::net::sockopt::set_socket_send_buffer_size(host, IN_FLIGHT);
    let mut held = match HeldContext::hold(driver, request.patience, &request.memory_folders) {
        Ok(held) => held,
        Err(error) => return frame::send(host, &Reply::HeldContext(Err(error.to_string()))),
    };
    let mut earlier_files = Vec::new();
    for path in &held.earlier_files {
        earlier_files.push((path.clone(), path.metadata()?.ino()));
    }
    let HeldContext { user, saved_bytes, .. } = held;
    let lost = std::mem::take(&mut held.lost);
    frame::send(
        host,
        &Reply::HeldContext(Ok(protocol::HeldContext { lost, user, saved_bytes, earlier_files })),
    )?;
    for chunk in held.write(&mut host)?.chunks(CHUNK) {
        frame::send(host, &Reply::Data(chunk.to_vec().into()))?;
    }
    frame::send(host, &Reply::Done)?;

    if host.read(&mut [0])? == 0 {
        return held.release();
    }
    held.end_with_this_process()?;
    frame::send(host, &Reply::Done)?;
    host.read(&mut [0]).map(drop)
}

/// Returns only the reason for not doing so.
pub fn restore_context(memory_file: &Path, argv: &[CString], env: &[CString]) -> String {
    let Err(error) = context::restore(memory_file, argv, env);
    error.to_string()
}
