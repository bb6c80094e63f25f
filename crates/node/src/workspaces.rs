//! The owner's management of workspaces: their quotas and their tokens.

use std::time::SystemTime;

use arenite_catalog::{Event, Holdings, Quota, TokenRecord};
use arenite_common::{Context, Error, ErrorKind, Result, random_hex};
use arenite_image::digest;

use crate::events::Origin;
use crate::node::Node;
use crate::tokens::{Token, new_secret};

impl Node {
    pub async fn quota(&self) -> Result<(Quota, Holdings)> {
        self.services.catalog.holdings(self.workspace_name()).await
    }

    /// Makes the workspace if need be. What it holds already stays, even past the new quota.
    pub async fn set_quota(
        &self,
        workspace: &str,
        change: impl Fn(&mut Quota) + Send + 'static,
    ) -> Result<Self> {
        let mut asked = Quota::default();
        change(&mut asked);
        if let Some(what) = asked.unenforceable(self.unenforced()) {
            return Err(Error::invalid(format!(
                "a quota of {what} cannot be enforced, since this server enforces no {what} limit; `arenite doctor` says why"
            )));
        }
        self.services.catalog.change_quota(workspace, change).await?;
        Ok(self.workspace(workspace))
    }

    pub fn token_for(&self, secret: &str) -> Option<Token> {
        self.server.tokens.find(secret)
    }

    /// Those of one workspace or of all, oldest first.
    pub fn tokens(&self, workspace: Option<&str>) -> Vec<Token> {
        self.server.tokens.list(workspace)
    }

    /// Makes the workspace if need be. Also returns the secret, which cannot be had again.
    pub async fn create_token(&self, workspace: &str) -> Result<(Token, String)> {
        let secret = new_secret();
        let record = TokenRecord {
            id: format!("t{}", random_hex::<6>()),
            workspace: workspace.into(),
            created: SystemTime::now(),
            digest: digest::of(secret.as_bytes()),
        };
        let node = self.clone();
        // The catalog and the server must agree even if the caller hangs up.
        let create = tokio::spawn(Origin::inherit(async move {
            node.services.catalog.add_token(record.clone()).await?;
            node.workspace(&record.workspace);
            node.record_token("token created", &record.workspace, &record.id).await;
            Ok((node.server.tokens.insert(record), secret))
        }));
        create.await.step("make the token")?
    }

    async fn record_token(&self, name: &'static str, workspace: &str, id: &str) {
        let event =
            Event { workspace: workspace.into(), token: Some(id.into()), ..Origin::current().event(name) };
        self.services.journal.record_for_owner(event).await;
    }

    pub async fn revoke_token(&self, id: &str) -> Result<()> {
        let (node, id) = (self.clone(), id.to_owned());
        let revoke = tokio::spawn(Origin::inherit(async move {
            node.services.catalog.remove_token(&id).await?;
            let Some(token) = node.server.tokens.revoke(&id) else {
                // What was given may be a secret, so it is not repeated.
                return Err(ErrorKind::NotFound.error("no token has that id; `arenite token ls` lists them"));
            };
            node.record_token("token revoked", &token.workspace, &id).await;
            Ok(())
        }));
        revoke.await.step("revoke the token")?
    }
}
