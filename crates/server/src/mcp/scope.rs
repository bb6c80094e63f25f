//! The sandboxes and snapshots of one client. It can name no others, so it cannot borrow their network or files.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arenite_builder::images::Image;
use arenite_catalog::{Deadline, OnExpiry, Record, Settings, State, Timer};
use arenite_common::{ErrorKind, Result};
use arenite_node::{CreateRequest, Node, Sandbox, Session, UserChoice};
use arenite_sandbox::Ability;

use super::Provider;
use crate::request::invalid;

const DEFAULT: &str = "default";
pub const MOST: usize = 32;
const NOTE: &str = "mcp";

/// `None` for the default sandbox, however that is written.
pub fn named(name: Option<&str>) -> Option<&str> {
    name.filter(|name| !name.trim().is_empty() && !name.trim().eq_ignore_ascii_case(DEFAULT))
}

pub struct Scope {
    pub provider: Arc<Provider>,
    /// What its names start with, in the node.
    prefix: String,
    timeout: Option<Duration>,
    /// Held while sandboxes are made, so that two first calls make one.
    pub making: Arc<tokio::sync::Mutex<()>>,
}

impl Scope {
    pub fn shared(provider: Provider, timeout: Option<Duration>) -> Self {
        Self { provider: provider.into(), prefix: "mcp-shared-".into(), timeout, making: Default::default() }
    }

    pub fn another(&self) -> Self {
        self.with_prefix(format!("mcp-{}-", arenite_common::random_hex::<4>()))
    }

    fn with_prefix(&self, prefix: String) -> Self {
        Self { provider: self.provider.clone(), prefix, timeout: self.timeout, making: Default::default() }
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
        Ok(format!("{}{name}", self.prefix))
    }

    pub fn short_name<'a>(&self, full: &'a str) -> Option<&'a str> {
        full.strip_prefix(&self.prefix)
    }

    pub fn records(&self) -> Vec<Record> {
        self.node().select(|record| {
            record.name.starts_with(&self.prefix) && record.settings.notes.contains_key(NOTE)
        })
    }

    pub async fn snapshots(&self) -> Result<Vec<String>> {
        Ok(self
            .node()
            .snapshots()
            .await?
            .into_iter()
            .map(|image| image.name)
            .filter(|name| name.starts_with(&self.prefix))
            .collect())
    }

    pub fn check_room(&self, more: usize) -> Result<()> {
        let why = format!("there can be {MOST} sandboxes at most; use delete_sandbox on some");
        if self.records().len() + more > MOST { Err(ErrorKind::Exhausted.error(why)) } else { Ok(()) }
    }

    pub fn find(&self, name: &str) -> Result<Sandbox> {
        let found = self.node().get(&self.full_name("sandbox", name)?).ok();
        found.filter(|sandbox| sandbox.record().settings.notes.contains_key(NOTE)).ok_or_else(|| {
            ErrorKind::NotFound.error(format!(
                "there is no sandbox {name:?}; list_sandboxes shows them, create_sandbox makes one, and with none named the default is used"
            ))
        })
    }

    /// From the server's image, unless there is another.
    pub async fn create(&self, name: &str, image: Option<Image>) -> Result<Sandbox> {
        self.check_room(1)?;
        let Provider { node, network, .. } = &*self.provider;
        // Where root inside is the host's, it is not the default.
        let usual = if node.choose_backend(None)?.can(Ability::OwnIds) { "root" } else { "user" };
        let request = CreateRequest {
            name: Some(self.full_name("name", name)?),
            image,
            user: UserChoice::ImagesOr(usual),
            network: Some(network.clone()),
            deadlines: self.timeout.iter().map(|term| Deadline::timeout(*term, OnExpiry::Delete)).collect(),
            notes: [(NOTE.into(), true.into())].into(),
            ..CreateRequest::default()
        };
        let created = node.create(request).await;
        created.map_err(|error| match error.kind {
            ErrorKind::AlreadyExists => error
                .kind
                .error(format!("there is a sandbox {name:?} already; use it, or choose another name")),
            _ => error,
        })
    }

    /// The one that is named, or else the default, which is made if need be.
    pub async fn sandbox(&self, name: Option<&str>) -> Result<Sandbox> {
        let name = named(name).unwrap_or(DEFAULT);
        let sandbox = match self.find(name) {
            Ok(sandbox) if sandbox.state() != State::Creating => sandbox,
            Err(error) if name != DEFAULT => return Err(error),
            _ => {
                let _making = self.making.lock().await;
                match self.find(name) {
                    Ok(sandbox) => sandbox,
                    Err(_) => self.create(name, None).await?,
                }
            }
        };
        // An earlier server may have been told to allow more.
        let (settings, network) = (sandbox.record().settings, self.provider.network.clone());
        let is_ageing = settings.life.deadline(Timer::Timeout).is_some_and(|timeout| {
            timeout.at.is_some_and(|at| at < SystemTime::now() + timeout.term.mul_f64(0.99))
        });
        if is_ageing || settings.network != network {
            let change = |settings: &mut Settings| {
                settings.life.renew_timeout();
                settings.network = network;
            };
            sandbox.change(change).await?;
        }
        Ok(sandbox)
    }

    pub async fn enter(&self, name: Option<&str>) -> Result<Session> {
        self.sandbox(name).await?.enter().await
    }

    /// The default sandbox, unless it has yet to be made.
    pub fn find_default(&self) -> Option<Sandbox> {
        self.find(DEFAULT).ok()
    }

    /// No session outlives its server. Its sandboxes stay until their time is up, for whoever wants their
    /// files. Its snapshots have no such time, so they go once a server finds the sandboxes gone.
    pub async fn clear_snapshots_of_ended_sessions(&self) {
        for snapshot in self.node().snapshots().await.unwrap_or_default() {
            let Some((session, _)) = snapshot.name.strip_prefix("mcp-").and_then(|rest| rest.split_once('-'))
            else {
                continue;
            };
            let is_of_a_session = session.len() == 8 && session.bytes().all(|byte| byte.is_ascii_hexdigit());
            if is_of_a_session && self.with_prefix(format!("mcp-{session}-")).records().is_empty() {
                let _ = self.node().remove_snapshot(&snapshot.name).await;
            }
        }
    }

    pub async fn clear(&self) {
        let _making = self.making.lock().await;
        // Then it is the server that has ended the session, and not its client.
        if self.node().is_closing() {
            return;
        }
        for sandbox in self.records().iter().flat_map(|record| self.node().get(&record.name)) {
            let _ = sandbox.delete().await;
        }
        for name in self.snapshots().await.unwrap_or_default() {
            let _ = self.node().remove_snapshot(&name).await;
        }
    }
}
