//! Lets a job use its secrets, and counts and records how often it does.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arenite_catalog::{Catalog, DEFAULT_WORKSPACE, Event, EventBatch, NewEvent, Retention, SecretGrant};
use arenite_common::{DataDir, Result, lock};
use arenite_sandbox::Instance;
use arenite_secrets::{SandboxSecrets, Secrets, Use};

use crate::report::SecretUse;

/// A wildcard has any number of hosts. Uses at further ones are counted under `*`.
const MOST_HOSTS: usize = 256;

/// What to keep is for the server to say, so a run removes no event.
const RETENTION: Retention = Retention { age: Duration::from_secs(30 * 365 * 86_400), bytes: 1 << 40 };

#[derive(Clone)]
pub struct SecretUses {
    catalog: Catalog,
    /// By secret and host.
    counts: Arc<Mutex<BTreeMap<(String, String), u64>>>,
}

impl SecretUses {
    /// Takes the name and the placeholder of each secret.
    pub fn connect(instance: &Instance, secrets: Vec<(String, String)>, data: &DataDir) -> Self {
        let uses = Self { catalog: Catalog::for_command(data), counts: Arc::default() };
        let counter = uses.clone();
        let store = Secrets::new(uses.catalog.clone(), data);
        let interceptor =
            SandboxSecrets::new(store, DEFAULT_WORKSPACE, Box::new(move |it| counter.count(it)));
        // The job has its variables already.
        let grant = |(name, placeholder)| SecretGrant { name, placeholder, variable: String::new() };
        interceptor.set_rights(secrets.into_iter().map(grant).collect(), Vec::new());
        instance.egress().set_interceptor(interceptor);
        uses
    }

    fn count(&self, used: &Use<'_>) {
        let mut counts = lock(&self.counts);
        let mut key = (used.secret.to_owned(), used.host.to_owned());
        if counts.len() >= MOST_HOSTS && !counts.contains_key(&key) {
            key.1 = "*".into();
        }
        *counts.entry(key).or_default() += 1;
    }

    /// Adds them to the data folder's events, under the sandbox name `run`.
    pub async fn record(&self) -> Result<()> {
        let mut batch = EventBatch::default();
        for SecretUse { secret, host, count } in self.list() {
            let event = Event {
                workspace: DEFAULT_WORKSPACE.into(),
                sandbox: Some("run".into()),
                detail: Some(format!("{secret}: {count} of its requests to {host}")),
                ..Event::new("secret_used")
            };
            batch.events.push(NewEvent { event, is_owners_only: true, transcript: None });
        }
        if batch.events.is_empty() {
            return Ok(());
        }
        self.catalog.add_events(DEFAULT_WORKSPACE, Arc::new(batch), RETENTION).await
    }

    pub fn list(&self) -> Vec<SecretUse> {
        let counts = lock(&self.counts).clone();
        counts.into_iter().map(|((secret, host), count)| SecretUse { secret, host, count }).collect()
    }
}
