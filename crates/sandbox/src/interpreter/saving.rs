//! What is kept of each context along with a sandbox's memory, and how a restored sandbox gets its contexts back.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use arenite_common::{Error, Result, lock};
use arenite_image::memory::Memory;
use arenite_isolation::Restore;
use arenite_protocol::SaveContext;
use serde::{Deserialize, Serialize};

use super::driver;
use super::language::CellLanguage;
use super::table::{ContextEntry, Driver, History};
use super::types::Context;
use crate::instance::Instance;

/// How long a driver has to answer. One that runs a cell may be in a call that takes minutes.
const PATIENCE_IN_A_CELL: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(10);

/// This is part of the data format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedContext {
    pub context: Context,
    history: History,
    pub state: SavedState,
    /// The rest is known only while it is being saved. This is the id of its driver, if that has any state.
    #[serde(skip)]
    pub driver: Option<String>,
    #[serde(skip)]
    pub is_busy: bool,
    /// What its saved state lacks.
    #[serde(skip)]
    pub losses: Vec<String>,
    /// Why it has no saved state.
    #[serde(skip)]
    pub lost_because: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SavedState {
    None,
    /// The path is within the memory's layer.
    File {
        path: String,
        is_root: bool,
    },
    /// Its driver, if it has one, is among the saved processes.
    Running,
}

impl SavedContext {
    pub fn can_be_held(&self) -> bool {
        self.driver.is_some() && self.context.language == CellLanguage::Python
    }

    pub fn save_request(&self, memory_folders: Vec<PathBuf>) -> SaveContext {
        let patience = if self.is_busy { PATIENCE_IN_A_CELL } else { PATIENCE };
        SaveContext { command: self.driver.clone().unwrap_or_default(), patience, memory_folders }
    }

    /// For one whose state was lost before the save.
    pub fn note_end_of_driver(&mut self) {
        self.driver = None;
        self.history.cell_count = 0;
        self.history.has_unreported_restart = true;
    }

    /// Notes what its next cell is to be told, which includes what the whole sandbox has lost. Returns the context's
    /// own losses. `failure` is why nothing at all was saved.
    pub fn settle(&mut self, failure: Option<&str>, sandbox_losses: &[String]) -> Vec<String> {
        self.history.add_losses(sandbox_losses.iter().cloned());
        if self.driver.is_some() && self.state == SavedState::None {
            let why = self.lost_because.take().or(failure.map(Into::into));
            return vec![self.lose(why.as_deref().unwrap_or("only Python contexts can be saved"))];
        }
        if self.is_busy && self.state == SavedState::Running {
            self.losses.push("the cell that was running, which the next one interrupts".into());
        }
        self.history.add_losses(self.losses.iter().cloned());
        self.losses.iter().map(|loss| format!("in the context {:?}, {loss}", self.context.id)).collect()
    }

    /// Returns the loss, in words for the user.
    fn lose(&mut self, why: &str) -> String {
        let loss = format!("the state of the context {:?}, since {why}", self.context.id);
        self.history.cell_count = 0;
        self.history.has_unreported_restart = true;
        self.history.add_losses([loss.clone()]);
        loss
    }
}

impl Instance {
    pub(crate) async fn contexts_to_save(&self) -> Result<Vec<SavedContext>> {
        let mut saved = Vec::new();
        for entry in self.context_entries().await?.iter() {
            let history = lock(&entry.history).clone();
            let has_state = history.cell_count > 0 || entry.was_adopted;
            saved.push(SavedContext {
                context: entry.context.clone(),
                history,
                state: SavedState::None,
                driver: if has_state { lock(&entry.command).clone() } else { None },
                is_busy: entry.state.try_lock().is_err(),
                losses: Vec::new(),
                lost_because: None,
            });
        }
        Ok(saved)
    }

    /// For a sandbox that has just been launched from `memory`. Returns all that it lacks, in words for the user.
    pub async fn restore_contexts(&self, memory: &Memory) -> Result<Vec<String>> {
        let mut not_carried = memory.not_carried.clone();
        let mut running = Vec::new();
        match &memory.failure {
            Some(why) if memory.has_all_processes => not_carried.push(format!("its processes ({why})")),
            None if memory.has_all_processes => running = driver::find_all(self).await?,
            _ => {}
        }
        let mut entries = Vec::new();
        for description in &memory.contexts {
            let Ok(mut saved) = SavedContext::deserialize(description) else { continue };
            let restored = match (&saved.state, &memory.failure) {
                (SavedState::None, _) => Ok(None),
                (_, Some(why)) => Err(Error::invalid(why)),
                (SavedState::Running, None) => {
                    let index = running.iter().position(|(context, _)| context.id == saved.context.id);
                    Ok(index.map(|index| running.remove(index).1))
                }
                (SavedState::File { path, is_root }, None) => {
                    self.restore_driver(&saved.context, path, *is_root).await.map(Some)
                }
            };
            let driver = restored.unwrap_or_else(|error| {
                not_carried.push(saved.lose(&error.message));
                None
            });
            entries.push(ContextEntry::with_history(saved.context, driver, saved.history));
        }
        // These were made while the sandbox was being saved.
        entries.extend(running.into_iter().map(|(context, driver)| ContextEntry::new(context, Some(driver))));
        let _ = self.context_table().0.set(Mutex::new(entries));
        Ok(not_carried)
    }

    async fn restore_driver(&self, context: &Context, path: &str, is_root: bool) -> Result<Driver> {
        let mut user = None;
        if is_root && self.facts().layout.user.uid != 0 {
            user = Some(
                self.sudo_account()
                    .ok_or_else(|| Error::invalid("it ran as root, and the sandbox has no sudo"))?,
            );
        }
        driver::restore(self, context, user, Path::new(Restore::MOUNT_POINT).join(path)).await
    }
}
