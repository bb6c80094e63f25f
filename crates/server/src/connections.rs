//! Decides which connections to one port may stay open.
//!
//! A connection is *anonymous* until a request on it shows a credential, and then counts for that workspace.
//! Anonymous connections use whatever room there is, and the oldest is closed when a new one needs its place.
//! A workspace can have a quarter of the descriptors in connections, and leaves some for the others.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use arenite_common::{ErrorKind, Result, lock};
use arenite_sandbox::share::{Charge, Purpose, Share};
use arenite_sandbox::{descriptor_limit, spare_descriptors};
use tokio::sync::watch;

use crate::access::Credential;

/// A workspace gets another connection while it has less than this many times the places that are free.
const MULTIPLE: usize = 8;

/// How long a new connection has to show a credential before it can be closed for another.
const GRACE: Duration = Duration::from_millis(100);

pub struct Connections {
    /// The most that one workspace can have.
    most: usize,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    last_id: u64,
    entries: HashMap<u64, Entry>,
    /// The ids of the anonymous connections from each source.
    anonymous: HashMap<IpAddr, BTreeSet<u64>>,
    /// How many connections each workspace has.
    held: HashMap<String, usize>,
}

struct Entry {
    source: IpAddr,
    opened: Instant,
    /// How many are under way.
    requests: usize,
    is_upgraded: bool,
    holder: Option<Holder>,
    /// Dropping this tells the connection to close.
    _open: watch::Sender<()>,
}

struct Holder {
    workspace: String,
    credential: Credential,
    _descriptor: Charge,
}

/// A place in the table, until this is dropped.
pub struct Connection {
    all: Arc<Connections>,
    id: u64,
    open: watch::Receiver<()>,
}

/// Marks a connection as being in use.
pub struct InUse(Arc<Connection>);

impl Connections {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { most: descriptor_limit() / 4, table: Mutex::default() })
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.table)
    }

    /// Of all workspaces together.
    fn capacity(&self) -> usize {
        self.most + self.most.div_ceil(MULTIPLE)
    }

    /// Takes in a new connection. If there is no room, this waits until an anonymous one can be closed.
    pub async fn add(self: &Arc<Self>, peer: IpAddr) -> Arc<Connection> {
        while !self.make_room() {
            tokio::time::sleep(GRACE / 20).await;
        }
        let (sender, open) = watch::channel(());
        let source = source_of(peer);
        let mut table = self.table();
        table.last_id += 1;
        let id = table.last_id;
        table.entries.insert(
            id,
            Entry {
                source,
                opened: Instant::now(),
                requests: 0,
                is_upgraded: false,
                holder: None,
                _open: sender,
            },
        );
        table.anonymous.entry(source).or_default().insert(id);
        Arc::new(Connection { all: self.clone(), id, open })
    }

    fn make_room(&self) -> bool {
        let mut table = self.table();
        // However busy the server is, newcomers need some places in which to show a token.
        let anonymous = table.entries.len() - table.identified();
        if anonymous <= self.most / MULTIPLE {
            return true;
        }
        if table.entries.len() < self.capacity() && spare_descriptors() > self.most {
            return true;
        }
        let busiest_source = table.anonymous.values().max_by_key(|ids| ids.len());
        let Some(&oldest) = busiest_source.and_then(BTreeSet::first) else { return true };
        if table.entries[&oldest].opened.elapsed() < GRACE {
            return false;
        }
        table.remove(oldest);
        true
    }

    fn has_room_for(&self, table: &Table, workspace: &str, credential: &Credential) -> bool {
        let free = self.capacity().saturating_sub(table.identified());
        // The visitors of a workspace's apps must leave room for its tokens.
        let multiple = if matches!(credential, Credential::Address) { MULTIPLE / 2 } else { MULTIPLE };
        let held = table.held_by(workspace);
        held < self.most && held < multiple * free
    }
}

impl Table {
    fn identified(&self) -> usize {
        self.held.values().sum()
    }

    fn held_by(&self, workspace: &str) -> usize {
        self.held.get(workspace).copied().unwrap_or(0)
    }

