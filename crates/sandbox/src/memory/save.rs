//! Saves a running sandbox's memory. Its files have to be copied at the same moment, so the work has steps:
//!
//! ```text
//! begin ──► hold_contexts ──► the caller pauses it ──► save_processes ──► finish ──► release
//! ```

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arenite_common::units::show_size;
use arenite_common::{Context, Error, ErrorKind, Result, blocking, on_disk};
use arenite_image::memory::{Memory, MemoryFile};
use arenite_image::store::{Staging, Store};
use arenite_image::{Layer, random_name};
use arenite_isolation::{Ability, Area, Restore};
use arenite_protocol::{HeldContext, Survey};
use tokio::task::JoinSet;

use super::checksums;
use super::saver::Saver;
use crate::disk::{self, DiskMonitor};
use crate::instance::{Hold, Instance};
use crate::interpreter::{CellLanguage, SavedContext, SavedState};
use crate::warm::cache::{Group, MOUNT_POINT as WARM_MOUNT_POINT};

/// The layer's folder for the files of contexts. It cannot be listed inside, so no user finds another's.
const CONTEXTS: &str = "contexts";

const MOST_LOSSES: usize = 12;
const LONGEST_LOSS: usize = 300;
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
    contexts: Vec<SavedContext>,
    /// Why the back end has not saved every process, though it usually can.
    failure: Option<String>,
    has_all_processes: bool,
    draft: Option<Draft>,
    /// Each with the index of its context.
    savers: Vec<(usize, Saver)>,
}

/// The layer so far.
struct Draft {
    staging: Staging,
    folder: PathBuf,
    /// How many more bytes the sandbox's disk limit allows.
    room: u64,
}

