//! Outbound policy and published ports.

use arenite_engine::network::{Policy, Refusal};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Each rule is a host, `*.` and a domain, an address or a CIDR range. The closest decides; a tie denies.
#[derive(ToSchema)]
pub struct NetworkPolicy {
    /// Whether a public destination that no rule fits is permitted. False by default.
    pub public: Option<bool>,
    pub allow: Option<Vec<String>>,
    pub deny: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Network {
    #[schema(value_type = NetworkPolicy)]
    pub policy: Policy,
    /// The server's own policy, which a destination must pass too, unless that is all that is public.
    #[schema(value_type = Option<NetworkPolicy>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<Policy>,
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

impl From<Refusal> for Refused {
    fn from(Refusal { protocol, destination, reason, count, last }: Refusal) -> Self {
        Self {
            destination,
            protocol: protocol.name().into(),
            reason,
            count,
            last_time: crate::time::write_time(last),
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Publication {
    pub url: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Withdrawal {
    pub was_published: bool,
}
