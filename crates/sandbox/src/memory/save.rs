//! Saves a running sandbox's memory. Its files have to be copied at the same moment, so the work has steps:
//!
//! ```text
//! begin ──► hold_contexts ──► the caller pauses it ──► save_processes ──► finish ──► release
//! ```

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arenite_common::{Context, Error, ErrorKind, Result, blocking, on_disk};
use arenite_image::Layer;
use arenite_image::memory::Memory;
use arenite_image::store::{Staging, Store};
use arenite_isolation::{Ability, Area, Restore};
use arenite_protocol::{HeldContext, Survey};
use tokio::task::{JoinSet, block_in_place};

use super::draft::{CONTEXTS, Draft};
use super::losses::{self, shown};
use super::saver::Saver;
use crate::disk::{self, DiskMonitor};
use crate::instance::{Hold, Instance};
use crate::interpreter::{CellLanguage, SavedContext, SavedState};
use crate::warm::cache::{Group, MOUNT_POINT as WARM_MOUNT_POINT};

const OLD_AGENT: &str = "the sandbox was started by an earlier version of arenite";

const MOST_EARLIER_FILES: usize = 256;

pub struct SaveOptions {
    pub store: Store,
    pub disk: Arc<DiskMonitor>,
    /// The memory has to fit in this area's limit, beside its files.
    pub rootfs: Area,
    pub disk_limit: u64,
    /// The layer that the sandbox was restored from.
    pub restored_from: Option<Layer>,
    /// Whether to fail where the back end could carry something, and does not.
    pub is_required: bool,
    /// Whether it must survive a power cut.
    pub is_durable: bool,
    /// Whether the same sandbox is to go on from it, as if it had never stopped.
    pub is_suspend: bool,
    /// Whether its processes end once they have been saved.
    pub is_ending: bool,
}

pub struct PendingMemory {
    instance: Instance,
    options: SaveOptions,
    survey: Survey,
    /// An agent of an earlier version cannot say what runs.
    has_old_agent: bool,
    contexts: Vec<SavedContext>,
    /// Why the back end has not saved every process, though it usually can.
    failure: Option<String>,
    has_all_processes: bool,
    draft: Option<Draft>,
    /// Each with the index of its context.
    savers: Vec<(usize, Saver)>,
}

impl PendingMemory {
    /// Only looks. The sandbox may be paused.
    pub async fn begin(instance: &Instance, options: SaveOptions) -> Result<Self> {
        instance.facts().backend.require(Ability::SavedContexts)?;
        let contexts = instance.contexts_to_save().await?;
        let mut failure = None;
        let survey = match instance.survey().await {
            Err(error) if error.kind == ErrorKind::Invalid => {
                failure = Some(OLD_AGENT.to_owned());
                Survey::default()
            }
            survey => survey?,
        };
        let has_old_agent = failure.is_some();
        if instance.facts().backend.can(Ability::SavedProcesses)
            && let Err(error) = instance.can_save_processes()
        {
            failure = Some(error.message);
        }
        if options.is_required
            && let Some(why) = failure
        {
            return Err(Error::invalid(format!("its memory cannot be saved: {why}")));
        }
        let (instance, savers) = (instance.clone(), Vec::new());
        Ok(Self {
            instance,
            options,
            survey,
            has_old_agent,
            contexts,
            failure,
            has_all_processes: false,
            draft: None,
            savers,
        })
    }

    fn saves_processes(&self) -> bool {
        self.instance.facts().backend.can(Ability::SavedProcesses)
    }

    /// Whether the sandbox has no context, and nothing else in memory.
    fn is_empty(&self) -> bool {
        self.contexts.is_empty() && self.survey.process_count == 0 && !self.survey.has_files_in_dev_shm
    }

    /// Whether there is anything of which at least a trace can be saved.
    pub fn is_worth_saving(&self) -> bool {
        if self.saves_processes() { !self.is_empty() } else { !self.contexts.is_empty() }
    }