    /// `None` makes the connection anonymous.
    fn set_holder(&mut self, id: u64, holder: Option<Holder>) {
        let Some(mut entry) = self.remove(id) else { return };
        match &holder {
            Some(holder) => *self.held.entry(holder.workspace.clone()).or_default() += 1,
            None => {
                self.anonymous.entry(entry.source).or_default().insert(id);
            }
        }
        entry.holder = holder;
        self.entries.insert(id, entry);
    }

    fn remove(&mut self, id: u64) -> Option<Entry> {
        let entry = self.entries.remove(&id)?;
        if let Some(holder) = &entry.holder {
            *self.held.get_mut(&holder.workspace)? -= 1;
        } else if let Some(ids) = self.anonymous.get_mut(&entry.source) {
            ids.remove(&id);
            if ids.is_empty() {
                self.anonymous.remove(&entry.source);
            }
        }
        Some(entry)
    }

    /// The idle connections that must give way to `workspace`, oldest first: those of revoked tokens, those of
    /// workspaces that have more, and its own tunnels whose clients have stopped sending and are probably gone.
    fn reclaimable_for(&self, workspace: &str) -> Vec<u64> {
        let own = self.held_by(workspace);
        let mut ids = Vec::new();
        for (id, entry) in &self.entries {
            if let Some(holder) = &entry.holder
                && entry.requests == 0
                && (holder.credential.is_revoked()
                    || (entry.is_upgraded && holder.workspace == workspace)
                    || self.held_by(&holder.workspace) > own + 1)
            {
                ids.push(*id);
            }
        }
        ids.sort_unstable();
        ids
    }
}

impl Connection {
    /// Ends when the connection has lost its place, and must close.
    pub fn evicted(&self) -> impl Future<Output = ()> + use<> {
        let mut open = self.open.clone();
        async move { drop(open.changed().await) }
    }

    pub fn begin_use(self: &Arc<Self>) -> InUse {
        if let Some(entry) = self.all.table().entries.get_mut(&self.id) {
            entry.requests += 1;
        }
        InUse(self.clone())
    }

    /// Counts the connection for `workspace`, unless that has its share already.
    pub fn identify(&self, workspace: &str, credential: &Credential) -> Result<()> {
        let is_visitor = matches!(credential, Credential::Address);
        let mut table = self.all.table();
        let Some(entry) = table.entries.get_mut(&self.id) else { return Ok(()) };
        if let Some(holder) = &mut entry.holder {
            if holder.workspace == workspace && !is_visitor {
                holder.credential = credential.clone();
            }
            // A proxy's connection may carry the requests of several workspaces at once.
            if holder.workspace == workspace || entry.requests > 1 {
                return Ok(());
            }
        }
        if !self.all.has_room_for(&table, workspace, credential) {
            for id in table.reclaimable_for(workspace) {
                table.remove(id);
                if self.all.has_room_for(&table, workspace, credential) {
                    break;
                }
            }
        }
        if !self.all.has_room_for(&table, workspace, credential) {
            return Err(ErrorKind::Exhausted.error(format!(
                "the workspace has {} connections, which is its share of the server's; close some, or start the \
                 server with a higher `ulimit -n`",
                table.held_by(workspace)
            )));
        }
        let descriptor =
            Share::of(workspace).take(if is_visitor { Purpose::Port } else { Purpose::Client })?;
        let holder =
            Holder { workspace: workspace.into(), credential: credential.clone(), _descriptor: descriptor };
        table.set_holder(self.id, Some(holder));
        Ok(())
    }
}

impl InUse {
    pub fn mark_upgraded(&self) -> Arc<Connection> {
        if let Some(entry) = self.0.all.table().entries.get_mut(&self.0.id) {
            entry.is_upgraded = true;
        }
        self.0.clone()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.all.table().remove(self.id);
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let mut table = self.0.all.table();
        let Some(entry) = table.entries.get_mut(&self.0.id) else { return };
        entry.requests -= 1;
        // Anyone may know an app's address, so a visitor keeps its place only while it is being served.
        let is_visitor = matches!(entry.holder, Some(Holder { credential: Credential::Address, .. }));
        if is_visitor && entry.requests == 0 {
            table.set_holder(self.0.id, None);
        }
    }
}

/// One IPv6 machine usually has a whole /64.
fn source_of(peer: IpAddr) -> IpAddr {
    match peer.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}