impl PendingMemory {
    /// Only looks. The sandbox may be paused.
    pub async fn begin(instance: &Instance, options: SaveOptions) -> Result<Self> {
        instance.facts().backend.require(Ability::SavedContexts)?;
        let contexts = instance.contexts_to_save().await?;
        let mut failure = None;
        let survey = match instance.survey().await {
            Err(error) if error.kind == ErrorKind::Invalid => {
                failure = Some("the sandbox was started by an earlier version of arenite".into());
                Survey::default()
            }
            survey => survey?,
        };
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
    pub fn is_empty(&self) -> bool {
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
        !self.saves_processes() && (!self.general_losses().is_empty() || self.contexts.iter().any(is_lost))
    }

    /// If so, the sandbox must not be paused during [`Self::hold_contexts`].
    pub fn has_contexts_to_hold(&self) -> bool {
        !self.saves_processes()
            && self.failure.is_none()
            && self.contexts.iter().any(SavedContext::can_be_held)
    }

    /// Stops each Python context where it is, and begins to write its file.
    pub async fn hold_contexts(&mut self) -> Result<()> {
        if !self.has_contexts_to_hold() {
            return Ok(());
        }
        self.draft().await?;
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
        let folder = self.draft().await?.folder.join(CONTEXTS);
        let name = random_name();
        let (file, linked_bytes) = on_disk(|| {
            fs::create_dir_all(&folder)?;
            fs::set_permissions(&folder, Permissions::from_mode(0o711))?;
            let linked_bytes = self.link_earlier_files(&held, &folder)?;
            Ok((File::create_new(folder.join(&name))?, linked_bytes))
        })?;
        self.take_room(held.saved_bytes.saturating_add(linked_bytes)).await?;
        self.options.disk.check_room_for(held.saved_bytes)?;
        let saver = Saver::start(socket, early, held.saved_bytes, file, self.options.is_durable);
        self.savers.push((index, saver.step("save a context")?));

        let context = &mut self.contexts[index];
        context.state = SavedState::File { path: format!("{CONTEXTS}/{name}"), is_root: held.user.uid == 0 };
        context.losses = held.lost.iter().take(MOST_LOSSES).map(|loss| shown(loss)).collect();
        if held.lost.len() > MOST_LOSSES {
            context.losses.push(format!("{} more sockets or descriptors", held.lost.len() - MOST_LOSSES));
        }
        Ok(())
    }

    /// Returns the size of those that were not there yet.
    fn link_earlier_files(&self, held: &HeldContext, folder: &Path) -> io::Result<u64> {
        let unknown =
            || io::Error::other("a memory file that a context was restored from has just been replaced");
        let mut bytes = 0;
        for (inside, inode) in held.earlier_files.iter().take(MOST_EARLIER_FILES) {
            let source_folder = if inside.starts_with(WARM_MOUNT_POINT) {
                self.instance.facts().warm_group.clone().map(|group| Group(group).files())
            } else {
                self.options
                    .restored_from
                    .as_ref()
                    .map(|layer| self.options.store.files(layer).join(CONTEXTS))
            };
            let (Some(source_folder), Some(name)) = (source_folder, inside.file_name()) else {
                return Err(unknown());
            };
            let link = folder.join(name);
            let is_new = !link.exists();
            if is_new {
                fs::hard_link(source_folder.join(name), &link).map_err(|_| unknown())?;
            }
            let found = link.symlink_metadata()?;
            if !found.is_file() || found.ino() != *inode {
                return Err(unknown());
            }
            if is_new {
                bytes += found.len();
            }
        }
        Ok(bytes)
    }

    /// For a sandbox that is paused.
    pub async fn save_processes(&mut self) -> Result<()> {
        let is_needed = self.options.is_suspend || !self.is_empty();
        if !self.saves_processes() || self.failure.is_some() || !is_needed {
            return Ok(());
        }
        let (folder, room) = self.draft().await.map(|draft| (draft.folder.clone(), draft.room))?;
        let free = self.options.disk.room()?;
        match self.instance.save_processes(&folder, room.min(free), self.options.is_ending).await {
            Ok(()) => self.has_all_processes = true,
            Err(error) if error.kind == ErrorKind::Exhausted && room < free => return Err(over_limit(room)),
            Err(error) if error.kind == ErrorKind::Exhausted || self.options.is_required => {
                return Err(error);
            }
            Err(error) => {
                on_disk(|| {
                    drop(self.draft.take());
                    Ok(())
                })?;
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
                let staging = on_disk(|| self.options.store.stage())?;
                let folder = staging.fresh_path();
                on_disk(|| {
                    fs::create_dir(&folder)?;
                    fs::set_permissions(&folder, Permissions::from_mode(0o755))
                })?;
                Draft { staging, folder, room: self.options.disk_limit.saturating_sub(used) }
            }
        };
        Ok(self.draft.insert(draft))
    }

    async fn take_room(&mut self, bytes: u64) -> Result<()> {
        let draft = self.draft().await?;
        draft.room = draft.room.checked_sub(bytes).ok_or_else(|| over_limit(draft.room))?;
        Ok(())
    }

    /// Makes the layer. Also returns what keeps that from the collector. The contexts still stand still.
    pub async fn finish(&mut self) -> Result<(Memory, Option<Staging>)> {
        self.wait_for_contexts().await?;
        let mut memory = self.describe();
        if self.options.is_suspend && self.failure.is_none() {
            self.draft().await?;
            memory.boot_id = Some(self.survey.boot_id.clone()).filter(|id| is_uuid(id));
        } else if self.savers.is_empty() && !self.has_all_processes {
            return Ok((memory, None));
        }
        let Some(Draft { mut staging, folder, .. }) = self.draft.take() else { return Ok((memory, None)) };
        let is_durable = self.options.is_durable;
        blocking(move || {
            memory.files = list_files(&folder, "".as_ref(), is_durable)?;
            let layer = Layer { id: random_name(), bytes: memory.files.iter().map(|file| file.bytes).sum() };
            if is_durable {
                staging.add(&folder, &layer)?;
            } else {
                staging.add_unsynced(&folder, &layer)?;
            }
            memory.layer = Some(layer);
            Ok((memory, Some(staging)))
        })
        .await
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

    fn general_losses(&self) -> Vec<String> {
        let mut losses = Vec::new();
        let Survey { process_count, process_names, .. } = &self.survey;
        let mut names: Vec<_> =
            process_names.iter().take(MOST_LOSSES).map(|name| format!("`{}`", shown(name))).collect();
        if *process_count as usize > names.len() {
            names.push("and others".into());
        }
        match process_count {
            0 => {}
            1 => losses.push(format!("the process {}", names.join(", "))),
            _ => losses.push(format!("{process_count} processes: {}", names.join(", "))),
        }
        if self.survey.has_files_in_dev_shm {
            losses.push("the files in /dev/shm".into());
        }
        losses
    }

    fn describe(&self) -> Memory {
        let mut general = if self.has_all_processes { Vec::new() } else { self.general_losses() };
        if self.saves_processes()
            && let Some(why) = &self.failure
        {
            for loss in &mut general {
                *loss = format!("{loss}, since {why}");
            }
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

fn over_limit(room: u64) -> Error {
    ErrorKind::Exhausted.error(format!(
        "its memory does not fit in the {} that its disk limit leaves; raise that limit, or keep only its files",
        show_size(room)
    ))
}

/// For text from a sandbox.
fn shown(text: &str) -> String {
    text.chars().take(LONGEST_LOSS).map(|letter| if letter.is_control() { ' ' } else { letter }).collect()
}

fn is_uuid(text: &str) -> bool {
    text.len() == 36 && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

/// Those in the folder `within` the layer, and below it.
fn list_files(layer: &Path, within: &Path, is_durable: bool) -> io::Result<Vec<MemoryFile>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(layer.join(within))? {
        let entry = entry?;
        let path = within.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            files.extend(list_files(layer, &path, is_durable)?);
            continue;
        }
        let (bytes, checksum) = checksums::of(&entry.path())?;
        if is_durable {
            File::open(entry.path())?.sync_all()?;
        }
        files.push(MemoryFile { path: path.to_string_lossy().into(), bytes, checksum });
    }
    if is_durable {
        File::open(layer.join(within))?.sync_all()?;
    }
    Ok(files)
}
