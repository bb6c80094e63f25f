//! A sandbox that is running, as reached through its agent.

mod code;
mod command;
mod environment;
mod execution;
mod files;
mod link;
mod network;
mod users;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arenite_common::{Context, ErrorKind, Result};
use arenite_egress::{Gateway, Policy, Refusal};
use arenite_isolation::{Ability, Facts, HeldMounts, Running};
use arenite_protocol::{
    Account, CommandInfo, DiskAreas, DiskKill, Only, Opening, Reply, Request, Scope, Stream, TerminalSize,
    Usage, VERSION,
};
use tokio::net::UnixStream;

pub use self::code::MAX_ARGUMENT;
pub use self::command::Command;
pub use self::environment::{Environment, check_variable};
pub(crate) use self::environment::{PACKAGES, default_path};
pub use self::execution::{Captured, Execution, Input, Update};
pub(crate) use self::files::DISK_IS_FULL;
pub use self::files::Files;
use self::files::UploadsInFlight;
use self::link::Link;
use self::network::Network;
pub(crate) use self::network::check_network;
use crate::interpreter::Contexts;
use crate::share::{Charge, Purpose, Share};

struct Shared {
    running: Arc<Running>,
    network: Network,
    facts: Facts,
    environment: Environment,
    workdir: PathBuf,
    /// Counts pauses and resumes, so it is odd while the sandbox is paused.
    pauses: AtomicU64,
    disk_is_full: Arc<AtomicBool>,
    uploads: Arc<UploadsInFlight>,
    contexts: Contexts,
    /// Of its workspace, if it is a server's sandbox.
    share: OnceLock<Arc<Share>>,
}

#[derive(Clone)]
pub struct Instance(Arc<Shared>);

impl Instance {
    /// `own_env` is laid over the variables of the image.
    pub fn new(running: Running, facts: Facts, own_env: Environment, gateway: Arc<Gateway>) -> Self {
        let mut environment = environment::defaults(&facts);
        environment::overlay(&mut environment, own_env);
        let workdir = facts.layout.workdir.as_ref().unwrap_or(&facts.layout.home).clone();
        let network = Network::new(gateway, &running);
        let running = Arc::new(running);
        Self(Arc::new(Shared {
            running,
            network,
            uploads: UploadsInFlight::new(&facts.layout.home),
            facts,
            environment,
            workdir,
            pauses: AtomicU64::new(0),
            disk_is_full: Arc::default(),
            contexts: Contexts::default(),
            share: OnceLock::new(),
        }))
    }

    /// From now on, the descriptors that the sandbox's streams and connections take count for `workspace`.
    pub fn charge_to(&self, workspace: &str) {
        self.0.share.get_or_init(|| Share::of(workspace));
    }

    /// Empty unless it is a server's sandbox.
    pub fn workspace(&self) -> &str {
        self.0.share.get().map_or("", |share| share.workspace())
    }

    /// A request that is answered at once is free, so a workspace can always signal and list its commands.
    fn charge_for(&self, request: &Request) -> Result<Option<Charge>> {
        let purpose = match request {
            Request::Start(_)
            | Request::Attach { .. }
            | Request::Input { .. }
            | Request::InputAt { .. }
            | Request::Files { .. } => Purpose::Call,
            Request::Dial { .. } => Purpose::Port,
            _ => return Ok(None),
        };
        self.0.share.get().map(|share| share.take(purpose)).transpose()
    }

    pub fn facts(&self) -> &Facts {
        &self.0.facts
    }

    /// Where commands start.
    pub fn workdir(&self) -> &std::path::Path {
        &self.0.workdir
    }

    pub fn environment(&self) -> &Environment {
        &self.0.environment
    }

    pub(crate) fn interpreter(&self) -> &Contexts {
        &self.0.contexts
    }

    /// Counts pauses and resumes.
    pub(crate) fn pauses(&self) -> u64 {
        self.0.pauses.load(Ordering::Relaxed)
    }

