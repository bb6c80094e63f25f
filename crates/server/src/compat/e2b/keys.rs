//! Each sandbox's tokens. They follow from the owner's token, the sandbox's id and the token that asked for them.
//! So none is stored, revoking a token ends those that it was given, and a new owner's token ends them all.

use arenite_catalog::DEFAULT_WORKSPACE;
use arenite_node::Node;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use ring::{digest, hmac};

use crate::access::{Credential, is_same};

#[derive(Clone, Copy)]
pub enum Purpose {
    /// Commands, files and cells.
    Access,
    /// Ports.
    Traffic,
    /// A volume's files. The id is then the volume's.
    Volume,
}

pub struct Keys {
    root: hmac::Key,
    node: Node,
}

impl Keys {
    pub fn new(owners_token: &str, node: Node) -> Self {
        Self { root: hmac::Key::new(hmac::HMAC_SHA256, owners_token.as_bytes()), node }
    }

    fn derive(&self, text: &str) -> String {
        hmac::sign(&self.root, text.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// `holder` is the id of the token that asks, or `None` for the owner's.
    pub fn issue(&self, purpose: Purpose, id: &str, holder: Option<&str>) -> String {
        let purpose = match purpose {
            Purpose::Access => "access",
            Purpose::Traffic => "traffic",
            Purpose::Volume => "volume",
        };
        self.derive(&format!("{purpose}:{id}:{}", holder.unwrap_or_default()))
    }

    /// Tries each token that the sandbox has now, and returns whom the one that `matches` was issued to.
    pub fn find(
        &self,
        purpose: Purpose,
        workspace: &str,
        id: &str,
        matches: impl Fn(&str) -> bool,
    ) -> Option<Credential> {
        if workspace == DEFAULT_WORKSPACE && matches(&self.issue(purpose, id, None)) {
            return Some(Credential::Owner);
        }
        let mut tokens = self.node.tokens(Some(workspace)).into_iter();
        tokens.find(|token| matches(&self.issue(purpose, id, Some(&token.id)))).map(Credential::Token)
    }

    pub fn holder_of(&self, purpose: Purpose, workspace: &str, id: &str, given: &str) -> Option<Credential> {
        if given.is_empty() {
            return None;
        }
        self.find(purpose, workspace, id, |own| is_same(given, own))
    }
}

/// Of an address for one file, as the SDKs make it.
pub fn signature(access_token: &str, path: &str, verb: &str, user: &str, expiry: Option<i64>) -> String {
    let expiry = expiry.map(|expiry| format!(":{expiry}")).unwrap_or_default();
    let text = format!("{path}:{verb}:{user}:{access_token}{expiry}");
    format!("v1_{}", STANDARD_NO_PAD.encode(digest::digest(&digest::SHA256, text.as_bytes())))
}
