//! What the routes of one workspace have: its node, and the operator's defaults.

use std::sync::Arc;

use arenite_builder::images::Image;
use arenite_catalog::DEFAULT_WORKSPACE;
use arenite_common::{ErrorKind, Result};
use arenite_node::Node;
use arenite_sandbox::{Backend, Limits};
use arenite_sandbox::network::Policy;

use crate::published::Published;
use crate::request::invalid;

/// The user of a sandbox on the `host` image.
pub const USER: &str = "sandbox-agent";

#[derive(Clone)]
pub struct Shared {
    pub node: Node,
    pub limits: Limits,
    pub image: Option<String>,
    pub ceiling: Policy,
    pub published: Arc<Published>,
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

    /// The image that a request names in `field`, or else the default, pulled if need be. `None` is `host`.
    pub async fn image(
        &self,
        field: &str,
        name: Option<&str>,
        backend: Option<Backend>,
    ) -> Result<Option<Image>> {
        match name.filter(|name| !name.is_empty()) {
            Some(name) => named_image(&self.node, field, name, backend).await,
            None => default_image(&self.node, field, self.image.as_deref(), backend).await,
        }
    }
}

/// The operator has named it, so it is looked for in the owner's workspace, whichever `node` sees.
pub async fn default_image(
    node: &Node,
    field: &str,
    name: Option<&str>,
    backend: Option<Backend>,
) -> Result<Option<Image>> {
    let (owner, name) = (node.workspace(DEFAULT_WORKSPACE), name.unwrap_or_default());
    let image = named_image(&owner, field, name, backend).await?;
    owner.images().set_server_default(name)?;
    Ok(image)
}

async fn named_image(
    node: &Node,
    field: &str,
    name: &str,
    backend: Option<Backend>,
) -> Result<Option<Image>> {
    let backend = node.choose_backend(backend)?;
    node.images().obtain(name, backend).await.map_err(|error| match error.kind {
        ErrorKind::Exhausted | ErrorKind::Internal => error,
        _ => invalid(field, error),
    })
}
