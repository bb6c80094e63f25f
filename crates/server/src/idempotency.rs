//! The id of a sandbox that is created with an `Idempotency-Key` header, so that a repeated request finds it.

use axum::http::HeaderMap;
use ring::hmac;

/// An id may open a sandbox's public ports, so it must not be guessable from the key.
#[derive(Clone)]
pub struct IdempotentIds(hmac::Key);

impl IdempotentIds {
    pub fn new(owners_token: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, owners_token.as_bytes()))
    }

    /// `None` for a request without the header.
    pub fn of(&self, workspace: &str, headers: &HeaderMap) -> Option<String> {
        let key = headers.get("idempotency-key").filter(|key| !key.is_empty())?;
        let signature =
            hmac::sign(&self.0, &[b"create:", workspace.as_bytes(), b":", key.as_bytes()].concat());
        let digits: String = signature.as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect();
        Some(format!("s{digits}"))
    }
}
