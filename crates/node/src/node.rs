//! One workspace's view of the node.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arenite_builder::build::{Build, Builds, RunningBuild};
use arenite_builder::images::{Images, Reference};
use arenite_catalog::Record;
use arenite_common::{ErrorKind, KeyedMutex, Result, lock};
use arenite_isolation::{Backend, Limits, Unenforced};

use crate::group_turns::GroupTurns;
use crate::pool::Pool;
use crate::sandbox::{Sandbox, Session, not_found};
use crate::server_lock::ServerLock;
use crate::services::Services;
use crate::tokens::Tokens;
use crate::unanswered::{PendingAnswer, Unanswered};
use crate::volume_files::FileSandboxes;

/// What the server keeps in memory, beside its sandboxes.
pub(crate) struct ServerState {
    pub lock: ServerLock,
    pub pool: Arc<Pool>,
    pub tokens: Tokens,
    pub unanswered: Arc<Unanswered>,
    pub volume_files: Arc<FileSandboxes>,
    pub workspaces: Mutex<BTreeMap<String, Arc<Workspace>>>,
    pub build_timeout: Duration,
}

pub(crate) struct Workspace {
    name: String,
    images: Images,
    builds: Builds,
    /// By the sandbox's name.
    pub creates: KeyedMutex,
    /// By the sandbox's id, so that a create which is sent again finds its sandbox either ready or absent.
    pub repeatable_creates: KeyedMutex,
    pub group_turns: GroupTurns,
}

/// Sees one workspace, but where a method says otherwise.
#[derive(Clone)]
pub struct Node {
    pub(crate) services: Arc<Services>,
    pub(crate) server: Arc<ServerState>,
    pub(crate) workspace: Arc<Workspace>,
    /// Whether this view is for the owner's token.
    pub(crate) is_owners: bool,
}

impl Node {
    pub(crate) fn new(services: Arc<Services>, server: Arc<ServerState>, name: &str) -> Self {
        let new_workspace = || Workspace {
            name: name.into(),
            images: services.images.for_workspace(name, services.machine.gateway.clone()),
            builds: Builds::new(server.build_timeout),
            creates: KeyedMutex::default(),
            repeatable_creates: KeyedMutex::default(),
            group_turns: GroupTurns::default(),
        };
        let workspace =
            lock(&server.workspaces).entry(name.into()).or_insert_with(|| new_workspace().into()).clone();
        Self { services, server, workspace, is_owners: false }
    }

    /// The same node, as another workspace sees it.
    pub fn workspace(&self, name: &str) -> Self {
        Self::new(self.services.clone(), self.server.clone(), name)
    }

    /// The same workspace, as the owner's token sees it. Only this view can make or find a sandbox that has
    /// resources of the host, since whoever can use such a sandbox has those too.
    pub fn for_owner(&self) -> Self {
        Self { is_owners: true, ..self.clone() }
    }

    pub(crate) fn sees(&self, record: &Record) -> bool {
        record.workspace == self.workspace_name() && (self.is_owners || !record.settings.is_owners_only())
    }

    /// By name.
    pub fn workspaces(&self) -> Vec<Self> {
        let view = |workspace| Self { workspace, ..self.clone() };
        lock(&self.server.workspaces).values().cloned().map(view).collect()
    }

    pub fn workspace_name(&self) -> &str {
        &self.workspace.name
    }

    pub fn images(&self) -> &Images {
        &self.workspace.images
    }

    pub fn builds(&self) -> &Builds {
        &self.workspace.builds
    }

    /// A build of the image `name` in this workspace, with the server's defaults.
    pub fn new_build(&self, name: Reference, running: RunningBuild) -> Build {
        Build::new(self.services.machine.clone(), self.images().clone(), name, self.default_limits(), running)
    }

    pub fn default_limits(&self) -> Limits {
        self.services.defaults.limits
    }

    /// How long a cell has to end after an interrupt, unless its caller says.
    pub fn interrupt_grace(&self) -> Duration {
        self.services.defaults.interrupt_grace
    }

    /// The limits that sandboxes of the usual back end are not held to.
    pub fn unenforced(&self) -> Unenforced {
        self.services.machine.unenforced
    }

