//! Finds the handles of this machine's sandboxes: by id, by name, by group, and by the secret of a published port.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Mutex;

use arenite_catalog::Record;
use arenite_common::lock;

use crate::sandbox::Sandbox;

/// Each of these is locked before what a sandbox has published.
#[derive(Default)]
pub struct Registry {
    by_id: Mutex<HashMap<String, Sandbox>>,
    /// By workspace, and then by name.
    by_name: Mutex<HashMap<String, BTreeMap<String, Sandbox>>>,
    /// By workspace and the group's name.
    by_group: Mutex<HashMap<(String, String), Vec<Sandbox>>>,
    by_secret: Mutex<HashMap<String, (Sandbox, u16)>>,
}

impl Registry {
    pub fn insert(&self, sandbox: &Sandbox) {
        let Record { id, name, workspace, settings, .. } = sandbox.record();
        if let Some(group) = settings.group {
            lock(&self.by_group).entry((workspace.clone(), group.name)).or_default().push(sandbox.clone());
        }
        lock(&self.by_id).insert(id, sandbox.clone());
        lock(&self.by_name).entry(workspace).or_default().insert(name, sandbox.clone());
    }

    /// The catalog has let go of its name and its id already, so a new sandbox may have them.
    pub fn remove(&self, sandbox: &Sandbox) {
        let Record { id, name, workspace, settings, .. } = sandbox.record();
        let is_same = |holder: &Sandbox| holder.is_same_as(sandbox);
        if let Entry::Occupied(entry) = lock(&self.by_id).entry(id)
            && is_same(entry.get())
        {
            entry.remove();
        }
        if let Some(names) = lock(&self.by_name).get_mut(&workspace)
            && names.get(&name).is_some_and(is_same)
        {
            names.remove(&name);
        }
        if let Some(group) = settings.group
            && let Entry::Occupied(mut entry) = lock(&self.by_group).entry((workspace, group.name))
        {
            entry.get_mut().retain(|member| !is_same(member));
            if entry.get().is_empty() {
                entry.remove();
            }
        }
    }

    pub fn by_id(&self, id: &str) -> Option<Sandbox> {
        lock(&self.by_id).get(id).cloned()
    }

    pub fn by_name(&self, workspace: &str, name: &str) -> Option<Sandbox> {
        lock(&self.by_name).get(workspace)?.get(name).cloned()
    }

    /// With those that are being deleted.
    pub fn by_group(&self, workspace: &str, group: &str) -> Vec<Sandbox> {
        lock(&self.by_group).get(&(workspace.into(), group.into())).cloned().unwrap_or_default()
    }

    /// Those of every workspace.
    pub fn all(&self) -> Vec<Sandbox> {
        lock(&self.by_id).values().cloned().collect()
    }

    /// What `select` makes of a workspace's records whose names sort after `after`, up to `limit` results.
    pub fn scan<T>(
        &self,
        workspace: &str,
        after: &str,
        limit: usize,
        select: impl Fn(&Record) -> Option<T>,
    ) -> Vec<T> {
        let by_name = lock(&self.by_name);
        let Some(names) = by_name.get(workspace) else { return Vec::new() };
        let later = names.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        later.filter_map(|(_, sandbox)| select(&sandbox.published().record)).take(limit).collect()
    }

    /// Makes the secrets `now` lead to the sandbox, in place of those that it had `before`.
    pub fn replace_secrets(
        &self,
        sandbox: &Sandbox,
        before: &BTreeMap<u16, String>,
        now: &BTreeMap<u16, String>,
    ) {
        let mut by_secret = lock(&self.by_secret);
        for secret in before.values() {
            by_secret.remove(secret);
        }
        for (port, secret) in now {
            by_secret.insert(secret.clone(), (sandbox.clone(), *port));
        }
    }

    pub fn by_secret(&self, secret: &str) -> Option<(Sandbox, u16)> {
        lock(&self.by_secret).get(secret).cloned()
    }

    pub fn has_secrets(&self) -> bool {
        !lock(&self.by_secret).is_empty()
    }
}
