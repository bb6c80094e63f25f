//! The tokens of workspaces. Only a digest of each is kept.

use std::collections::HashMap;
use std::sync::MutexGuard;
use std::time::SystemTime;

use arenite_common::{ErrorKind, Result, lock, random_hex};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Node;

const MOST_IN_A_WORKSPACE: usize = 256;

/// This is part of the data format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    pub id: String,
    pub workspace: String,
    pub created: SystemTime,
    /// A secret has 160 random bits, so a plain SHA-256 is enough.
    pub(super) digest: String,
    /// Shared by all clones.
    #[serde(skip)]
    revocation: watch::Sender<bool>,
}

impl Token {
    pub fn is_revoked(&self) -> bool {
        *self.revocation.borrow()
    }

    /// Ends once the token is revoked, or at once if it has been.
    pub async fn revoked(&self) {
        let _ = self.revocation.subscribe().wait_for(|revoked| *revoked).await;
    }
}

/// Some E2B clients take no key of another form.
pub fn new_secret() -> String {
    format!("e2b_{}", random_hex::<20>())
}

impl Node {
    fn tokens_by_digest(&self) -> MutexGuard<'_, HashMap<String, Token>> {
        lock(&self.shared.tokens)
    }

    pub fn token_for(&self, secret: &str) -> Option<Token> {
        let digest = arenite_image::digest::of(secret.as_bytes());
        self.tokens_by_digest().get(&digest).cloned()
    }

    /// Those of one workspace or of all, oldest first.
    pub fn tokens(&self, workspace: Option<&str>) -> Vec<Token> {
        let is_wanted = |token: &&Token| workspace.is_none_or(|name| token.workspace == name);
        let mut tokens: Vec<_> = self.tokens_by_digest().values().filter(is_wanted).cloned().collect();
        tokens.sort_by_key(|token| token.created);
        tokens
    }

    /// Makes the workspace if need be. Also returns the secret, which cannot be had again.
    pub fn create_token(&self, workspace: &str) -> Result<(Token, String)> {
        self.set_quota(workspace, |_| {})?;
        if self.tokens(Some(workspace)).len() >= MOST_IN_A_WORKSPACE {
            return Err(ErrorKind::Exhausted
                .error(format!("the workspace has {MOST_IN_A_WORKSPACE} tokens; revoke some")));
        }
        let secret = new_secret();
        let digest = arenite_image::digest::of(secret.as_bytes());
        let token = Token {
            id: format!("t{}", random_hex::<6>()),
            workspace: workspace.into(),
            created: SystemTime::now(),
            digest,
            revocation: watch::Sender::default(),
        };
        self.shared.store.save_token(&token)?;
        self.tokens_by_digest().insert(token.digest.clone(), token.clone());
        tracing::info!(event = "token created", workspace, token = token.id, "audit");
        Ok((token, secret))
    }

    pub fn revoke_token(&self, id: &str) -> Result<()> {
        let found = self.tokens_by_digest().extract_if(|_, token| token.id == id).next();
        // What was given may be a secret, so it is not repeated.
        let (_, token) = found.ok_or_else(|| {
            ErrorKind::NotFound.error("no token has that id; `arenite token ls` lists them")
        })?;
        self.shared
            .store
            .remove_token(id)
            .inspect_err(|_| drop(self.tokens_by_digest().insert(token.digest.clone(), token.clone())))?;
        token.revocation.send_replace(true);
        tracing::info!(event = "token revoked", workspace = token.workspace, token = id, "audit");
        Ok(())
    }
}
