//! The state that the routes of one workspace share.

use std::sync::Arc;

use arenite_builder::images::Image;
use arenite_common::{ErrorKind, Result};
use arenite_node::{Node, Watchers};
use arenite_sandbox::Backend;
use arenite_sandbox::network::Policy;

use crate::idempotency::IdempotentIds;
use crate::published::Published;
use crate::request::invalid;
use crate::ssh::HostKey;

#[derive(Clone)]
pub struct AppState {
    pub node: Node,
    /// The most network access that any sandbox can have.
    pub ceiling: Policy,
    pub published: Arc<Published>,
    pub idempotent_ids: IdempotentIds,
    pub ssh_host_key: HostKey,
    pub watchers: Arc<Watchers>,
}

pub type App = Arc<AppState>;

impl AppState {
    /// For a policy that the client has given explicitly. It is refused if the back end has no network.
    pub fn check_policy(&self, policy: &Policy, backend: Option<Backend>) -> Result<()> {
        if policy.allow.len() + policy.deny.len() > Policy::MOST_RULES {
            return Err(invalid("allow and deny", format_args!("give at most {} rules", Policy::MOST_RULES)));
        }
        if policy.is_none() { Ok(()) } else { self.node.check_network(backend) }
    }

    /// The image that a request names in `field`, pulled if need be. `None` if it names none.
    pub async fn image(
        &self,
        field: &str,
        name: Option<&str>,
        backend: Option<Backend>,
    ) -> Result<Option<Image>> {
        let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(None) };
        match self.node.find_image(name, backend).await {
            Ok(image) => Ok(Some(image)),
            Err(error) if matches!(error.kind, ErrorKind::Exhausted | ErrorKind::Internal) => Err(error),
            Err(error) => Err(invalid(field, error)),
        }
    }
}
