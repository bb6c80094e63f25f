//! Watches of folders: as a stream, or kept here for a client that polls.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use arenite_common::ErrorKind;
use arenite_node::Sandbox;
use arenite_sandbox::{Change, ChangeKind, Files};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::connect::{Call, Code, Messages, RpcError, RpcResult};
use super::entries::{self, JsonArray};

/// Of one sandbox. Each is a process in there.
const MOST_WATCHERS: usize = 64;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Wishes {
    path: String,
    recursive: bool,
    #[serde(alias = "include_entry")]
    include_entry: bool,
    #[serde(alias = "watcher_id")]
    watcher_id: String,
}

struct Watch {
    files: Files,
    path: PathBuf,
    _place: OwnedSemaphorePermit,
}

impl Watch {
    async fn begin(call: &mut Call, place: OwnedSemaphorePermit) -> RpcResult<Self> {
        let Wishes { path, recursive, include_entry, .. } = call.message().await?;
        let (path, mut files) = (
            entries::resolve(&call.session, &call.user, &path)?,
            entries::open(&call.session, &call.user).await?,
        );
        files.watch(&path, recursive, include_entry).await?;
        Ok(Self { files, path, _place: place })
    }

    async fn events(&mut self, wait: bool) -> RpcResult<impl Iterator<Item = Value> + use<>> {
        let folder = self.path.clone();
        let view = move |Change { name, kind, entry }| {
            let kind = match kind {
                ChangeKind::Created => "EVENT_TYPE_CREATE",
                ChangeKind::Written => "EVENT_TYPE_WRITE",
                ChangeKind::Removed => "EVENT_TYPE_REMOVE",
                ChangeKind::RenamedAway => "EVENT_TYPE_RENAME",
                ChangeKind::Attributes => "EVENT_TYPE_CHMOD",
            };
            let mut view = json!({"name": String::from_utf8_lossy(&name), "type": kind});
            entry.inspect(|entry| {
                view["entry"] = entries::view(&folder.join(OsStr::from_bytes(&name)), entry)
            });
            view
        };
        Ok(self.files.changes(wait).await?.into_iter().map(view))
    }
}

/// A sandbox's watchers, by their ids, and the start of the sandbox that they belong to.
struct Kept {
    sandbox: Sandbox,
    started: Option<SystemTime>,
    watches: HashMap<String, Arc<tokio::sync::Mutex<Watch>>>,
    /// Each watch, polled or streamed, takes one.
    places: Arc<Semaphore>,
}

/// By the sandbox's id.
#[derive(Default)]
pub struct Watchers(Mutex<HashMap<String, Kept>>);

impl Watchers {
    fn all(&self) -> MutexGuard<'_, HashMap<String, Kept>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn place(&self, sandbox: &Sandbox) -> RpcResult<OwnedSemaphorePermit> {
        let (record, mut all) = (sandbox.record(), self.all());
        all.retain(|_, kept| {
            kept.sandbox.instance().is_some() && kept.sandbox.record().started == kept.started
        });
        let places = Semaphore::new(MOST_WATCHERS).into();
        let kept =
            Kept { sandbox: sandbox.clone(), started: record.started, watches: HashMap::new(), places };
        let place = all.entry(record.id).or_insert(kept).places.clone().try_acquire_owned();
        Ok(place.map_err(|_| {
            ErrorKind::Exhausted.error(format!("the sandbox has {MOST_WATCHERS} watchers; stop one"))
        })?)
    }

    pub async fn stream(&self, sandbox: &Sandbox, call: &mut Call) -> RpcResult<Messages> {
        let batches =
            stream::try_unfold(Watch::begin(call, self.place(sandbox)?).await?, async |mut watch| {
                let events = watch.events(true).await?.map(|event| Ok(json!({"filesystem": event})));
                Ok::<_, RpcError>(Some((stream::iter(events), watch)))
            });
        Ok(stream::iter([Ok(json!({"start": {}}))]).chain(batches.try_flatten()).boxed())
    }

    pub async fn create(&self, sandbox: &Sandbox, call: &mut Call) -> RpcResult<Value> {
        let (watch, id) =
            (Watch::begin(call, self.place(sandbox)?).await?, arenite_common::random_hex::<8>());
        let mut all = self.all();
        let kept = all.get_mut(&sandbox.record().id).ok_or_else(|| unknown(&id))?;
        kept.watches.insert(id.clone(), Arc::new(watch.into()));
        Ok(json!({"watcherId": id}))
    }

    pub async fn drain(&self, sandbox: &Sandbox, call: &mut Call) -> RpcResult<Vec<u8>> {
        let id = call.message::<Wishes>().await?.watcher_id;
        let watch = self.all().get(&sandbox.record().id).and_then(|kept| kept.watches.get(&id).cloned());
        let watch = watch.ok_or_else(|| unknown(&id))?;
        // A request that is dropped must not leave half an answer for the next.
        let events = tokio::spawn(async move { watch.lock().await.events(false).await });
        let mut views = JsonArray::in_field("events");
        for event in events.await.map_err(|_| unknown(&id))?? {
            views.push(&event);
        }
        Ok(views.finish())
    }

    pub async fn remove(&self, sandbox: &Sandbox, call: &mut Call) -> RpcResult<Value> {
        let id = call.message::<Wishes>().await?.watcher_id;
        let removed = self.all().get_mut(&sandbox.record().id).and_then(|kept| kept.watches.remove(&id));
        removed.map(|_| json!({})).ok_or_else(|| unknown(&id))
    }
}

fn unknown(id: &str) -> RpcError {
    Code::NOT_FOUND
        .error(format!("there is no watcher {id:?}; watchers end when the sandbox or the server restarts"))
}
