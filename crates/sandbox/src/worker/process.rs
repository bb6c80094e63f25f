//! Both ends of the exchange with a worker process: a line with a task in, and a line with its answer out.

use std::io::{self, Write};
use std::process::Stdio;

use arenite_common::{Context, Error, ErrorKind, Result};
use arenite_isolation as isolation;
use rustix::process::{Pid, Resource, Rlimit};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};

/// It is killed when this is dropped.
pub struct Worker {
    child: Child,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
}

fn died() -> Error {
    ErrorKind::Internal.error("the worker process died")
}

impl Worker {
    /// When this executable is started under `name`, it must call [`serve`].
    pub async fn start(name: &str) -> Result<Self> {
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0(name).process_group(0).kill_on_drop(true).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().step("start a worker")?;
        let (stdin, mut stdout) = child.stdin.take().zip(child.stdout.take()).ok_or_else(died)?;
        let needs_id_map = stdout.read_u8().await.map_err(|_| died())? == 1;
        if needs_id_map {
            let pid = child.id().and_then(|id| Pid::from_raw(id as i32)).ok_or_else(died)?;
            // Where that is not allowed, the worker has at least the caller's own rights.
            let _ = tokio::task::spawn_blocking(move || isolation::grant_ownership(pid)).await;
        }
        Ok(Self { child, stdin, stdout: BufReader::new(stdout) })
    }

    pub async fn ask<T: DeserializeOwned>(&mut self, task: &impl Serialize) -> Result<T> {
        let mut line = serde_json::to_vec(task).step("encode the worker's task")?;
        line.push(b'\n');
        self.stdin.write_all(&line).await.map_err(|_| died())?;
        line.clear();
        self.stdout.read_until(b'\n', &mut line).await.map_err(|_| died())?;
        serde_json::from_slice(&line).map_err(|_| died())?
    }

    /// Returns once it has let go of every file.
    pub async fn end(self) {
        let Self { mut child, stdin, .. } = self;
        drop(stdin);
        let _ = child.wait().await;
    }
}

/// Has a new worker perform `task`.
pub async fn run_as<T: DeserializeOwned>(name: &str, task: &impl Serialize) -> Result<T> {
    let mut worker = Worker::start(name).await?;
    let answer = worker.ask(task).await;
    worker.end().await;
    answer
}

/// The entry point of a worker. It answers each task with what `perform` makes of it.
pub fn serve<T: DeserializeOwned, A: Serialize>(
    mut perform: impl FnMut(T) -> io::Result<A>,
) -> io::Result<()> {
    let _ = rustix::thread::set_name(c"arenite-worker");
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let mut stdout = io::stdout();
    let needs_id_map = isolation::seek_ownership();
    stdout.write_all(&[needs_id_map.into()])?;
    stdout.flush()?;
    let (sender, tasks) = std::sync::mpsc::channel();
    // Its stdin closes when its parent has gone, or is done with it.
    std::thread::spawn(move || {
        for line in io::stdin().lines().map_while(io::Result::ok) {
            let _ = sender.send(line);
        }
        std::process::exit(0)
    });
    for line in tasks {
        let outcome = perform(serde_json::from_str(&line)?).map_err(|cause| Error::from_cause(&cause));
        let mut answer = serde_json::to_vec(&outcome)?;
        answer.push(b'\n');
        stdout.write_all(&answer)?;
        stdout.flush()?;
    }
    Ok(())
}
