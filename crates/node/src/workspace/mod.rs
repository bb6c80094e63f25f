//! A workspace: sandboxes, snapshots and images under names of its own, and a quota.

mod storage;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use arenite_builder::build::Builds;
use arenite_builder::images::{Claim, DiskQuota, Growth, Image, Images, snapshots_in, workspaces_in};
use arenite_common::{Error, ErrorKind, Result, lock};
use arenite_image::store::Shelf;
use tokio::sync::Notify;
use tokio::task::block_in_place;

use self::storage::Ledger;
use super::{Node, Holdings, Quota, Record, Sandbox, Shared, State};

/// The owner's, whose images `run` and the `image` commands have too.
pub const DEFAULT_WORKSPACE: &str = "default";

pub(super) struct Workspace {
    pub name: String,
    pub images: Images,
    pub snapshots: Shelf,
    data: PathBuf,
    builds: Builds,
    garbage: Arc<Notify>,
    quota: Mutex<Quota>,
    /// Held until a new quota is on the disk, so that its readers need not wait for that.
    changing_quota: Mutex<()>,
    /// Held while anything is judged against the disk quota.
    ledger: Mutex<Ledger>,
    sandboxes: Mutex<BTreeMap<String, Sandbox>>,
}

impl Workspace {
    fn new(name: &str, shared: &Shared) -> Arc<Self> {
        let data = shared.data.path();
        let folder = if name == DEFAULT_WORKSPACE { data.into() } else { workspaces_in(data).join(name) };
        Arc::new_cyclic(|this: &Weak<Self>| Self {
            name: name.into(),
            images: shared.images.for_workspace(
                name,
                &folder,
                Arc::new(this.clone()),
                shared.gateway.clone(),
            ),
            snapshots: snapshots_in(&folder),
            data: data.into(),
            builds: Builds::new(shared.build_timeout),
            garbage: shared.garbage.clone(),
            quota: Mutex::default(),
            changing_quota: Mutex::default(),
            ledger: Mutex::default(),
            sandboxes: Mutex::default(),
        })
    }

    pub fn sandboxes(&self) -> MutexGuard<'_, BTreeMap<String, Sandbox>> {
        lock(&self.sandboxes)
    }

    pub fn quota(&self) -> MutexGuard<'_, Quota> {
        lock(&self.quota)
    }

    /// Adds `growth` to `claim` if `judge` agrees, given the quota and the stored bytes without and with it. The
    /// limits of a `new` sandbox need room too.
    fn judge_growth<T>(
        &self,
        claim: &Claim,
        growth: Growth<'_>,
        new: Option<&Record>,
        judge: impl FnOnce(Quota, [u64; 2]) -> Result<T>,
    ) -> Result<T> {
        let quota = *self.quota();
        let decide = || {
            let (mut ledger, mut stored) = (lock(&self.ledger), [0; 2]);
            if let Some(limit) = quota.disk_bytes {
                let mut limits = held(&self.sandboxes(), 0);
                if let Some(record) = new {
                    limits = limits.with(record);
                }
                let room = limit.saturating_add(growth.excused).saturating_sub(limits.disk_bytes);
                stored = self.make_room(&mut ledger, growth, room)?;
            }
            let judged = judge(quota, stored)?;
            ledger.enter(claim, growth);
            Ok(judged)
        };
        if quota.disk_bytes.is_some() { block_in_place(decide) } else { decide() }
    }

    fn grow(&self, claim: &Claim, growth: Growth<'_>) -> Result<()> {
        self.judge_growth(claim, growth, None, |quota, [before, after]| {
            let Some(limit) = quota.disk_bytes else { return Ok(()) };
            let sandboxes = self.sandboxes();
            let (before, after) = (held(&sandboxes, before), held(&sandboxes, after));
            if after.disk_bytes <= limit.saturating_add(growth.excused) {
                return Ok(());
            }
            quota.check(&self.name, before, after)
        })
    }

    /// The image counts against the quota for as long as the claim lives.
    pub fn claim_room_for(&self, image: &Image) -> Result<Claim> {
        let claim = Claim::default();
        self.grow(&claim, Growth { layers: &image.layers, ..Growth::default() })?;
        Ok(claim)
    }

    /// Takes a new sandbox in, if its name is free and the quota has room. `settle` makes it of its record.
    pub fn admit(
        &self,
        record: Record,
        origin: Option<&Image>,
        settle: impl FnOnce(Record) -> Sandbox,
    ) -> Result<(Sandbox, Claim)> {
        let (claim, layers) = (Claim::default(), origin.map_or(&[][..], |image| &image.layers));
        let growth = Growth { layers, ..Growth::default() };
        let sandbox =
            self.judge_growth(&claim, growth, Some(&record.clone()), |quota, [before, after]| {
                let mut sandboxes = self.sandboxes();
                if sandboxes.contains_key(&record.name) {
                    return Err(ErrorKind::AlreadyExists.error(format!(
                        "sandbox {:?} already exists; delete it, or choose another name",
                        record.name
                    )));
                }
                if quota != Quota::default() {
                    quota.check(
                        &self.name,
                        held(&sandboxes, before),
                        held(&sandboxes, after).with(&record),
                    )?;
                }
                let sandbox = settle(record);
                sandboxes.insert(sandbox.published().record.name.clone(), sandbox.clone());
                Ok(sandbox)
            })?;
        Ok((sandbox, claim))
    }

    /// Marks a sandbox as starting, if the quota has room for its memory.
    pub fn admit_start(&self, sandbox: &Sandbox) -> Result<()> {
        let (quota, sandboxes) = (*self.quota(), self.sandboxes());
        if quota.memory_bytes.is_some() && sandbox.state() == State::Stopped {
            let (before, more) =
                (held(&sandboxes, 0), sandbox.published().record.settings.limits.memory_bytes.value());
            quota.check(
                &self.name,
                before,
                Holdings { memory_bytes: before.memory_bytes.saturating_add(more), ..before },
            )?;
        }
        sandbox.published().record.state = State::Starting;
        Ok(())
    }
}

