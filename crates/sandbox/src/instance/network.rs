//! Joins what a back end catches of a sandbox's traffic to that sandbox's [`Egress`].

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use arenite_common::{Context, Error, Result, lock, plain};
use arenite_egress::{Egress, Failure, Gateway, Policy, Protocol};
use arenite_isolation::{Ability, Attempt, Backend, Capture, Rejection, Running};
use tokio::task::JoinSet;

use crate::share::{Charge, Purpose, Share};

/// Past this, attempts go unanswered, and the sandbox's kernel repeats them.
const MOST_AT_ONCE: usize = 4096;

pub(super) struct Network {
    pub egress: Arc<Egress>,
    can_close: bool,
    /// Holds the one task that serves the capture, if there is a way out. Dropping it ends the task.
    serving: Mutex<JoinSet<()>>,
}

impl Network {
    pub fn new(gateway: Arc<Gateway>, sandbox: &Running) -> Self {
        Self {
            egress: Egress::new(gateway),
            can_close: sandbox.can_close_network(),
            serving: Mutex::default(),
        }
    }

    /// With a policy that permits nothing, the sandbox has no route if it can do without, and nothing here reads its packets.
    pub fn set_policy(
        &self,
        sandbox: &Arc<Running>,
        policy: Policy,
        share: Option<Arc<Share>>,
    ) -> Result<()> {
        let mut serving = lock(&self.serving);
        self.egress.set_policy(policy);
        if self.is_closed() {
            return if std::mem::take(&mut *serving).is_empty() { Ok(()) } else { self.close(sandbox) };
        }
        if serving.is_empty() {
            let capture = Capture::open(sandbox.clone()).map_err(|cause| {
                let fix = "as root, that takes CAP_NET_ADMIN, CAP_NET_RAW and CAP_SYS_PTRACE";
                let fix = (cause.kind() == std::io::ErrorKind::PermissionDenied).then_some(fix);
                Error::invalid(format!(
                    "cannot give the sandbox a network: {}; {}",
                    plain(&cause),
                    fix.unwrap_or("try again, or with --net none")
                ))
            })?;
            serving.spawn(serve(Arc::new(capture), self.egress.clone(), share));
        }
        Ok(())
    }

    /// For a sandbox that is about to end. Our sockets would keep its namespace alive.
    pub fn let_go(&self) {
        *lock(&self.serving) = JoinSet::new();
    }

    pub fn is_closed(&self) -> bool {
        self.egress.is_closed() && self.can_close
    }

    pub fn close(&self, sandbox: &Arc<Running>) -> Result<()> {
        sandbox.close_network().step("take the sandbox's route away")
    }
}

pub fn check_network(backend: Backend) -> Result<()> {
    Ok(backend.require(Ability::Network)?)
}

async fn serve(capture: Arc<Capture>, egress: Arc<Egress>, share: Option<Arc<Share>>) {
    let (mut tasks, mut connections) = (JoinSet::new(), HashSet::new());
    loop {
        tokio::select! {
            biased;
            Some(done) = tasks.join_next() => drop(done.map(|attempt| connections.remove(&attempt))),
            caught = capture.next(), if tasks.len() < MOST_AT_ONCE => match caught {
                Ok((attempt, _)) if attempt.is_connection() && !connections.insert(attempt) => {}
                Ok((attempt, content)) => {
                    let (capture, egress, share) = (capture.clone(), egress.clone(), share.clone());
                    tasks.spawn(async move {
                        attend(&capture, &egress, share.as_ref(), &attempt, &content).await;
                        attempt
                    });
                }
                Err(error) => return tracing::error!(%error, "a sandbox has lost its network"),
            },
        }
    }
}

/// Leaves some of the server's outbound connections, and of its descriptors, to other workspaces.
fn charge_connection(share: &Arc<Share>, egress: &Egress, attempt: &Attempt) -> Result<Charge, Failure> {
    const MULTIPLE_OF_FREE: usize = 8;
    if share.outbound_connections() < MULTIPLE_OF_FREE * egress.free_connections()
        && let Ok(charge) = share.take(Purpose::Outbound)
    {
        return Ok(charge);
    }
    let reason = "the server is at its limit of connections for this workspace; raise `ulimit -n`";
    egress.refuse(Protocol::Tcp, &attempt.to.to_string(), reason.into());
    Err(Failure::Refused)
}

async fn attend(
    capture: &Capture,
    egress: &Arc<Egress>,
    share: Option<&Arc<Share>>,
    attempt: &Attempt,
    content: &[u8],
) {
    let outcome = async {
        if attempt.is_connection() {
            let _charge = share.map(|share| charge_connection(share, egress, attempt)).transpose()?;
            let connection = egress.dial(attempt.to).await?;
            connection.carry(capture.accept(attempt).await.map_err(|_| Failure::Unreachable)?).await;
        } else {
            capture.reply(attempt, &egress.datagram(attempt.to, content).await?);
        }
        Ok(())
    };
    match outcome.await {
        Ok(()) => {}
        Err(Failure::Refused) => capture.reject(attempt, Rejection::Refused),
        Err(Failure::Unreachable) => capture.reject(attempt, Rejection::Unreachable),
    }
}
