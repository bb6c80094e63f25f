//! Installs packages in a child process, which runs pip in a one-shot sandbox.
//!
//! Only a process that has never had threads can launch a sandbox. So a server cannot do it itself, and `run` has to
//! save its one launch for the user's program. The child gives up, and clears up, once its parent hangs up.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use arenite_common::{Context, DataDir, Error, ErrorKind, Result, off_runtime};
use arenite_protocol::frame;
use arenite_sandbox::Status;
use rustix::process::{Resource, Rlimit};
use serde::{Deserialize, Serialize};

use super::cache::{InstallRequest, Packages};
use crate::oneshot::{OneShot, ScriptMetadata};

/// When this executable is started under this name, it must call [`main`] and nothing else.
pub const NAME: &str = "arenite-install";

const TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_OUTPUT_BYTES: usize = 16 << 20;
/// How much of the end of pip's output a failure has.
const SHOWN_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub struct Failure {
    /// What pip printed, and the connections that it was refused.
    pub output: Vec<String>,
    pub error: Error,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { output: Vec::new(), error }
    }
}

/// The folder that has the packages, if there are any. They are installed if need be. `tell` gets the news, and the
/// output of a failed installer. For a process that has no threads or children yet.
pub fn provide(
    request: InstallRequest,
    data: &DataDir,
    mut tell: impl FnMut(String),
) -> Result<Option<PathBuf>> {
    if request.requirements.is_empty() && request.script == ScriptMetadata::default() {
        return Ok(None);
    }
    let packages = Packages::of(request, data)?;
    if !super::usage::hold(&packages.folder) {
        if !packages.is_empty() {
            tell(format!("installing {}", packages.names()));
        }
        arenite_isolation::make_room_for_cgroups();
        let sockets = UnixStream::pair().step("start the installer")?;
        if let Err(Failure { output, error }) = run_child(&packages, data, sockets) {
            for line in output {
                tell(line);
            }
            return Err(error);
        }
        super::usage::hold(&packages.folder);
    }
    if packages.is_empty() { Ok(None) } else { Ok(Some(packages.folder)) }
}

/// Installs them for a server. Dropping the future ends the installation.
pub async fn install(packages: Packages, data: DataDir) -> Result<(), Failure> {
    let sockets = UnixStream::pair().step("start the installer")?;
    let _hang_up = HangUpOnDrop(sockets.0.try_clone().step("start the installer")?);
    off_runtime(move || Ok(run_child(&packages, &data, sockets))).await?
}

struct HangUpOnDrop(UnixStream);

impl Drop for HangUpOnDrop {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

fn run_child(
    packages: &Packages,
    data: &DataDir,
    (ours, theirs): (UnixStream, UnixStream),
) -> Result<(), Failure> {
    let mut child = Command::new("/proc/self/exe")
        .arg0(NAME)
        .arg(data.path())
        .arg(&packages.folder)
        .args(packages.request.private.iter().map(ToString::to_string))
        // Ctrl-C is for the parent.
        .process_group(0)
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .step("start the installer")?;
    let answer = frame::send(&ours, &packages.request).and_then(|()| frame::receive(&ours, frame::MAX_REPLY));
    drop(ours);
    let _ = child.wait();
    let outcome: Result<(), Failure> = match answer {
        Ok(outcome) => outcome,
        Err(_) => Err(ErrorKind::Internal.error("the installer's process died; try again").into()),
    };
    outcome.map_err(|Failure { output, error }| Failure {
        output,
        error: error.during(format_args!("install {}", packages.names())),
    })
}

/// The child's whole life. Its stdin is a socket to its parent. Its arguments are the data folder, the packages'
/// folder, and the private ranges that it may reach.
pub fn main() -> io::Result<()> {
    let _ = rustix::thread::set_name(c"arenite-install");
    let parent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    // Each connection of the sandbox takes a descriptor here.
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [data, folder, private @ ..] = &arguments[..] else { return Err(io::ErrorKind::InvalidInput.into()) };
    let mut request: InstallRequest = frame::receive(&parent, frame::MAX_REQUEST)?;
    for range in private {
        request.private.push(range.parse().map_err(io::Error::other)?);
    }
    frame::send(&parent, &install_once(request, data.as_ref(), folder.as_ref(), &parent))
}

fn install_once(
    request: InstallRequest,
    data: &Path,
    folder: &Path,
    parent: &UnixStream,
) -> Result<(), Failure> {
    let data = DataDir::open(data)?;
    let mut packages = Packages::of(request, &data)?;
    // The parent looks for them there, even if a source has changed since.
    packages.folder = folder.into();
    let _lock = packages.lock()?;
    if packages.are_installed() {
        return Ok(());
    }
    // Any user of a sandbox must be able to read them.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    if let Err(failure) = run_sandbox(&packages, &data, parent) {
        packages.discard()?;
        return Err(failure);
    }
    Ok(packages.commit()?)
}

fn run_sandbox(packages: &Packages, data: &DataDir, parent: &UnixStream) -> Result<(), Failure> {
    let mut sandbox = OneShot::launch(packages.job()?, data)?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().step("start a runtime")?;
    let outcome = runtime.block_on(async {
        tokio::select! {
            outcome = run_pip(&mut sandbox) => outcome,
            _ = hang_up_of(parent) => Err(ErrorKind::Interrupted.error("it was interrupted").into()),
        }
    });
    runtime.shutdown_background();
    if outcome.is_err()
        && let Some(cause) = sandbox.start_failure()
    {
        return Err(cause.into());
    }
    outcome
}

/// The parent sends nothing after its request, so the socket becomes readable only when it hangs up.
async fn hang_up_of(parent: &UnixStream) -> io::Result<()> {
    let socket = arenite_sys::descriptors::watch(parent.as_fd())?;
    let _ready = socket.readable().await?;
    Ok(())
}

async fn run_pip(sandbox: &mut OneShot) -> Result<(), Failure> {
    let mut command = sandbox.stage().await?;
    command.timeout = Some(TIMEOUT);
    let mut execution = sandbox.instance.start(command).await?;
    let (captured, ending) = execution.capture(MAX_OUTPUT_BYTES).await?;
    let verdict = execution.verdict(&ending);
    if verdict.shell_code == 0 {
        let mut results = sandbox.collect_results(&execution.id).await;
        if results.failed {
            return Err(ErrorKind::Internal.error(results.warnings.pop().unwrap_or_default()).into());
        }
        return Ok(());
    }

    let end = &captured.stderr[captured.stderr.len().saturating_sub(SHOWN_BYTES)..];
    let mut output: Vec<String> = String::from_utf8_lossy(end).lines().map(Into::into).collect();
    output.retain(|line| !line.trim().is_empty());
    for refusal in sandbox.instance.refusals() {
        output.push(format!("refused {}: {}", refusal.destination, refusal.reason));
    }
    let cause = if verdict.status == Status::TimedOut {
        "it took over an hour"
    } else {
        verdict.remark().unwrap_or("the installer failed; check the requirement, and pip's settings")
    };
    Err(Failure { output, error: Error::invalid(cause) })
}
