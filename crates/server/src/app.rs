//! What the routes of one workspace have.

use std::sync::Arc;

use arenite_builder::images::Image;
use arenite_common::{ErrorKind, Result};
use arenite_node::Node;
use arenite_sandbox::Backend;
use arenite_sandbox::network::Policy;

use crate::idempotency::IdempotentIds;
use crate::published::Published;
use crate::request::invalid;

#[derive(Clone)]
pub struct Shared {
    pub node: Node,
    pub ceiling: Policy,
    pub published: Arc<Published>,
    pub idempotent_ids: IdempotentIds,
}

pub type App = Arc<Shared>;

impl Shared {
    /// A policy that was asked for in so many words is refused where there can be no network.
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
