//! A workspace: sandboxes, snapshots and images under names of its own, and a quota.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use arenite_image::store::Shelf;

use super::{Engine, Folders, Holdings, Quota, Record, Sandbox, Shared, State};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::images::{Claim, Image, Images, snapshots_in, workspaces_in};
use crate::sync::lock;

/// The owner's, whose images `run` and the `image` commands have too.
pub const DEFAULT_WORKSPACE: &str = "default";

pub(super) struct Workspace {
    pub name: String,
    pub images: Images,
    pub snapshots: Shelf,
    data: PathBuf,
    quota: Mutex<Quota>,
    /// Held until a new quota is on the disk, so that its readers need not wait for that.
    changing_quota: Mutex<()>,
    /// Images that the quota has let in, and that are not on a shelf or pinned yet. Held while another is judged.
    claims: Mutex<Vec<Weak<Image>>>,
    sandboxes: Mutex<BTreeMap<String, Sandbox>>,
}

impl Workspace {
    /// `images` are the owner's.
    fn new(name: &str, data: &Path, images: &Images) -> Arc<Self> {
        let own = (name != DEFAULT_WORKSPACE).then(|| workspaces_in(data).join(name));
        Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            let gate =
                move |image: &Image| this.upgrade().map_or(Ok(None), |this| this.claim_room_for(image));
            Self {
                name: name.into(),
                images: images.for_workspace(own.as_deref(), Arc::new(gate)),
                snapshots: snapshots_in(own.as_deref().unwrap_or(data)),
                data: data.into(),
                quota: Mutex::default(),
                changing_quota: Mutex::default(),
                claims: Mutex::default(),
                sandboxes: Mutex::default(),
            }
        })
    }

    pub fn sandboxes(&self) -> MutexGuard<'_, BTreeMap<String, Sandbox>> {
        lock(&self.sandboxes)
    }

    pub fn quota(&self) -> MutexGuard<'_, Quota> {
        lock(&self.quota)
    }

    /// The size of its layers, without and with those of `more`. What all workspaces share does not count.
    fn layer_bytes(&self, claimed: Vec<Image>, more: Option<&Image>) -> Result<[u64; 2]> {
        let records: Vec<_> = self.sandboxes().values().map(Sandbox::record).collect();
        let pinned = records
            .iter()
            .filter_map(|record| Folders::of(&self.data, &record.id).image(&record.settings).ok()?);
        let own =
            [self.images.own()?, self.snapshots.all().step("read the snapshots")?, pinned.collect(), claimed]
                .concat();
        let shared: Vec<_> = self.images.shared()?.into_iter().flat_map(|image| image.layers).collect();
        let size = |images: &mut dyn Iterator<Item = &Image>| {
            let layers = images.flat_map(|image| &image.layers).filter(|layer| !shared.contains(layer));
            layers.map(|layer| (&layer.id, layer.bytes)).collect::<BTreeMap<_, _>>().into_values().sum()
        };
        Ok([size(&mut own.iter()), size(&mut own.iter().chain(more))])
    }

    /// Lets `judge` decide, given the size of the layers without and with `image`, where that matters.
    fn with_layers<T>(
        &self,
        image: Option<&Image>,
        judge: impl FnOnce(Quota, [u64; 2]) -> Result<T>,
    ) -> Result<(T, Claim)> {
        let quota = *self.quota();
        if quota.disk_bytes.is_none() {
            return Ok((judge(quota, [0; 2])?, None));
        }
        tokio::task::block_in_place(|| {
            let mut claims = lock(&self.claims);
            claims.retain(|claim| claim.strong_count() > 0);
            let claimed = claims.iter().filter_map(Weak::upgrade).map(Arc::unwrap_or_clone).collect();
            let judged = judge(quota, self.layer_bytes(claimed, image)?)?;
            let claim = image.cloned().map(Arc::new);
            claims.extend(claim.as_ref().map(Arc::downgrade));
            Ok((judged, claim))
        })
    }

    pub fn claim_room_for(&self, image: &Image) -> Result<Claim> {
        let judge = |quota: Quota, [before, after]: [u64; 2]| {
            let sandboxes = self.sandboxes();
            quota.check(&self.name, held(&sandboxes, before), held(&sandboxes, after))
        };
        self.with_layers(Some(image), judge).map(|((), claim)| claim)
    }

    /// Takes a new sandbox in, if its name is free and the quota has room. `settle` makes it of its record.
    pub fn admit(
        &self,
        record: Record,
        origin: Option<&Image>,
        settle: impl FnOnce(Record) -> Sandbox,
    ) -> Result<(Sandbox, Claim)> {
        self.with_layers(origin, |quota, [before, after]| {
            let mut sandboxes = self.sandboxes();
            if sandboxes.contains_key(&record.name) {
                return Err(ErrorKind::AlreadyExists.error(format!(
                    "sandbox {:?} already exists; delete it, or choose another name",
                    record.name
                )));
            }
            if quota != Quota::default() {
                quota.check(&self.name, held(&sandboxes, before), held(&sandboxes, after).with(&record))?;
            }
            let sandbox = settle(record);
            sandboxes.insert(sandbox.published().record.name.clone(), sandbox.clone());
            Ok(sandbox)
        })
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

fn held(sandboxes: &BTreeMap<String, Sandbox>, layer_bytes: u64) -> Holdings {
    let layers = Holdings { disk_bytes: layer_bytes, ..Holdings::default() };
    sandboxes.values().fold(layers, |sum, sandbox| sum.with(&sandbox.published().record))
}

impl Shared {
    fn workspaces(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Workspace>>> {
        lock(&self.workspaces)
    }

    pub(super) fn workspace(&self, name: &str) -> Arc<Workspace> {
        match self.workspaces().entry(name.into()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(Workspace::new(name, self.data.path(), &self.images)).clone(),
        }
    }
}

impl Engine {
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

    pub fn quota(&self) -> Result<(Quota, Holdings)> {
        let ([layer_bytes, _], quota) = (
            tokio::task::block_in_place(|| self.workspace.layer_bytes(Vec::new(), None))?,
            *self.workspace.quota(),
        );
        Ok((quota, held(&self.workspace.sandboxes(), layer_bytes)))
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
        let turn = tokio::task::block_in_place(|| lock(&engine.workspace.changing_quota));
        let mut quota = *engine.workspace.quota();
        change(&mut quota);
        self.shared.store.save_workspace(workspace, quota)?;
        *engine.workspace.quota() = quota;
        drop(turn);
        Ok(engine)
    }
}
