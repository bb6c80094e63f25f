//! Outbound policy and published ports.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Each rule is a host, `*.` and a domain, an address or a CIDR range, and may end in `:PORT`. The closest decides;
/// a tie denies.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkPolicy {
    /// Whether a public destination that no rule fits is permitted. False by default.
    pub public: bool,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Network {
    pub policy: NetworkPolicy,
    /// The server's own policy, which a destination must pass too, unless that is all that is public.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<NetworkPolicy>,
    /// Oldest first.
    pub refused: Vec<Refused>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Refused {
    /// A name that was looked up, or a host and a port.
    pub destination: String,
    /// `tcp`, `udp` or `dns`.
    pub protocol: String,
    pub reason: String,
    pub count: u64,
    pub last_time: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Publication {
    pub url: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Withdrawal {
    pub was_published: bool,
}