impl DiskQuota for Weak<Workspace> {
    fn limit(&self) -> Option<u64> {
        self.upgrade()?.quota().disk_bytes
    }

    fn grow(&self, claim: &Claim, growth: Growth<'_>) -> Result<()> {
        match self.upgrade() {
            Some(workspace) => Workspace::grow(&workspace, claim, growth),
            None => Ok(()),
        }
    }

    fn collect_soon(&self) {
        if let Some(workspace) = self.upgrade() {
            workspace.garbage.notify_one();
        }
    }
}

fn held(sandboxes: &BTreeMap<String, Sandbox>, stored_bytes: u64) -> Holdings {
    let stored = Holdings { disk_bytes: stored_bytes, ..Holdings::default() };
    sandboxes.values().fold(stored, |sum, sandbox| sum.with(&sandbox.published().record))
}

impl Shared {
    fn workspaces(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Workspace>>> {
        lock(&self.workspaces)
    }

    pub(super) fn workspace(&self, name: &str) -> Arc<Workspace> {
        match self.workspaces().entry(name.into()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(Workspace::new(name, self)).clone(),
        }
    }
}

impl Node {
    /// The same engine, as another workspace sees it.
    pub fn workspace(&self, name: &str) -> Self {
        Self { shared: self.shared.clone(), workspace: self.shared.workspace(name) }
    }

    /// By name.
    pub fn workspaces(&self) -> Vec<Self> {
        let view = |workspace| Self { shared: self.shared.clone(), workspace };
        self.shared.workspaces().values().cloned().map(view).collect()
    }

    pub fn workspace_name(&self) -> &str {
        &self.workspace.name
    }

    pub fn builds(&self) -> &Builds {
        &self.workspace.builds
    }

    pub fn quota(&self) -> Result<(Quota, Holdings)> {
        let stored_bytes = block_in_place(|| {
            let claimed = lock(&self.workspace.ledger).claimed();
            self.workspace.stored_bytes(claimed)
        })?;
        let quota = *self.workspace.quota();
        Ok((quota, held(&self.workspace.sandboxes(), stored_bytes)))
    }

    /// Makes the workspace if need be. What it holds already stays, even past the new quota.
    pub fn set_quota(&self, workspace: &str, change: impl Fn(&mut Quota)) -> Result<Self> {
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte);
        if !(1..=63).contains(&workspace.len())
            || !workspace.bytes().all(is_plain)
            || workspace.starts_with('-')
        {
            return Err(Error::invalid(
                "invalid workspace: use 1 to 63 lower-case letters, digits, hyphens and underscores",
            ));
        }
        let mut asked = Quota::default();
        change(&mut asked);
        if let Some(what) = asked.unenforceable(self.shared.unenforced) {
            return Err(Error::invalid(format!(
                "a quota of {what} cannot be enforced, since this server enforces no {what} limit; `arenite doctor` says why"
            )));
        }
        let engine = self.workspace(workspace);
        let turn = block_in_place(|| lock(&engine.workspace.changing_quota));
        let mut quota = *engine.workspace.quota();
        change(&mut quota);
        self.shared.store.save_workspace(workspace, quota)?;
        *engine.workspace.quota() = quota;
        drop(turn);
        Ok(engine)
    }
}
