//! One client's sandboxes, by the short names that its model uses. It can name no others, so it cannot borrow their
//! network or files.

use std::sync::Arc;
use std::time::Duration;

use arenite_builder::images::Image;
use arenite_catalog::State;
use arenite_common::{ErrorKind, Result};
use arenite_node::{ClientSandboxes, Node, Sandbox, Session};
use arenite_sandbox::network::Policy;

use super::project_files::ProjectFiles;
use crate::request::invalid;

const DEFAULT: &str = "default";

/// Of sandboxes, and of snapshots.
pub const MOST: usize = 32;

/// All that a tool call has no text_result in.
pub struct Provider {
    pub node: Node,
    pub network: Policy,
    /// Each sandbox may use these.
    pub secrets: Vec<arenite_catalog::Secret>,
    pub project_files: Option<ProjectFiles>,
    /// Where the sandboxes have a copy of one, to tell the model.
    pub project: Option<std::path::PathBuf>,
}

/// `None` for the default sandbox, however that is written.
pub fn named(name: Option<&str>) -> Option<&str> {
    name.filter(|name| !name.trim().is_empty() && !name.trim().eq_ignore_ascii_case(DEFAULT))
}

pub struct Client {
    pub provider: Arc<Provider>,
    pub sandboxes: ClientSandboxes,
    /// Held while sandboxes are made, so that two first calls make one.
    pub create_lock: Arc<tokio::sync::Mutex<()>>,
}

impl Client {
    pub fn shared(provider: Provider, timeout: Option<Duration>) -> Self {
        let mut sandboxes =
            ClientSandboxes::shared(provider.node.clone(), "mcp", provider.network.clone(), timeout);
        sandboxes.secrets = provider.secrets.iter().map(|secret| secret.name.clone()).collect();
        Self { provider: provider.into(), sandboxes, create_lock: Arc::default() }
    }

    pub fn new_session(&self) -> Self {
        Self {
            provider: self.provider.clone(),
            sandboxes: self.sandboxes.new_session(),
            create_lock: Arc::default(),
        }
    }

    pub fn node(&self) -> &Node {
        &self.provider.node
    }

    pub fn full_name(&self, field: &str, name: &str) -> Result<String> {
        let name = name.trim().to_ascii_lowercase().replace(['_', ' '], "-");
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if !is_plain || !(1..=40).contains(&name.len()) || name.ends_with('-') {
            return Err(invalid(field, "use 1 to 40 letters, digits and hyphens"));
        }
        Ok(format!("{}{name}", self.sandboxes.prefix()))
    }

    pub fn short_name<'a>(&self, full: &'a str) -> Option<&'a str> {
        full.strip_prefix(self.sandboxes.prefix())
    }

    pub fn check_room(&self, more: usize) -> Result<()> {
        if self.sandboxes.records().len() + more > MOST {
            let why = format!("there can be {MOST} sandboxes at most; use delete_sandbox on some");
            return Err(ErrorKind::Exhausted.error(why));
        }
        Ok(())
    }

    pub fn find(&self, name: &str) -> Result<Sandbox> {
        self.sandboxes.find(&self.full_name("sandbox", name)?).ok_or_else(|| {
            ErrorKind::NotFound.error(format!(
                "there is no sandbox {name:?}; list_sandboxes shows them, create_sandbox makes one, and with none named the default is used"
            ))
        })
    }

    /// From the server's image, unless there is another.
    pub async fn create(&self, name: &str, image: Option<Image>) -> Result<Sandbox> {
        self.check_room(1)?;
        match self.sandboxes.create(self.full_name("name", name)?, image).await {
            Err(error) if error.kind == ErrorKind::AlreadyExists => Err(error
                .kind
                .error(format!("there is a sandbox {name:?} already; use it, or choose another name"))),
            created => created,
        }
    }

    /// The one that is named, or else the default, which is made if need be.
    pub async fn sandbox(&self, name: Option<&str>) -> Result<Sandbox> {
        let name = named(name).unwrap_or(DEFAULT);
        let sandbox = match self.find(name) {
            Ok(sandbox) if sandbox.state() != State::Creating => sandbox,
            Err(error) if name != DEFAULT => return Err(error),
            _ => {
                let _guard = self.create_lock.lock().await;
                match self.find(name) {
                    Ok(sandbox) => sandbox,
                    Err(_) => self.create(name, None).await?,
                }
            }
        };
        self.sandboxes.renew(&sandbox).await?;
        Ok(sandbox)
    }

    pub async fn enter(&self, name: Option<&str>) -> Result<Session> {
        self.sandbox(name).await?.enter().await
    }

    /// The default sandbox, unless it has yet to be made.
    pub fn find_default(&self) -> Option<Sandbox> {
        self.find(DEFAULT).ok()
    }

    pub async fn clear(&self) {
        let _guard = self.create_lock.lock().await;
        self.sandboxes.clear().await;
    }
}
