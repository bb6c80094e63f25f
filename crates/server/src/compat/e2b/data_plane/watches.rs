//! Watches of folders: as a stream, or for a client that polls.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use arenite_node::{Sandbox, Watcher, Watchers};
use arenite_sandbox::{Change, ChangeKind};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::{Call, Messages, RpcError, RpcResult};
use super::entries::{self, JsonArray};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WatchRequest {
    path: String,
    recursive: bool,
    #[serde(alias = "include_entry")]
    include_entry: bool,
    #[serde(alias = "watcher_id")]
    watcher_id: String,
}

async fn start(watchers: &Watchers, sandbox: &Sandbox, call: &mut Call) -> RpcResult<Watcher> {
    let permit = watchers.reserve(sandbox)?;
    let WatchRequest { path, recursive, include_entry, .. } = call.message().await?;
    let folder = entries::resolve(&call.session, &call.user, &path)?;
    let mut files = entries::open(&call.session, &call.user).await?;
    files.watch(&folder, recursive, include_entry).await?;
    Ok(Watcher::new(files, folder, permit))
}

fn view(folder: &Path, Change { name, kind, entry }: Change) -> Value {
    let kind = match kind {
        ChangeKind::Created => "EVENT_TYPE_CREATE",
        ChangeKind::Written => "EVENT_TYPE_WRITE",
        ChangeKind::Removed => "EVENT_TYPE_REMOVE",
        ChangeKind::RenamedAway => "EVENT_TYPE_RENAME",
        ChangeKind::Attributes => "EVENT_TYPE_CHMOD",
    };
    let mut view = json!({"name": String::from_utf8_lossy(&name), "type": kind});
    if let Some(entry) = entry {
        view["entry"] = entries::view(&folder.join(OsStr::from_bytes(&name)), &entry);
    }
    view
}

pub async fn stream(watchers: &Watchers, sandbox: &Sandbox, call: &mut Call) -> RpcResult<Messages> {
    let batches = stream::try_unfold(start(watchers, sandbox, call).await?, async |mut watcher| {
        let (folder, changes) = watcher.next_changes().await?;
        let events = changes.into_iter().map(move |change| Ok(json!({"filesystem": view(&folder, change)})));
        Ok::<_, RpcError>(Some((stream::iter(events), watcher)))
    });
    Ok(stream::iter([Ok(json!({"start": {}}))]).chain(batches.try_flatten()).boxed())
}

pub async fn create(watchers: &Watchers, sandbox: &Sandbox, call: &mut Call) -> RpcResult<Value> {
    let watcher = start(watchers, sandbox, call).await?;
    Ok(json!({"watcherId": watchers.keep(sandbox, watcher)?}))
}

pub async fn drain(watchers: &Watchers, sandbox: &Sandbox, call: &mut Call) -> RpcResult<Vec<u8>> {
    let id = call.message::<WatchRequest>().await?.watcher_id;
    let (folder, changes) = watchers.poll(sandbox, &id).await?;
    let mut views = JsonArray::in_field("events");
    for change in changes {
        views.push(&view(&folder, change));
    }
    Ok(views.finish())
}

pub async fn remove(watchers: &Watchers, sandbox: &Sandbox, call: &mut Call) -> RpcResult<Value> {
    watchers.remove(sandbox, &call.message::<WatchRequest>().await?.watcher_id)?;
    Ok(json!({}))
}
