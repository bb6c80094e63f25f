//! Both ends of the exchange with a worker process: one task in, one answer out.

use std::io::{self, BufRead, Write};
use std::process::Stdio;

use arenite_common::{Context, Error, ErrorKind, Result};
use arenite_isolation as isolation;
use rustix::process::{Pid, Resource, Rlimit};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// Has a new worker perform `task`. When this executable is started under `name`, it must call [`serve`].
pub async fn run_as<T: DeserializeOwned>(name: &str, task: &impl Serialize) -> Result<T> {
    let mut command = tokio::process::Command::new("/proc/self/exe");
    command.arg0(name).process_group(0).kill_on_drop(true).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().step("start a worker")?;
    let died = || ErrorKind::Internal.error("the worker process died");
    let (mut stdin, mut stdout) = child.stdin.take().zip(child.stdout.take()).ok_or_else(died)?;
    let needs_id_map = stdout.read_u8().await.map_err(|_| died())? == 1;
    if needs_id_map {
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32)).ok_or_else(died)?;
        // Where that is not allowed, the worker has at least the caller's own rights.
        let _ = tokio::task::spawn_blocking(move || isolation::grant_ownership(pid)).await;
    }
    let mut bytes = serde_json::to_vec(task).step("encode the worker's task")?;
    bytes.push(b'\n');
    stdin.write_all(&bytes).await.map_err(|_| died())?;
    bytes.clear();
    stdout.read_to_end(&mut bytes).await.map_err(|_| died())?;
    let _ = child.wait().await;
    serde_json::from_slice(&bytes).map_err(|_| died())?
}

/// The entry point of a worker. It reads one task, and answers with what `perform` makes of it.
pub fn serve<T: DeserializeOwned, A: Serialize>(perform: fn(T) -> io::Result<A>) -> io::Result<()> {
    let _ = rustix::thread::set_name(c"arenite-worker");
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let mut stdout = io::stdout();
    let needs_id_map = isolation::seek_ownership();
    stdout.write_all(&[needs_id_map.into()])?;
    stdout.flush()?;
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    // Its stdin closes when its parent has gone.
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1)
    });
    let outcome = perform(serde_json::from_str(&line)?).map_err(|cause| Error::from_cause(&cause));
    stdout.write_all(&serde_json::to_vec(&outcome)?)?;
    stdout.flush()
}
