//! The tools that make, copy and delete sandboxes.

use arenite_builder::images;
use arenite_common::{Error, ErrorKind, Result, random_hex};
use arenite_node::{ForkRequest, ForkTimeout};
use rmcp::model::CallToolResult;
use schemars::JsonSchema;
use serde::Deserialize;

use super::scope::{MOST, Scope, named};
use super::{Call, say};
use crate::request::invalid;

fn unknown(what: &str, name: &str) -> Error {
    ErrorKind::NotFound.error(format!("there is no {what} {name:?}; list_sandboxes shows them"))
}

fn listed<'a>(scope: &Scope, names: impl IntoIterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.into_iter().filter_map(|name| scope.short_name(name)).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Create {
    /// Made up if left out
    name: Option<String>,
    /// Start with the files of this snapshot
    snapshot: Option<String>,
    /// Start from this image, of those that list_sandboxes shows
    image: Option<String>,
}

impl Call for Create {
    const NAME: &str = "create_sandbox";
    const ABOUT: &str =
        "Make another sandbox, empty or from a snapshot. The other tools need none: they use a default one.";

    async fn run(self, scope: &Scope) -> Result<CallToolResult> {
        let origin = match (&self.snapshot, &self.image) {
            (Some(_), Some(_)) => return Err(invalid("image", "a snapshot has its own, so leave it out")),
            (Some(name), None) => Some(
                scope
                    .node()
                    .find_snapshot(&scope.full_name("snapshot", name)?)
                    .await
                    .map_err(|_| unknown("snapshot", name))?,
            ),
            // To pull one would be a way out to the network.
            (None, Some(name)) => {
                let reference = images::parse_name(name)?.ok_or_else(|| unknown("image", name))?;
                Some(scope.node().images().find(&reference).await?.ok_or_else(|| unknown("image", name))?)
            }
            (None, None) => None,
        };
        let _making = scope.making.lock().await;
        let created =
            scope.create(&self.name.unwrap_or_else(|| format!("box-{}", random_hex::<3>())), origin).await?;
        say(format!(
            "made the sandbox {}; give that as `sandbox` to use it",
            listed(scope, [&created.record().name])
        ))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {}

impl Call for List {
    const NAME: &str = "list_sandboxes";
    const ABOUT: &str = "List your sandboxes and snapshots, and the images that a sandbox can start from.";
    const READ_ONLY: bool = true;

    async fn run(self, scope: &Scope) -> Result<CallToolResult> {
        let (records, images) = (scope.records(), scope.node().images().list().await?);
        let images: Vec<_> = images.iter().skip(1).map(|image| image.name.as_str()).collect();
        say(format!(
            "sandboxes: {}\nsnapshots: {}\nimages: {}\nnetwork: {}",
            listed(scope, records.iter().map(|record| &record.name)),
            listed(scope, &scope.snapshots().await?),
            if images.is_empty() { "none".into() } else { images.join(", ") },
            scope.provider.network,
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

impl Call for Delete {
    const NAME: &str = "delete_sandbox";
    const ABOUT: &str = "Delete a sandbox, with its files and processes, or else a snapshot. The default sandbox is made afresh at \
                         its next use.";

    async fn run(self, scope: &Scope) -> Result<CallToolResult> {
        let (name, _making) = (named(self.sandbox.as_deref()), scope.making.lock().await);
        if let Some(snapshot) = &self.snapshot {
            if name.is_some() {
                return Err(invalid("snapshot", "give it or `sandbox`, not both"));
            }
            scope
                .node()
                .remove_snapshot(&scope.full_name("snapshot", snapshot)?)
                .await
                .map_err(|_| unknown("snapshot", snapshot))?;
            return say(format!("deleted the snapshot {snapshot}"));
        }
        if let Some(sandbox) =
            name.map_or_else(|| Ok(scope.find_default()), |name| scope.find(name).map(Some))?
        {
            sandbox.delete().await?;
        }
        say(format!("deleted the sandbox {}", name.unwrap_or("default")))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Snapshot {
    /// Made up if left out; an earlier snapshot of this name is replaced
    name: Option<String>,
    /// Leave out for the default sandbox
    sandbox: Option<String>,
}

impl Call for Snapshot {
    const NAME: &str = "snapshot_sandbox";
    const ABOUT: &str = "Save all of a sandbox's files, so that create_sandbox can start from them later. Variables and \
                         processes are not saved.";

    async fn run(self, scope: &Scope) -> Result<CallToolResult> {
        let name = scope
            .full_name("name", &self.name.unwrap_or_else(|| format!("snapshot-{}", random_hex::<3>())))?;
        let (sandbox, _making) = (scope.sandbox(self.sandbox.as_deref()).await?, scope.making.lock().await);
        if scope.snapshots().await?.iter().filter(|other| **other != name).count() >= MOST {
            return Err(ErrorKind::Exhausted
                .error(format!("there can be {MOST} snapshots at most; delete one with delete_sandbox")));
        }
        scope.node().snapshot(&sandbox, &name, true).await?;
        say(format!(
            "saved the snapshot {}; give that as `snapshot` to create_sandbox",
            listed(scope, [&name])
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
}

impl Call for Fork {
    const NAME: &str = "fork_sandbox";
    const ABOUT: &str = "Make copies of a sandbox, to try several things from one state. A copy has the files, but not the \
                         variables or processes.";

    async fn run(self, scope: &Scope) -> Result<CallToolResult> {
        let count = Some(self.count.unwrap_or(1)).filter(|count| (1..MOST).contains(count));
        let count =
            count.ok_or_else(|| invalid("count", format_args!("it must be from 1 to {}", MOST - 1)))?;
        let (sandbox, making) =
            (scope.sandbox(self.sandbox.as_deref()).await?, scope.making.clone().lock_owned().await);
        scope.check_room(count)?;
        let name_prefix = Some(format!("{}-", scope.full_name("name", "fork")?));
        let request = ForkRequest { count, name_prefix, timeout: ForkTimeout::Inherit };
        // A fork cannot be stopped halfway, so the turn goes with it.
        let node = scope.node().clone();
        let forks = tokio::spawn(async move {
            let _making = making;
            node.fork(&sandbox, request).await
        });
        let forks = forks.await.map_err(|cause| crate::failed("fork", cause))??;
        let names: Vec<_> = forks.iter().map(|fork| fork.record().name).collect();
        say(format!("made {}; give a name as `sandbox` to use it", listed(scope, &names)))
    }
}
