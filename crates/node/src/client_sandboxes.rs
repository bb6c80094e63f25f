//! The sandboxes and snapshots of one client that may go without notice. Their names share a prefix, and they are
//! removed when the client ends or stops using them.

use std::time::{Duration, SystemTime};

use arenite_builder::images::Image;
use arenite_catalog::{Cause, Deadline, OnExpiry, Record, Settings, Timer};
use arenite_common::{Result, random_hex};
use arenite_egress::Policy;
use arenite_isolation::Ability;

use crate::create::{CreateRequest, UserChoice};
use crate::events::Origin;
use crate::node::Node;
use crate::sandbox::Sandbox;

/// How long a remote client's sandboxes may go unused.
pub const ABANDONED_AFTER: Duration = Duration::from_secs(4 * 3600);

#[derive(Clone)]
pub struct ClientSandboxes {
    node: Node,
    /// The name of the clients' protocol. It starts each prefix, and marks the sandboxes in their notes.
    kind: &'static str,
    prefix: String,
    network: Policy,
    /// The names of those that each sandbox may use.
    pub secrets: Vec<String>,
    /// A sandbox is deleted when it has not been used for this long.
    timeout: Option<Duration>,
}

impl ClientSandboxes {
    /// For the requests that belong to no client's session.
    pub fn shared(node: Node, kind: &'static str, network: Policy, timeout: Option<Duration>) -> Self {
        Self { node, kind, prefix: format!("{kind}-shared-"), network, secrets: Vec::new(), timeout }
    }

    /// An empty set with the same settings, for a new session.
    pub fn new_session(&self) -> Self {
        self.of_session(&random_hex::<4>())
    }

    fn of_session(&self, id: &str) -> Self {
        Self { prefix: format!("{}-{id}-", self.kind), ..self.clone() }
    }

    /// What the names start with. The methods here take and give whole names.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    fn owns(&self, record: &Record) -> bool {
        record.name.starts_with(&self.prefix) && record.settings.notes.contains_key(self.kind)
    }

    pub fn records(&self) -> Vec<Record> {
        self.node.select(|record| self.owns(record))
    }

    pub fn find(&self, name: &str) -> Option<Sandbox> {
        self.node.get(name).ok().filter(|sandbox| self.owns(&sandbox.record()))
    }

    pub async fn snapshots(&self) -> Result<Vec<String>> {
        let names = self.node.snapshots().await?.into_iter().map(|image| image.name);
        Ok(names.filter(|name| name.starts_with(&self.prefix)).collect())
    }

    /// From the server's image, unless there is another.
    pub async fn create(&self, name: String, image: Option<Image>) -> Result<Sandbox> {
        // Where root inside is the host's root, it is not the default.
        let user = if self.node.choose_backend(None)?.can(Ability::OwnIds) { "root" } else { "user" };
        let mut request = CreateRequest {
            name: Some(name),
            image,
            user: UserChoice::ImagesOr(user),
            network: Some(self.network.clone()),
            secrets: self.secrets.clone(),
            notes: [(self.kind.into(), true.into())].into(),
            ..CreateRequest::default()
        };
        if let Some(timeout) = self.timeout {
            request.deadlines.push(Deadline::timeout(timeout, OnExpiry::Delete));
        }
        self.node.create(request).await
    }

    /// Call this at each use. It restarts the sandbox's timeout, and replaces a network policy that an earlier server
    /// has given it.
    pub async fn renew(&self, sandbox: &Sandbox) -> Result<()> {
        let settings = sandbox.record().settings;
        // A timeout that has barely begun is not worth a write.
        let is_due = settings.life.deadline(Timer::Timeout).is_some_and(|timeout| {
            timeout.at.is_some_and(|at| at < SystemTime::now() + timeout.term.mul_f64(0.99))
        });
        if is_due || settings.network != self.network {
            let network = self.network.clone();
            let change = |settings: &mut Settings| {
                settings.life.renew_timeout();
                settings.network = network;
            };
            sandbox.change(change).await?;
        }
        Ok(())
    }

    /// Deletes the sandboxes and snapshots of a session that has ended.
    pub async fn clear(&self) {
        // Then it is the server that has ended the session, and not its client.
        if self.node.is_closing() {
            return;
        }
        for record in self.records() {
            if let Ok(sandbox) = self.node.get(&record.name) {
                let _ = Origin::of(Cause::ClientGone).scope(sandbox.delete()).await;
            }
        }
        for name in self.snapshots().await.unwrap_or_default() {
            let _ = self.node.remove_snapshot(&name).await;
        }
    }

    /// No session outlives its server. Its sandboxes stay until their timeout, for whoever wants their files. Its
    /// snapshots have no timeout, so this removes them, in the background, if the sandboxes are gone.
    pub fn start_removing_abandoned_snapshots(&self) {
        let this = self.clone();
        tokio::spawn(async move {
            for snapshot in this.node.snapshots().await.unwrap_or_default() {
                if let Some(id) = this.session_in(&snapshot.name)
                    && this.of_session(id).records().is_empty()
                {
                    let _ = this.node.remove_snapshot(&snapshot.name).await;
                }
            }
        });
    }

    fn session_in<'a>(&self, name: &'a str) -> Option<&'a str> {
        let (id, _) = name.strip_prefix(self.kind)?.strip_prefix('-')?.split_once('-')?;
        let is_session = id.len() == 8 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_session { Some(id) } else { None }
    }
}