    /// The back end that a client gets which asks for `wanted`.
    pub fn choose_backend(&self, wanted: Option<Backend>) -> Result<Backend> {
        self.services.machine.choose_backend(wanted)
    }

    /// Fails, with the reason, where sandboxes of that back end can have neither network nor ports.
    pub fn check_network(&self, backend: Option<Backend>) -> Result<()> {
        let backend = match backend {
            Some(backend) => backend,
            None => self.choose_backend(None)?,
        };
        self.services.machine.check_network(backend)
    }

    /// Fails unless the server may connect to a proxy that a client has named.
    pub async fn check_proxy(&self, proxy: &arenite_egress::Proxy) -> Result<()> {
        match self.services.machine.gateway.find_proxy(proxy).await {
            Ok(_) => Ok(()),
            Err(reason) => Err(arenite_common::Error::invalid(format!("the proxy {reason}"))),
        }
    }

    pub fn get(&self, name: &str) -> Result<Sandbox> {
        let found = self.services.registry.by_name(self.workspace_name(), name);
        found.filter(|sandbox| self.sees(&sandbox.published().record)).ok_or_else(|| not_found(name))
    }

    pub fn get_by_id(&self, id: &str) -> Result<Sandbox> {
        let found = self.get_anywhere(id).filter(|sandbox| self.sees(&sandbox.published().record));
        found.ok_or_else(|| not_found(id))
    }

    /// By its id, in any workspace. For a caller who has a secret of that sandbox's own.
    pub fn get_anywhere(&self, id: &str) -> Option<Sandbox> {
        self.services.registry.by_id(id).filter(|sandbox| sandbox.published().record.is_listed())
    }

    /// As that, for the first whose workspace and id `wanted` accepts.
    pub fn search_anywhere(&self, wanted: impl Fn(&str, &str) -> bool) -> Option<Sandbox> {
        for sandbox in self.services.registry.all() {
            let id = sandbox.published().record.id.clone();
            if wanted(&sandbox.workspace(), &id) {
                return self.get_anywhere(&id);
            }
        }
        None
    }

    /// Up to `limit` sandboxes that `wanted` accepts and whose names sort after `after`, but for those being deleted.
    pub fn page(&self, after: &str, limit: usize, wanted: impl Fn(&Record) -> bool) -> Vec<Record> {
        let select = |record: &Record| {
            if record.is_listed() && self.sees(record) && wanted(record) {
                Some(record.clone())
            } else {
                None
            }
        };
        self.services.registry.scan(self.workspace_name(), after, limit, select)
    }

    pub fn select(&self, wanted: impl Fn(&Record) -> bool) -> Vec<Record> {
        self.page("", usize::MAX, wanted)
    }

    /// How many sandboxes there are in each state that clients are shown.
    pub fn count_by_state(&self) -> BTreeMap<&'static str, u64> {
        let mut counts = BTreeMap::from(Record::STATE_NAMES.map(|name| (name, 0)));
        for state in self
            .services
            .registry
            .scan(self.workspace_name(), "", usize::MAX, |record| Some(record.state_name()))
        {
            *counts.entry(state).or_default() += 1;
        }
        counts
    }

    pub fn has_published(&self) -> bool {
        self.services.registry.has_secrets()
    }

    pub fn is_published(&self, secret: &str) -> bool {
        self.services.registry.by_secret(secret).is_some()
    }

    /// The sandbox and the port that a secret leads to. Whoever has only that cannot start a sandbox.
    pub fn enter_published(&self, secret: &str) -> Result<(Session, u16)> {
        let Some((sandbox, port)) = self.services.registry.by_secret(secret) else {
            return Err(ErrorKind::NotFound.error("no port is published there"));
        };
        let Some(mut session) = sandbox.session() else {
            return Err(
                ErrorKind::WrongState.error(format!("the sandbox is {}", sandbox.record().state_name()))
            );
        };
        session.secret = Some(secret.into());
        Ok((session, port))
    }

    /// To be called before a command is started. `fingerprint` is in hexadecimal, and is the same for a request and
    /// its resend. `resent_after_hangup` is for a client that also resends when it has given up waiting.
    pub fn expect_answer(&self, fingerprint: String, resent_after_hangup: bool) -> PendingAnswer {
        self.server.unanswered.expect_answer(fingerprint, resent_after_hangup)
    }
}
