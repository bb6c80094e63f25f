//! Joins what a back end catches of a sandbox's traffic to that sandbox's [`Egress`].

use std::collections::HashSet;
use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arenite_common::{Context, Error, Result, blocking, lock, plain};
use arenite_egress::{Egress, Failure, Gateway, Policy, Protocol};
use arenite_isolation::{ADDRESS, Ability, Attempt, Backend, Capture, Rejection, Running};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::parking::{Pair, park_until_readable};
use crate::descriptor_budget::{DescriptorBudget, DescriptorPermit, Purpose};

/// Past this, attempts go unanswered, and the sandbox's kernel repeats them.
const MAX_OPEN_ATTEMPTS: usize = 4096;

/// After this long with no connection, a server parks a sandbox's sockets.
const PARK_AFTER: Duration = Duration::from_secs(1);

/// How long a sandbox has to accept a connection from another.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Network {
    pub egress: Arc<Egress>,
    can_close: bool,
    /// Bounds the threads that a slow sandbox can keep waiting for its peers' connections.
    blocking_calls: Arc<Semaphore>,
    /// Holds the one task that serves the capture, if there is a way out. Dropping it ends the task.
    serving: Mutex<JoinSet<()>>,
}

impl Network {
    pub fn new(gateway: Arc<Gateway>, sandbox: &Running) -> Self {
        Self {
            egress: Egress::new(gateway),
            can_close: sandbox.can_close_network(),
            blocking_calls: Semaphore::new(4).into(),
            serving: Mutex::default(),
        }
    }

    /// With a policy that permits nothing, the sandbox has no route if it can do without, and nothing here reads its packets.
    pub fn set_policy(
        &self,
        sandbox: &Arc<Running>,
        policy: Policy,
        budget: Option<Arc<DescriptorBudget>>,
    ) -> Result<()> {
        let mut serving = lock(&self.serving);
        self.egress.set_policy(policy);
        if self.is_closed() {
            let was_serving = !serving.is_empty();
            *serving = JoinSet::new();
            if was_serving {
                self.close(sandbox)?;
            }
        } else if serving.is_empty() {
            let sockets = Capture::open_sockets(sandbox).map_err(|cause| explain_failed_capture(&cause))?;
            if budget.is_some() {
                serving.spawn(serve_and_park(sandbox.clone(), sockets, self.egress.clone(), budget));
            } else {
                let capture = Capture::new(sandbox.clone(), sockets).step("watch the sandbox's network")?;
                serving.spawn(serve_for_good(Arc::new(capture), self.egress.clone()));
            }
        }
        Ok(())
    }

    pub async fn connect_from(
        &self,
        sandbox: Arc<Running>,
        source: Ipv4Addr,
        port: u16,
    ) -> io::Result<TcpStream> {
        let permit = self.blocking_calls.clone().acquire_owned().await;
        let socket = spawn_blocking(move || {
            let _permit = permit;
            Capture::socket_from(&sandbox, source)
        });
        timeout(ACCEPT_TIMEOUT, socket.await??.connect((ADDRESS, port).into())).await?
    }

    pub fn stop_serving(&self) {
        *lock(&self.serving) = JoinSet::new();
    }

    pub fn is_closed(&self) -> bool {
        self.egress.is_closed() && self.can_close
    }

    pub fn close(&self, sandbox: &Arc<Running>) -> Result<()> {
        sandbox.close_network().step("take the sandbox's route away")
    }
}

fn explain_failed_capture(cause: &io::Error) -> Error {
    let fix = if cause.kind() == io::ErrorKind::PermissionDenied {
        "as root, that takes CAP_NET_ADMIN, CAP_NET_RAW and CAP_SYS_PTRACE"
    } else {
        "try again, or with --net none"
    };
    Error::invalid(format!("cannot give the sandbox a network: {}; {fix}", plain(cause)))
}

pub fn check_network(backend: Backend) -> Result<()> {
    Ok(backend.require(Ability::Network)?)
}

async fn serve_for_good(capture: Arc<Capture>, egress: Arc<Egress>) {
    if let Err(error) = serve(&capture, &egress, None, None).await {
        tracing::error!(%error, "a sandbox has lost its network");
    }
}

