//! What one sandbox may use. Each request reads its secrets from the catalog, so a change holds at once, whichever
//! process has made it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use arenite_catalog::{HeaderRule, RuleHeader, SecretGrant, SecretKey};
use arenite_common::{Result, lock};
use arenite_egress::{Site, SitePattern};

use crate::store::Secrets;

const REMEMBERED_VALUES: usize = 16;

/// A request that has been given a secret's value.
pub struct Use<'a> {
    pub secret: &'a str,
    pub host: &'a str,
    pub method: &'a str,
    /// Without the query.
    pub path: &'a str,
}

pub type Observer = Box<dyn Fn(&Use<'_>) + Send + Sync>;

#[derive(Clone, PartialEq)]
pub struct Value {
    /// Its name.
    pub secret: String,
    pub placeholder: String,
    pub text: String,
}

/// All that concerns one request.
#[derive(Default)]
pub struct Values {
    /// For the placeholders in its own headers.
    pub granted: Vec<Value>,
    pub rule_headers: Vec<RuleHeader>,
    /// For the placeholders in those.
    pub of_rules: Vec<Value>,
}

#[derive(Default, PartialEq)]
pub struct Rights {
    pub grants: Vec<SecretGrant>,
    pub rules: Vec<HeaderRule>,
}

impl Rights {
    fn names(&self) -> Vec<SecretKey> {
        self.grants.iter().map(|grant| SecretKey::Name(grant.name.clone())).collect()
    }

    fn headers_for(&self, site: &Site) -> Vec<RuleHeader> {
        let Some(closest) = self.rules.iter().filter_map(|rule| rule.host.fit(site)).max() else {
            return Vec::new();
        };
        let rules = self.rules.iter().filter(|rule| rule.host.fit(site) == Some(closest));
        rules.flat_map(|rule| rule.headers.clone()).collect()
    }
}

pub struct Access {
    pub store: Secrets,
    pub workspace: String,
    pub rights: Mutex<Arc<Rights>>,
    observer: Observer,
    /// Oldest first. A host may repeat one after the secret has changed, when it may still be valid.
    sent: Mutex<VecDeque<Value>>,
}

impl Access {
    pub fn new(store: Secrets, workspace: &str, observer: Observer) -> Self {
        Self {
            store,
            workspace: workspace.into(),
            rights: Mutex::default(),
            observer,
            sent: Mutex::default(),
        }
    }

    pub fn rights(&self) -> Arc<Rights> {
        lock(&self.rights).clone()
    }

    pub async fn sites(&self) -> Result<Vec<SitePattern>> {
        let rights = self.rights();
        let secrets = self.store.find(&self.workspace, rights.names()).await?;
        let mut sites: Vec<_> = secrets.into_iter().flatten().flat_map(|secret| secret.hosts).collect();
        for rule in &rights.rules {
            if !rule.headers.is_empty() {
                sites.push(rule.host.clone());
            }
        }
        Ok(sites)
    }

    pub async fn values_for(&self, site: &Site) -> Result<Values> {
        let rights = self.rights();
        let mut values = Values { rule_headers: rights.headers_for(site), ..Values::default() };
        let mut keys = rights.names();
        let mut placeholders: Vec<_> = rights.grants.iter().map(|grant| grant.placeholder.clone()).collect();
        for header in &values.rule_headers {
            for (placeholder, handle) in &header.placeholders {
                keys.push(SecretKey::Handle(handle.clone()));
                placeholders.push(placeholder.clone());
            }
        }
        let found = self.store.find(&self.workspace, keys).await?;
        for (index, (secret, placeholder)) in found.into_iter().zip(placeholders).enumerate() {
            let Some(secret) = secret else { continue };
            let is_granted = index < rights.grants.len();
            let names_site = secret.hosts.iter().any(|host| host.fit(site).is_some());
            let leaves_it_to_rules = secret.hosts.is_empty() && !is_granted;
            if !names_site && !leaves_it_to_rules {
                continue;
            }
            let text = self.store.value_of(&self.workspace, &secret).await?;
            let value = Value { secret: secret.name, placeholder, text };
            if is_granted { values.granted.push(value) } else { values.of_rules.push(value) }
        }
        Ok(values)
    }

    /// Call this before the request leaves.
    pub fn record_use(&self, value: &Value, host: &str, method: &str, path: &str) {
        (self.observer)(&Use { secret: &value.secret, host, method, path });
        let mut sent = lock(&self.sent);
        sent.retain(|other| other != value);
        if sent.len() == REMEMBERED_VALUES {
            sent.pop_front();
        }
        sent.push_back(value.clone());
    }

    pub fn sent_values(&self) -> Vec<Value> {
        lock(&self.sent).iter().cloned().collect()
    }
}
