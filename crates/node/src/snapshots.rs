//! Snapshots and forks.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arenite_catalog::{IfTaken, Settings, Shelf, Snapshot, SourceSettings, State, Timer};
use arenite_common::{Context, Error, ErrorKind, Result, random_hex};
use arenite_image::Image;
use arenite_image::memory::Memory;
use arenite_image::store::Staging;
use tokio::task::{JoinSet, block_in_place};

use crate::copy::{Copy, CopyOptions, KeepMemory};
use crate::create::{NewSandbox, missing_snapshot};
use crate::events::Origin;
use crate::node::Node;
use crate::sandbox::Sandbox;

/// More than there are launchers, since each may wait for its start command.
const FORKS_AT_ONCE: usize = 32;

pub struct ForkRequest {
    pub count: usize,
    /// Each fork's name is this and a random ending. By default it is the fork's id.
    pub name_prefix: Option<String>,
    pub timeout: ForkTimeout,
    pub memory: KeepMemory,
}

#[derive(Clone, Copy)]
pub enum ForkTimeout {
    /// That of the source, from its beginning.
    Inherit,
    /// For a fork that the client which renews the source's timeout knows nothing of.
    None,
    Set(Duration),
}

/// The sandbox as it is now, under the name of the image that it began with, and what holds its layers.
async fn capture(sandbox: &Sandbox, options: CopyOptions) -> Result<(Snapshot, Vec<Staging>)> {
    let record = sandbox.record();
    let captured = async {
        let Copy { files, memory, memory_hold } = sandbox.copy(options).await?;
        let (staging, image) = files.await.step("copy the files")??;
        Ok::<_, Error>((image, memory, memory_hold.into_iter().chain([staging]).collect()))
    };
    let (mut image, memory, holds) = captured.await.map_err(|error| match sandbox.state() {
        State::Deleting => sandbox.gone(),
        _ => error.during(format_args!("take a snapshot of {:?}", record.name)),
    })?;
    if let Some((_, base)) = image.source.take() {
        image.name = base;
    }
    image.source = Some((record.name, image.name.clone()));
    image.created = SystemTime::now();
    image.digest = None;
    image.config.user = Some(record.settings.user.clone());
    Ok((Snapshot { image, memory, settings: Some(SourceSettings::of(record.settings)) }, holds))
}

fn settings_of_fork(mut settings: Settings, timeout: ForkTimeout) -> Settings {
    settings.published.clear();
    // Or it would answer to its source's names, and change what its source's peers hold.
    settings.group = None;
    settings.service = None;
    settings.life.paused_at = None;
    match timeout {
        ForkTimeout::Inherit => settings.life.renew_timeout(),
        ForkTimeout::Set(term) => settings.life.set_timeout(term),
        ForkTimeout::None => {
            settings.life.remove(Timer::Timeout);
            settings.life.remove(Timer::Retention);
            settings.life.wakes_on_use = false;
        }
    }
    settings
}

impl Node {
    /// Returns once the snapshot is safely on disk.
    pub async fn snapshot(
        &self,
        sandbox: &Sandbox,
        name: &str,
        replace: bool,
        memory: KeepMemory,
    ) -> Result<Snapshot> {
        let taken = || {
            ErrorKind::AlreadyExists
                .error(format!("snapshot {name:?} already exists; remove it, or choose another name"))
        };
        if !replace && self.find_snapshot(name).await.is_ok() {
            return Err(taken());
        }
        let stored = async {
            let (mut snapshot, holds) = capture(sandbox, CopyOptions { memory, is_durable: true }).await?;
            snapshot.image.name = name.into();
            let if_taken = if replace { IfTaken::Replace } else { IfTaken::Refuse };
            let stored =
                self.services.catalog.put_snapshot(self.workspace_name(), snapshot.clone(), if_taken, holds);
            stored.await.map_err(|error| match error.kind {
                ErrorKind::AlreadyExists => taken(),
                ErrorKind::Exhausted => error,
                _ => error.during("store the snapshot"),
            })?;
            Ok(snapshot)
        };
        let stored = stored.await;
        self.images().free_evicted_layers().await;
        if replace || stored.is_err() {
            self.images().collector().request();
        }
        stored
    }

    pub async fn find_snapshot(&self, name: &str) -> Result<Image> {
        Ok(self.describe_snapshot(name).await?.image)
    }

    /// By name.
    pub async fn describe_snapshots(&self) -> Result<Vec<Snapshot>> {
        self.services.catalog.snapshots(self.workspace_name()).await
    }

    /// By name.
    pub async fn snapshots(&self) -> Result<Vec<Image>> {
        self.services.catalog.images(self.workspace_name(), Shelf::Snapshots).await
    }

    /// Its layers go once no sandbox lies on them.
    pub async fn remove_snapshot(&self, name: &str) -> Result<()> {
        if !self.services.catalog.remove_image(self.workspace_name(), Shelf::Snapshots, name).await? {
            return Err(missing_snapshot(name));
        }
        self.images().collector().request();
        Ok(())
    }

    /// Makes sandboxes with the files, the memory and the settings of one: all that were asked for, or none.
    pub async fn fork(&self, sandbox: &Sandbox, request: ForkRequest) -> Result<Vec<Sandbox>> {
        let (node, sandbox) = (self.clone(), sandbox.clone());
        // A request that is dropped must not leave some of them.
        let fork = tokio::spawn(Origin::inherit(async move {
            let forks = async {
                let options = CopyOptions { memory: request.memory, is_durable: false };
                let (Snapshot { image, memory, .. }, holds) = capture(&sandbox, options).await?;
                let forks = node.add_forks(sandbox.record().settings, image.into(), memory, request).await;
                block_in_place(|| drop(holds));
                forks
            };
            let forks = forks.await;
            if forks.is_err() {
                node.images().collector().request();
            }
            forks
        }));
        fork.await.step("fork")?
    }

    async fn add_forks(
        &self,
        source: Settings,
        image: Arc<Image>,
        memory: Option<Memory>,
        request: ForkRequest,
    ) -> Result<Vec<Sandbox>> {
        let (mut creates, mut forks, mut failure) = (JoinSet::new(), Vec::new(), None);
        let mut left = request.count;
        loop {
            while left > 0 && failure.is_none() && creates.len() < FORKS_AT_ONCE {
                let new = NewSandbox {
                    name: request.name_prefix.as_ref().map(|prefix| format!("{prefix}{}", random_hex::<4>())),
                    id: None,
                    settings: settings_of_fork(source.clone(), request.timeout),
                    image: Some(image.clone()),
                    memory: memory.clone(),
                    needs_to_keep_all: None,
                    is_fork: true,
                    group_turn: None,
                };
                let node = self.clone();
                creates.spawn(Origin::inherit(async move { node.add(new).await }));
                left -= 1;
            }
            let Some(created) = creates.join_next().await else { break };
            match created.step("make a fork").flatten() {
                Ok(fork) => forks.push(fork),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        let Some(failure) = failure else { return Ok(forks) };
        for fork in forks {
            let _ = fork.delete().await;
        }
        Err(failure)
    }
}
