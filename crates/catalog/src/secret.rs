//! What is stored of a secret, and how sandboxes refer to one. This is part of the data format: a new field
//! needs a default.

use std::collections::BTreeMap;
use std::time::SystemTime;

use arenite_egress::SitePattern;
use serde::{Deserialize, Serialize};

pub const TABLES: &str = "
    -- A name is in lower case here.
    CREATE TABLE secrets (
        workspace TEXT NOT NULL,
        name TEXT NOT NULL,
        id TEXT NOT NULL UNIQUE,
        handle TEXT NOT NULL,
        secret TEXT NOT NULL,
        encrypted_value BLOB NOT NULL,
        PRIMARY KEY (workspace, name),
        UNIQUE (workspace, handle)
    ) STRICT;

    -- The key of the certificate authority that a workspace's sandboxes trust for their secrets' hosts.
    CREATE TABLE secret_authorities (workspace TEXT PRIMARY KEY, encrypted_key BLOB NOT NULL) STRICT;
";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Secret {
    pub id: String,
    /// As it was first written.
    pub name: String,
    /// How header rules refer to it: its name in lower case, or something random.
    pub handle: String,
    /// Without any, only header rules can use it, at hosts that they name.
    pub hosts: Vec<SitePattern>,
    pub variable: String,
    pub placeholder: String,
    pub version: u64,
    pub metadata: BTreeMap<String, String>,
    pub created: SystemTime,
    pub updated: SystemTime,
    /// It is stored apart.
    #[serde(skip)]
    pub encrypted_value: Vec<u8>,
}

/// A sandbox's right to use the secret that has this name at the time of a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretGrant {
    pub name: String,
    pub variable: String,
    pub placeholder: String,
}

/// Headers that a sandbox's requests are given. Only the rules whose host fits most closely apply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeaderRule {
    pub host: SitePattern,
    pub headers: Vec<RuleHeader>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleHeader {
    pub name: String,
    pub value: String,
    /// The placeholders in `value`, each with the handle of its secret.
    pub placeholders: BTreeMap<String, String>,
    /// Whether it is only for a request that has this very header. Any other then loses the header.
    pub only_if_sent: bool,
}