    /// Readable once the agent has exited.
    pub fn exit_signal(&self) -> BorrowedFd<'_> {
        self.0.running.as_fd()
    }

    pub fn hold_mounts(&self) -> Option<HeldMounts> {
        self.0.running.hold_mounts()
    }

    /// Sends SIGTERM to every program, even if the sandbox is paused. The agent exits after the last.
    pub async fn terminate(&self) -> Result<()> {
        tokio::task::block_in_place(|| self.0.running.set_frozen(false)).step("thaw the sandbox")?;
        self.order(Request::Terminate, "end the programs".into()).await.map(drop)
    }

    /// Blocks until the agent, which has been told to go, has ended every process.
    pub fn wait_for_exit(&self) {
        self.0.running.wait_for_exit();
    }

    /// After the sandbox has stopped by itself: the most memory that it had, if it was for lack of more.
    pub fn peak_if_died_of_memory(&self) -> Option<u64> {
        let fatal = !self.0.facts.backend.can(Ability::SurvivingOutOfMemory);
        fatal.then(|| self.0.running.peak_if_out_of_memory()).flatten()
    }

    /// Whether someone has learnt so from [`Self::peak_if_died_of_memory`].
    pub fn is_lost(&self) -> bool {
        self.0.running.is_known_out_of_memory()
    }

    async fn open(&self, request: Request, step: String) -> Result<Link> {
        let charge = self.charge_for(&request)?;
        let give_up = tokio::time::Instant::now() + link::PATIENCE;
        let stream = loop {
            match self.0.running.connect() {
                Err(error)
                    if error.kind() == io::ErrorKind::WouldBlock && tokio::time::Instant::now() < give_up =>
                {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound) =>
                {
                    return Err(ErrorKind::Interrupted.error(format!("cannot {step}: the sandbox stopped")));
                }
                connected => break connected.and_then(UnixStream::from_std).step(&step)?,
            }
        };
        let mut link = Link::new(stream, step, charge);
        link.send(&Opening { version: VERSION, request }).await?;
        Ok(link)
    }

    async fn order(&self, request: Request, step: String) -> Result<Link> {
        let mut link = self.open(request, step).await?;
        let reply = link.receive_soon().await?;
        link.expect_done(reply).map(|()| link)
    }

    /// Returns once the agent knows the command, so that input and signals for it cannot overtake it.
    pub async fn start(&self, command: Command) -> Result<Execution> {
        let (program, timeout) = (command.program(), command.timeout);
        let spec = command.into_spec(&self.0.environment, &self.0.workdir, self.0.facts.layout.user)?;
        let id = spec.id.clone();
        let link = self.open(Request::Start(spec.into()), format!("run {program:?}")).await?;
        Execution::new(self.clone(), link, id, program, timeout).begun().await
    }

    /// Reads a command's events from the one after `after`: with `follow` to its end, else to the present.
    pub async fn attach(&self, id: &str, after: u64, follow: bool) -> Result<Execution> {
        let link = self
            .order(Request::Attach { command: id.into(), after, follow }, format!("follow command {id:?}"))
            .await?;
        Ok(Execution::new(self.clone(), link, id.into(), format!("command {id}"), None))
    }

    pub async fn input(&self, id: &str) -> Result<Input> {
        self.order(Request::Input { command: id.into() }, format!("write to command {id:?}")).await.map(Input)
    }

    /// Bytes that an earlier call has written at the same offsets are not written again.
    pub async fn input_at(&self, id: &str, offset: u64) -> Result<Input> {
        let request = Request::InputAt { command: id.into(), offset };
        self.order(request, format!("write to command {id:?} at offset {offset}")).await.map(Input)
    }

    pub async fn signal(&self, id: &str, signal: i32, scope: Scope) -> Result<()> {
        self.order(Request::Signal { command: id.into(), signal, scope }, format!("signal command {id:?}"))
            .await
            .map(drop)
    }

    pub async fn resize(&self, id: &str, size: TerminalSize) -> Result<()> {
        self.order(Request::Resize { command: id.into(), size }, format!("resize command {id:?}"))
            .await
            .map(drop)
    }

    pub async fn close_output(&self, id: &str, stream: Stream) -> Result<()> {
        self.order(
            Request::CloseOutput { command: id.into(), stream },
            format!("close the output of command {id:?}"),
        )
        .await
        .map(drop)
    }

    /// Up to `limit` commands, newest first, and whether there are more.
    pub async fn commands(
        &self,
        before: Option<u64>,
        limit: u32,
        only: Only,
    ) -> Result<(Vec<CommandInfo>, bool)> {
        let mut link = self.open(Request::Commands { before, limit, only }, "list commands".into()).await?;
        match link.receive_soon().await? {
            Reply::Commands { commands, more } => Ok((commands, more)),
            _ => Err(link.nonsense()),
        }
    }

    pub(crate) async fn driven_commands(&self) -> Result<Vec<String>> {
        let mut link = self.open(Request::Driven, "list the interpreters".into()).await?;
        match link.receive_soon().await? {
            Reply::Driven(commands) => Ok(commands),
            _ => Err(link.nonsense()),
        }
    }

    pub async fn usage(&self) -> Result<Usage> {
        let mut link = self.open(Request::Usage, "read the usage figures".into()).await?;
        match link.receive_soon().await? {
            Reply::Usage(usage) => Ok(usage),
            _ => Err(link.nonsense()),
        }
    }

    pub async fn files(&self) -> Result<Files> {
        self.open_files(self.0.facts.layout.user, false).await
    }

    /// With root's rights, where the sandbox has a root. What is made belongs to `owner`.
    pub async fn files_for(&self, owner: &Account) -> Result<Files> {
        self.open_files(owner.ids, !self.0.facts.one_id).await
    }

    async fn open_files(&self, user: arenite_protocol::Ids, as_root: bool) -> Result<Files> {
        self.open(Request::Files { user, as_root }, "reach the sandbox's files".into())
            .await
            .map(|link| Files::new(link, self.0.disk_is_full.clone(), self.0.uploads.clone()))
    }

    /// Connects to a port on the sandbox's loopback. Also returns what that side has already sent, and
    /// the charge to keep while the connection is open.
    pub async fn dial(&self, port: u16) -> Result<(UnixStream, Vec<u8>, Option<Charge>)> {
        self.order(Request::Dial { port }, format!("connect to port {port} in the sandbox"))
            .await
            .map(Link::into_raw)
            .map_err(|error| match error.kind {
                ErrorKind::WrongState => {
                    error.kind.error(format!("{error}; start a server on that port first"))
                }
                _ => error,
            })
    }

    /// Takes effect at once, for open connections too. Needs a Tokio runtime.
    pub fn set_network(&self, policy: Policy) -> Result<()> {
        self.0.network.set_policy(&self.0.running, policy, self.0.share.get().cloned())
    }

    /// Takes away a route that an earlier server left, if this one would answer nothing on it.
    pub fn close_unserved_network(&self) -> Result<()> {
        if self.0.network.is_closed() { self.0.network.close(&self.0.running) } else { Ok(()) }
    }

    pub fn let_go_of_network(&self) {
        self.0.network.let_go();
    }

    pub fn egress(&self) -> &arenite_egress::Egress {
        &self.0.network.egress
    }

    /// The latest destinations that the sandbox was refused, oldest first.
    pub fn refusals(&self) -> Vec<Refusal> {
        self.egress().refusals()
    }

    /// While the disk is `full`, neither new commands nor uploads can write. `kill` ends what runs now.
    pub(crate) async fn set_disk_full(&self, full: bool, kill: bool) -> Result<()> {
        self.0.disk_is_full.store(full, Ordering::Relaxed);
        self.order(Request::Disk { full, kill }, "hold the sandbox to its disk".into()).await.map(drop)
    }

    /// As [`Self::set_disk_full`], but an area that has room is left alone.
    pub(crate) async fn set_disk_areas(&self, areas: DiskAreas, kill: DiskKill) -> Result<()> {
        match self.order(Request::DiskAreas { areas, kill }, "hold the sandbox to its disk".into()).await {
            // An adopted agent may not know the request, and the limit has to hold all the same.
            Err(error) if error.kind == ErrorKind::Invalid => {
                self.set_disk_full(true, kill != DiskKill::Nobody).await
            }
            told => {
                self.0.disk_is_full.store(told.is_err(), Ordering::Relaxed);
                told.map(drop)
            }
        }
    }

    /// The bytes in files that have no name, outside the home and in it, and if asked for, a count of all writes.
    pub(crate) async fn unseen_writes(&self, count: bool) -> ([u64; 2], u64) {
        let (running, home) = (self.0.running.clone(), self.0.facts.layout.home.clone());
        let look = move || {
            let processes = running.processes();
            (processes.deleted_file_bytes(&home), if count { processes.bytes_written() } else { 0 })
        };
        tokio::task::spawn_blocking(look).await.unwrap_or_default()
    }

    /// The bytes of unfinished uploads, outside the home and in it.
    pub(crate) fn bytes_being_uploaded(&self) -> [u64; 2] {
        self.0.uploads.bytes()
    }

    /// Freezes or thaws the workload, with a cgroup where there is one and with signals elsewhere.
    pub async fn set_paused(&self, paused: bool) -> Result<()> {
        let freeze = || {
            tokio::task::block_in_place(|| self.0.running.set_frozen(paused))
                .step("change the sandbox's freezer")
        };
        if paused {
            self.order(Request::Pause { by_signal: !self.0.running.can_freeze() }, "pause".into()).await?;
            freeze()?;
        } else {
            freeze()?;
            self.order(Request::Resume, "resume".into()).await?;
        }
        let _ = self.0.pauses.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| {
            (paused != (count % 2 == 1)).then_some(count + 1)
        });
        Ok(())
    }
}
