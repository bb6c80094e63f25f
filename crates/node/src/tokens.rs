//! The tokens of workspaces. The catalog has a digest of each, and they are held here so that a request is
//! checked without I/O.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::SystemTime;

use arenite_catalog::TokenRecord;
use arenite_common::{lock, random_hex};
use arenite_image::digest;
use tokio::sync::watch;

#[derive(Clone)]
pub struct Token {
    pub id: String,
    pub workspace: String,
    pub created: SystemTime,
    /// Shared by all clones.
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

/// By the digest of their secrets.
#[derive(Default)]
pub(crate) struct Tokens(Mutex<HashMap<String, Token>>);

impl Tokens {
    pub fn insert(&self, TokenRecord { id, workspace, created, digest }: TokenRecord) -> Token {
        let token = Token { id, workspace, created, revocation: watch::Sender::default() };
        lock(&self.0).insert(digest, token.clone());
        token
    }

    pub fn find(&self, secret: &str) -> Option<Token> {
        lock(&self.0).get(&digest::of(secret.as_bytes())).cloned()
    }

    /// Those of one workspace or of all, oldest first.
    pub fn list(&self, workspace: Option<&str>) -> Vec<Token> {
        let is_wanted = |token: &&Token| workspace.is_none_or(|name| token.workspace == name);
        let mut tokens: Vec<_> = lock(&self.0).values().filter(is_wanted).cloned().collect();
        tokens.sort_by_key(|token| token.created);
        tokens
    }

    /// Also ends the requests that it has open.
    pub fn revoke(&self, id: &str) -> Option<Token> {
        let (_, token) = lock(&self.0).extract_if(|_, token| token.id == id).next()?;
        token.revocation.send_replace(true);
        Some(token)
    }
}
