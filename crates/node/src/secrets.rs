//! A workspace's secrets.

use arenite_catalog::{Event, NewEvent, Record, Secret, State};
use arenite_common::Result;
use arenite_secrets::SecretChange;
use tokio::task::JoinSet;

use crate::events::Origin;
use crate::node::Node;

impl Node {
    pub async fn set_secret(&self, change: SecretChange) -> Result<Secret> {
        let secret = self.services.secrets.set(self.workspace_name(), change).await?;
        self.record_change("secret_set", &secret).await;
        self.renew_trust_of_users(&secret).await;
        Ok(secret)
    }

    /// By name.
    pub async fn secrets(&self) -> Result<Vec<Secret>> {
        self.services.secrets.list(self.workspace_name()).await
    }

    /// By its id or its name.
    pub async fn secret(&self, name: &str) -> Result<Secret> {
        self.services.secrets.get(self.workspace_name(), name).await
    }

    /// By its id or its name. The sandboxes that have it keep its placeholder.
    pub async fn remove_secret(&self, name: &str) -> Result<()> {
        let secret = self.services.secrets.remove(self.workspace_name(), name).await?;
        self.record_change("secret_removed", &secret).await;
        self.renew_trust_of_users(&secret).await;
        Ok(())
    }

    async fn record_change(&self, name: &'static str, secret: &Secret) {
        let (workspace, detail) = (self.workspace_name().to_owned(), Some(secret.name.clone()));
        let event = Event { workspace, detail, ..Origin::current().event(name) };
        self.services.journal.record(NewEvent { event, is_owners_only: false, transcript: None }, 0);
        self.services.journal.store(self.workspace_name()).await;
    }

    /// Its hosts may have changed.
    async fn renew_trust_of_users(&self, secret: &Secret) {
        let select = |record: &Record| {
            let has_it = record.settings.secrets.iter().any(|it| it.name.eq_ignore_ascii_case(&secret.name));
            if has_it && record.state == State::Running { Some(record.id.clone()) } else { None }
        };
        let mut renewals = JoinSet::new();
        for id in self.services.registry.scan(self.workspace_name(), "", usize::MAX, select) {
            if let Some(instance) = self.get_anywhere(&id).and_then(|sandbox| sandbox.instance()) {
                // Each takes a few descriptors.
                if renewals.len() == 16 {
                    renewals.join_next().await;
                }
                renewals.spawn(async move { instance.renew_trust().await });
            }
        }
        renewals.join_all().await;
    }
}
