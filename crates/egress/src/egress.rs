//! One sandbox's way out: its policy, and what it has resolved, opened and been refused.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use tokio::sync::{Semaphore, watch};

use crate::intercept::Interceptor;
use crate::peers::Peers;
use crate::policy::Verdict;
use crate::refusals::Refusals;
use crate::resolved::Resolved;
use crate::{Gateway, Policy, Protocol, Proxy, Refusal};

const LOOKUPS_AT_ONCE: usize = 256;

pub struct Egress {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) policy: watch::Sender<Policy>,
    /// Set for a member of a group.
    pub(crate) peers: OnceLock<Box<dyn Peers>>,
    pub(crate) connections: Arc<Semaphore>,
    pub(crate) lookups: Semaphore,
    /// Has a receiver for each connection on which the sandbox may still have something to say.
    pub(crate) sending: watch::Sender<()>,
    pub(crate) is_operators: AtomicBool,
    proxy: Mutex<Option<Arc<Proxy>>>,
    /// Set for a sandbox that has secrets or header rules.
    interceptor: OnceLock<Arc<dyn Interceptor>>,
    resolved: Mutex<Resolved>,
    refusals: Mutex<Refusals>,
}

impl Egress {
    /// It starts with a policy of none.
    pub fn new(gateway: Arc<Gateway>) -> Arc<Self> {
        Arc::new(Self {
            connections: Semaphore::new(gateway.slots_each).into(),
            lookups: Semaphore::new(LOOKUPS_AT_ONCE.min(gateway.slots_each)),
            gateway,
            policy: watch::Sender::default(),
            peers: OnceLock::new(),
            sending: watch::Sender::default(),
            is_operators: false.into(),
            proxy: Mutex::default(),
            interceptor: OnceLock::new(),
            resolved: Mutex::default(),
            refusals: Mutex::default(),
        })
    }

    /// Open connections that `policy` does not permit are cut.
    pub fn set_policy(&self, policy: Policy) {
        self.policy.send_replace(policy);
    }

    /// The sandbox's own proxy, for the connections that it opens from now on.
    pub fn set_proxy(&self, proxy: Option<Proxy>) {
        *self.proxy.lock().unwrap_or_else(PoisonError::into_inner) = proxy.map(Arc::new);
    }

    pub(crate) fn proxy(&self) -> Option<Arc<Proxy>> {
        self.proxy.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Says that the machine's operator writes this policy, so the machine's proxy may look up the names that it lists.
    pub fn trust_listed_names(&self) {
        self.is_operators.store(true, Ordering::Relaxed);
    }

    /// A sandbox never changes its group, so only the first call counts. Set the policy after this.
    pub fn set_peers(&self, peers: Box<dyn Peers>) {
        self.peers.get_or_init(|| peers);
    }

    /// Only the first call counts.
    pub fn set_interceptor(&self, interceptor: Arc<dyn Interceptor>) {
        self.interceptor.get_or_init(|| interceptor);
    }

    pub fn interceptor(&self) -> Option<&dyn Interceptor> {
        self.interceptor.get().map(Arc::as_ref)
    }

    /// Whether nothing at all is permitted.
    pub fn is_closed(&self) -> bool {
        let permits_nothing = self.policy.borrow().is_none() || self.gateway.bounds.ceiling.is_none();
        permits_nothing && self.peers.get().is_none()
    }

    /// Oldest first.
    pub fn refusals(&self) -> Vec<Refusal> {
        self.refusals.lock().unwrap_or_else(PoisonError::into_inner).0.iter().cloned().collect()
    }

    pub fn is_sending(&self) -> bool {
        !self.sending.is_closed()
    }

    /// Waits until the sandbox has ended each of its connections, and all that it sent has been passed on.
    pub async fn sent(&self) {
        self.sending.closed().await;
    }

    /// How many more connections all sandboxes together can have.
    pub fn free_connections(&self) -> usize {
        self.gateway.slots.available_permits()
    }

    /// Adds to [`Self::refusals`].
    pub fn refuse(&self, protocol: Protocol, destination: &str, reason: String) {
        self.refusals.lock().unwrap_or_else(PoisonError::into_inner).add(protocol, destination, reason);
    }

    pub(crate) fn resolved(&self) -> MutexGuard<'_, Resolved> {
        self.resolved.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn ask(&self, question: impl Fn(&Policy) -> Verdict<'_>) -> Result<(), String> {
        self.gateway.ask(&self.policy.borrow(), question)
    }
}
