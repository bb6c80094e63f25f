//! Finds the threads of a process that the child of its fork lacks.

use std::fs;
use std::io;

use rustix::process::Pid;

/// The id and the name of each but the main one.
pub fn others(pid: Pid) -> io::Result<Vec<(String, String)>> {
    let mut threads = Vec::new();
    for task in fs::read_dir(format!("/proc/{pid}/task"))? {
        let task = task?;
        let id = task.file_name().to_string_lossy().into_owned();
        // One that has just been joined may still be listed. jemalloc does without its own after a fork.
        let Ok(name) = fs::read(task.path().join("comm")) else { continue };
        let is_exiting = fs::read(task.path().join("cmdline")).unwrap_or_default().is_empty();
        if id != pid.to_string() && !is_exiting && !name.starts_with(b"jemalloc") {
            threads.push((id, String::from_utf8_lossy(&name).trim().into()));
        }
    }
    Ok(threads)
}

/// Whether any but the main one is doing something else than wait.
pub fn is_any_other_running(pid: Pid) -> io::Result<bool> {
    for (id, _) in others(pid)? {
        let stat = fs::read(format!("/proc/{pid}/task/{id}/stat")).unwrap_or_default();
        let after_name = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
        if after_name.starts_with(b" R") || after_name.starts_with(b" D") {
            return Ok(true);
        }
    }
    Ok(false)
}