/// For a server's sandbox. While it sends nothing, its sockets take none of the server's descriptors.
async fn serve_and_park(
    sandbox: Arc<Running>,
    mut sockets: Pair,
    egress: Arc<Egress>,
    budget: Option<Arc<DescriptorBudget>>,
) {
    loop {
        let returned = match park_until_readable(sockets).await {
            Some(returned) => returned,
            None => reopen(&sandbox).await,
        };
        // Most sandboxes are parked, and need no room for this.
        let served = Box::pin(async {
            let capture = Arc::new(Capture::new(sandbox.clone(), returned)?);
            serve(&capture, &egress, budget.as_ref(), Some(PARK_AFTER)).await?;
            io::Result::Ok(Arc::into_inner(capture))
        });
        sockets = match served.await {
            Ok(Some(capture)) => capture.into_sockets(),
            Ok(None) => reopen(&sandbox).await,
            Err(error) => return tracing::error!(%error, "a sandbox has lost its network"),
        };
    }
}

/// For sockets that were lost for lack of descriptors. The sandbox repeats the attempts that were in them.
async fn reopen(sandbox: &Arc<Running>) -> Pair {
    loop {
        let sandbox = sandbox.clone();
        if let Ok(sockets) = blocking(move || Capture::open_sockets(&sandbox)).await {
            return sockets;
        }
        sleep(PARK_AFTER).await;
    }
}

/// Returns once there has been no connection for `patience`.
async fn serve(
    capture: &Arc<Capture>,
    egress: &Arc<Egress>,
    budget: Option<&Arc<DescriptorBudget>>,
    patience: Option<Duration>,
) -> io::Result<()> {
    let mut tasks = JoinSet::new();
    let mut open_connections = HashSet::new();
    loop {
        let may_return = patience.is_some() && tasks.is_empty();
        let (attempt, content) = tokio::select! {
            biased;
            Some(done) = tasks.join_next() => {
                if let Ok(attempt) = done {
                    open_connections.remove(&attempt);
                }
                continue;
            }
            caught = capture.next(), if tasks.len() < MAX_OPEN_ATTEMPTS => caught?,
            () = sleep(patience.unwrap_or_default()), if may_return => return Ok(()),
        };
        // The sandbox's kernel repeats an attempt until it is answered.
        if attempt.is_connection() && !open_connections.insert(attempt) {
            continue;
        }
        let (capture, egress, budget) = (capture.clone(), egress.clone(), budget.cloned());
        tasks.spawn(async move {
            match forward(&capture, &egress, budget.as_ref(), &attempt, &content).await {
                Ok(()) => {}
                Err(Failure::Refused) => capture.reject(&attempt, Rejection::Refused),
                Err(Failure::Unreachable) => capture.reject(&attempt, Rejection::Unreachable),
            }
            attempt
        });
    }
}

/// Leaves some of the server's outbound connections, and of its descriptors, to other workspaces.
fn acquire_connection_permit(
    budget: &Arc<DescriptorBudget>,
    egress: &Egress,
    attempt: &Attempt,
) -> Result<DescriptorPermit, Failure> {
    const MULTIPLE_OF_FREE: usize = 8;
    if budget.outbound_connections() < MULTIPLE_OF_FREE * egress.free_connections()
        && let Ok(permit) = budget.take(Purpose::Outbound)
    {
        return Ok(permit);
    }
    let reason = "the server is at its limit of connections for this workspace; raise `ulimit -n`";
    egress.refuse(Protocol::Tcp, &attempt.to.to_string(), reason.into());
    Err(Failure::Refused)
}

/// Relays one connection to its end, or one datagram and its answer.
async fn forward(
    capture: &Capture,
    egress: &Arc<Egress>,
    budget: Option<&Arc<DescriptorBudget>>,
    attempt: &Attempt,
    content: &[u8],
) -> Result<(), Failure> {
    if !attempt.is_connection() {
        capture.reply(attempt, &egress.datagram(attempt.to, content).await?);
        return Ok(());
    }
    let _permit = match budget {
        Some(budget) => Some(acquire_connection_permit(budget, egress, attempt)?),
        None => None,
    };
    let outside = egress.dial(attempt.to).await?;
    let inside = capture.accept(attempt).await.map_err(|_| Failure::Unreachable)?;
    outside.carry(inside).await;
    Ok(())
}