    /// Whether it is known by now that a restored sandbox would lack something.
    pub fn loses_anything(&self) -> bool {
        let is_busy = self.contexts.iter().any(|context| context.is_busy);
        if is_busy || self.failure.is_some() {
            return true;
        }
        let is_lost = |context: &SavedContext| {
            !context.losses.is_empty()
                || context.lost_because.is_some()
                || (context.driver.is_some() && context.context.language != CellLanguage::Python)
        };
        !self.saves_processes()
            && (!losses::of_sandbox(&self.survey).is_empty() || self.contexts.iter().any(is_lost))
    }

    /// If so, the sandbox must not be paused during [`Self::hold_contexts`].
    pub fn has_contexts_to_hold(&self) -> bool {
        !self.saves_processes()
            && self.failure.is_none()
            && self.contexts.iter().any(SavedContext::can_be_held)
    }

    /// Stops each Python context where it is, and begins to write its file.
    pub async fn hold_contexts(&mut self) -> Result<()> {
        // This measures the sandbox's files, for which nothing should stand still.
        if self.has_contexts_to_hold() || self.has_processes_to_save() {
            self.draft().await?;
        }
        if !self.has_contexts_to_hold() {
            return Ok(());
        }
        let memory_folders = vec![WARM_MOUNT_POINT.into(), Path::new(Restore::MOUNT_POINT).join(CONTEXTS)];
        let mut holds = JoinSet::new();
        for (index, context) in self.contexts.iter().enumerate().filter(|(_, context)| context.can_be_held())
        {
            let (instance, request) = (self.instance.clone(), context.save_request(memory_folders.clone()));
            holds.spawn(async move { (index, instance.hold_context(request).await) });
        }
        while let Some(joined) = holds.join_next().await {
            let (index, outcome) = joined.step("save a context")?;
            match outcome? {
                Hold::Held(held, socket, early) => self.receive_context(index, held, socket, early).await?,
                Hold::Failed(why) => self.lose_context(index, shown(&why))?,
                Hold::DriverHasEnded => self.contexts[index].note_end_of_driver(),
            }
        }
        Ok(())
    }

    fn lose_context(&mut self, index: usize, why: String) -> Result<()> {
        let context = &mut self.contexts[index];
        if self.options.is_required {
            let id = &context.context.id;
            return Err(ErrorKind::WrongState.error(format!("the context {id:?} cannot be saved: {why}")));
        }
        context.state = SavedState::None;
        context.lost_because = Some(why);
        Ok(())
    }

