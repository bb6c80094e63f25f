//! The host key. It follows from the owner's token, so it is the same after a restart, and is not stored.

use ring::hmac;
use russh::keys::PrivateKey;
use russh::keys::ssh_key::private::Ed25519Keypair;

#[derive(Clone)]
pub struct HostKey {
    seed: [u8; 32],
}

impl HostKey {
    pub fn new(owners_token: &str) -> Self {
        let root = hmac::Key::new(hmac::HMAC_SHA256, owners_token.as_bytes());
        let mut seed = [0; 32];
        seed.copy_from_slice(hmac::sign(&root, b"ssh host key").as_ref());
        Self { seed }
    }

    pub fn private_key(&self) -> PrivateKey {
        Ed25519Keypair::from_seed(&self.seed).into()
    }
}
