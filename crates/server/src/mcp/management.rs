//! The tools that make, copy and delete sandboxes.

use arenite_builder::images;
use arenite_common::{Error, ErrorKind, Result, random_hex};
use arenite_node::{ForkRequest, ForkTimeout, KeepMemory, Origin};
use rmcp::model::CallToolResult;
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::{Client, MOST, named};
use super::tool::{ToolCall, text_result};
use crate::request::invalid;

fn unknown(what: &str, name: &str) -> Error {
    ErrorKind::NotFound.error(format!("there is no {what} {name:?}; list_sandboxes shows them"))
}

fn listed<'a>(client: &Client, names: impl IntoIterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.into_iter().filter_map(|name| client.short_name(name)).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

/// Lines to add to an answer.
fn losses(not_carried: &[String]) -> String {
    not_carried.iter().map(|loss| format!("\nnot carried over: {loss}")).collect()
}

fn keep_memory(files_only: Option<bool>) -> KeepMemory {
    if files_only == Some(true) { KeepMemory::No } else { KeepMemory::IfPossible }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Create {
    /// Made up if left out
    name: Option<String>,
    /// Start with the files and variables of this snapshot
    snapshot: Option<String>,
    /// Start from this image, of those that list_sandboxes shows
    image: Option<String>,
}

impl ToolCall for Create {
    const NAME: &str = "create_sandbox";
    const ABOUT: &str =
        "Make another sandbox, empty or from a snapshot. The other tools need none: they use a default one.";

    async fn run(self, client: &Client) -> Result<CallToolResult> {
        let origin = match (&self.snapshot, &self.image) {
            (Some(_), Some(_)) => return Err(invalid("image", "a snapshot has its own, so leave it out")),
            (Some(name), None) => Some(
                client
                    .node()
                    .find_snapshot(&client.full_name("snapshot", name)?)
                    .await
                    .map_err(|_| unknown("snapshot", name))?,
            ),
            // To pull one would be a way out to the network.
            (None, Some(name)) => {
                let reference = images::parse_name(name)?.ok_or_else(|| unknown("image", name))?;
                Some(client.node().images().find(&reference).await?.ok_or_else(|| unknown("image", name))?)
            }
            (None, None) => None,
        };
        let _guard = client.create_lock.lock().await;
        let created =
            client.create(&self.name.unwrap_or_else(|| format!("box-{}", random_hex::<3>())), origin).await?;
        text_result(format!(
            "made the sandbox {}; give that as `sandbox` to use it{}",
            listed(client, [&created.record().name]),
            losses(&created.record().not_carried)
        ))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {}

impl ToolCall for List {
    const NAME: &str = "list_sandboxes";
    const ABOUT: &str = "List your sandboxes and snapshots, and the images that a sandbox can start from.";
    const READ_ONLY: bool = true;

    async fn run(self, client: &Client) -> Result<CallToolResult> {
        let records = client.sandboxes.records();
        let images = client.node().images().list().await?;
        let images: Vec<_> = images.iter().skip(1).map(|image| image.name.as_str()).collect();
        text_result(format!(
            "sandboxes: {}\nsnapshots: {}\nimages: {}\nnetwork: {}",
            listed(client, records.iter().map(|record| &record.name)),
            listed(client, &client.sandboxes.snapshots().await?),
            if images.is_empty() { "none".into() } else { images.join(", ") },
            client.provider.network,
        ))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Delete {
    /// Leave out for the default sandbox
    sandbox: Option<String>,
    /// Delete this snapshot, and no sandbox
    snapshot: Option<String>,
}

impl ToolCall for Delete {
    const NAME: &str = "delete_sandbox";
    const ABOUT: &str = "Delete a sandbox, with its files and processes, or else a snapshot. The default sandbox is made afresh at \
                         its next use.";

    async fn run(self, client: &Client) -> Result<CallToolResult> {
        let name = named(self.sandbox.as_deref());
        let _guard = client.create_lock.lock().await;
        if let Some(snapshot) = &self.snapshot {
            if name.is_some() {
                return Err(invalid("snapshot", "give it or `sandbox`, not both"));
            }
            client
                .node()
                .remove_snapshot(&client.full_name("snapshot", snapshot)?)
                .await
                .map_err(|_| unknown("snapshot", snapshot))?;
            return text_result(format!("deleted the snapshot {snapshot}"));
        }
        let sandbox = match name {
            Some(name) => Some(client.find(name)?),
            None => client.find_default(),
        };
        if let Some(sandbox) = sandbox {
            sandbox.delete().await?;
        }
        text_result(format!("deleted the sandbox {}", name.unwrap_or("default")))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Snapshot {
    /// Made up if left out; an earlier snapshot of this name is replaced
    name: Option<String>,
    /// Leave out for the default sandbox
    sandbox: Option<String>,
    /// Leave out the variables
    files_only: Option<bool>,
}

impl ToolCall for Snapshot {
    const NAME: &str = "snapshot_sandbox";
    const ABOUT: &str =
        "Save a sandbox's files and Python variables, so that create_sandbox can start from them later.";

    async fn run(self, client: &Client) -> Result<CallToolResult> {
        let name = client
            .full_name("name", &self.name.unwrap_or_else(|| format!("snapshot-{}", random_hex::<3>())))?;
        let sandbox = client.sandbox(self.sandbox.as_deref()).await?;
        let _guard = client.create_lock.lock().await;
        if client.sandboxes.snapshots().await?.iter().filter(|other| **other != name).count() >= MOST {
            return Err(ErrorKind::Exhausted
                .error(format!("there can be {MOST} snapshots at most; delete one with delete_sandbox")));
        }
        let snapshot = client.node().snapshot(&sandbox, &name, true, keep_memory(self.files_only)).await?;
        text_result(format!(
            "saved the snapshot {}; give that as `snapshot` to create_sandbox{}",
            listed(client, [&name]),
            losses(&snapshot.memory.unwrap_or_default().not_carried)
        ))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fork {
    /// How many copies; 1 by default
    count: Option<usize>,
    /// Leave out for the default sandbox
    sandbox: Option<String>,
    /// Leave out the variables
    files_only: Option<bool>,
}

impl ToolCall for Fork {
    const NAME: &str = "fork_sandbox";
    const ABOUT: &str = "Make copies of a sandbox, with its files and Python variables, to try several things from one state.";

    async fn run(self, client: &Client) -> Result<CallToolResult> {
        let count = self.count.unwrap_or(1);
        if !(1..MOST).contains(&count) {
            return Err(invalid("count", format_args!("it must be from 1 to {}", MOST - 1)));
        }
        let sandbox = client.sandbox(self.sandbox.as_deref()).await?;
        let guard = client.create_lock.clone().lock_owned().await;
        client.check_room(count)?;
        let name_prefix = Some(format!("{}-", client.full_name("name", "fork")?));
        let request = ForkRequest {
            count,
            name_prefix,
            timeout: ForkTimeout::Inherit,
            memory: keep_memory(self.files_only),
        };
        // A fork cannot be stopped halfway, so it keeps the lock even if this call is dropped.
        let node = client.node().clone();
        let forks = tokio::spawn(Origin::inherit(async move {
            let _guard = guard;
            node.fork(&sandbox, request).await
        }));
        let forks = forks.await.map_err(|cause| crate::error::failed("fork", cause))??;
        let names: Vec<_> = forks.iter().map(|fork| fork.record().name).collect();
        let lost = forks.first().map(|fork| losses(&fork.record().not_carried)).unwrap_or_default();
        text_result(format!("made {}; give a name as `sandbox` to use it{lost}", listed(client, &names)))
    }
}