    async fn wait_for_contexts(&mut self) -> Result<()> {
        for (index, mut saver) in std::mem::take(&mut self.savers) {
            match saver.wait_for_file().await {
                Ok(()) => self.savers.push((index, saver)),
                Err(error) if error.kind == ErrorKind::Interrupted => {
                    if let (SavedState::File { path, .. }, Some(draft)) =
                        (&self.contexts[index].state, &self.draft)
                    {
                        on_disk(|| fs::remove_file(draft.folder.join(path)))?;
                    }
                    self.lose_context(index, error.message)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn receive_context(
        &mut self,
        index: usize,
        held: HeldContext,
        socket: tokio::net::UnixStream,
        early: Vec<u8>,
    ) -> Result<()> {
        self.options.disk.check_room_for(held.saved_bytes)?;
        let (file, path) = self.draft().await?.add_context_file(held.saved_bytes)?;
        for (inside, inode) in held.earlier_files.iter().take(MOST_EARLIER_FILES) {
            let source = self.host_path_of(inside).unwrap_or_default();
            if !self.draft().await?.link(&source, *inode)? {
                let why = "a memory file that a context started from has just been replaced; try again";
                return Err(ErrorKind::Interrupted.error(why));
            }
        }
        let saver = Saver::start(socket, early, held.saved_bytes, file, self.options.is_durable);
        self.savers.push((index, saver.step("save a context")?));
        let context = &mut self.contexts[index];
        context.state = SavedState::File { path, is_root: held.user.uid == 0 };
        context.losses = losses::of_context(&held.lost);
        Ok(())
    }

    /// For a memory file that the sandbox has been given.
    fn host_path_of(&self, inside: &Path) -> Option<PathBuf> {
        let folder = if inside.starts_with(WARM_MOUNT_POINT) {
            Group(self.instance.facts().warm_group.clone()?).files()
        } else {
            self.options.store.files(self.options.restored_from.as_ref()?).join(CONTEXTS)
        };
        Some(folder.join(inside.file_name()?))
    }

    fn has_processes_to_save(&self) -> bool {
        self.saves_processes() && self.failure.is_none() && (self.options.is_suspend || !self.is_empty())
    }

    /// For a sandbox that is paused.
    pub async fn save_processes(&mut self) -> Result<()> {
        if !self.has_processes_to_save() {
            return Ok(());
        }
        let (instance, free) = (self.instance.clone(), self.options.disk.room()?);
        let SaveOptions { is_required, is_ending, .. } = self.options;
        let draft = self.draft().await?;
        match instance.save_processes(&draft.folder, draft.room.min(free), is_ending).await {
            Ok(()) => self.has_all_processes = true,
            Err(error) if error.kind == ErrorKind::Exhausted && draft.room < free => {
                return Err(draft.over_limit());
            }
            Err(error) if error.kind == ErrorKind::Exhausted || is_required => return Err(error),
            Err(error) => {
                block_in_place(|| self.draft = None);
                self.failure = Some(error.message);
            }
        }
        Ok(())
    }

    async fn draft(&mut self) -> Result<&mut Draft> {
        let draft = match self.draft.take() {
            Some(draft) => draft,
            None => {
                let used = disk::measure(&self.options.rootfs, disk::skipped_folders(true)).await?.bytes;
                on_disk(|| Draft::new(&self.options.store, self.options.disk_limit.saturating_sub(used)))?
            }
        };
        Ok(self.draft.insert(draft))
    }

    /// Makes the layer. Also returns what keeps that from the collector. The contexts still stand still.
    pub async fn finish(&mut self) -> Result<(Memory, Option<Staging>)> {
        self.wait_for_contexts().await?;
        let mut memory = self.describe();
        if !self.savers.is_empty() {
            memory.clocks = self.instance.clocks().await?;
        }
        if self.options.is_suspend && self.failure.is_none() {
            self.draft().await?;
            memory.boot_id = Some(self.survey.boot_id.clone()).filter(|id| is_uuid(id));
        } else if self.savers.is_empty() && !self.has_all_processes {
            return Ok((memory, None));
        }
        let Some(draft) = self.draft.take() else { return Ok((memory, None)) };
        let is_durable = self.options.is_durable;
        let (layer, files, staging) = blocking(move || draft.finish(is_durable)).await?;
        Ok((Memory { layer: Some(layer), files, ..memory }, Some(staging)))
    }

    /// In place of [`Self::finish`], after a failure: only what has been lost, and why.
    pub fn give_up(mut self, why: String) -> Memory {
        self.has_all_processes = false;
        for context in &mut self.contexts {
            context.state = SavedState::None;
        }
        self.failure = Some(why);
        self.describe()
    }

    /// Lets the contexts go on.
    pub async fn release(&mut self) {
        for (_, saver) in self.savers.drain(..) {
            saver.release().await;
        }
    }

    /// For a sandbox that is about to end. A context that ran on would no longer be the one that was saved.
    pub async fn keep_contexts_from_running(&self) {
        for (_, saver) in &self.savers {
            saver.keep_from_running().await;
        }
    }

    fn describe(&self) -> Memory {
        let mut general = if self.has_all_processes { Vec::new() } else { losses::of_sandbox(&self.survey) };
        if self.saves_processes()
            && let Some(why) = &self.failure
        {
            for loss in &mut general {
                *loss = format!("{loss}, since {why}");
            }
        }
        if self.has_old_agent {
            general.push(format!("any processes, since {OLD_AGENT}"));
        }
        let mut memory = Memory {
            has_all_processes: self.has_all_processes,
            last_pid: self.survey.last_pid,
            not_carried: general.clone(),
            ..Memory::default()
        };
        for mut context in self.contexts.iter().cloned() {
            if self.has_all_processes {
                context.state = SavedState::Running;
            }
            memory.not_carried.extend(context.settle(self.failure.as_deref(), &general));
            memory.contexts.push(serde_json::json!(context));
        }
        memory
    }
}

fn is_uuid(text: &str) -> bool {
    text.len() == 36 && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}
