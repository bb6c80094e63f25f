//! Each sandbox's tokens. They follow from the owner's token and the sandbox's id, so none is stored, and a new
//! owner's token ends them all.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use ring::{digest, hmac};

pub struct Keys(hmac::Key);

impl Keys {
    pub fn new(owners_token: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, owners_token.as_bytes()))
    }

    fn derive(&self, purpose: &str, subject: &str) -> String {
        hmac::sign(&self.0, format!("{purpose}:{subject}").as_bytes())
            .as_ref()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect()
    }

    /// For commands, files and cells.
    pub fn access(&self, id: &str) -> String {
        self.derive("access", id)
    }

    /// For ports.
    pub fn traffic(&self, id: &str) -> String {
        self.derive("traffic", id)
    }

    /// So that a create which is sent twice names one sandbox.
    pub fn id_for(&self, idempotency_key: &str) -> String {
        format!("s{:.16}", self.derive("create", idempotency_key))
    }

    /// Of an address for one file, as the SDKs make it.
    pub fn signature(&self, id: &str, path: &str, verb: &str, user: &str, expiry: Option<i64>) -> String {
        let expiry = expiry.map(|expiry| format!(":{expiry}")).unwrap_or_default();
        let text = format!("{path}:{verb}:{user}:{}{expiry}", self.access(id));
        format!("v1_{}", STANDARD_NO_PAD.encode(digest::digest(&digest::SHA256, text.as_bytes())))
    }
}
