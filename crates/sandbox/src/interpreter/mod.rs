//! A code interpreter whose state lasts from one cell to the next.
//!
//! A context is one driver, which is a command of the agent's like any other, so it outlives the server.
//! Each cell gets its final answer from here, whatever the driver does.

mod cell;
mod driver;
mod drivers;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use arenite_common::{Error, ErrorKind, Result, lock};
use arenite_protocol::Stream;
use serde::{Deserialize, Serialize};
use tokio::sync::{OnceCell, mpsc};

use self::driver::Driver;
use crate::instance::{Instance, check_variable};
use crate::language::Language;

const MOST_CONTEXTS: usize = 64;
/// The three languages' own contexts are made even where there are that many.
const MOST_DRIVERS: usize = MOST_CONTEXTS + 3;
const LONGEST_CODE: usize = 8 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Context {
    /// A language's own context has that language's name.
    pub id: String,
    pub language: Language,
    pub cwd: String,
}

pub struct Cell {
    pub code: String,
    /// For this cell alone.
    pub env: BTreeMap<String, String>,
    /// From when its turn has come.
    pub timeout: Option<Duration>,
}

/// A value's forms, by media type. `text/plain` is always there, and what is binary is in base64.
pub type Formats = serde_json::Map<String, serde_json::Value>;

#[derive(Debug, Serialize, Deserialize)]
pub struct CellError {
    pub name: String,
    pub value: String,
    pub traceback: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CellStatus {
    Completed,
    Failed,
    TimedOut,
}

/// A cell has `Begun`, then any of the next three, and last `Ended`.
#[derive(Debug)]
pub enum CellEvent {
    /// With `restarted`, the context has lost its state since anyone was last told so.
    Begun {
        count: u64,
        restarted: bool,
    },
    Output {
        stream: Stream,
        text: String,
    },
    /// The `main` one is the value of the last expression.
    Result {
        main: bool,
        formats: Formats,
    },
    Error(CellError),
    Ended {
        status: CellStatus,
        restarted: bool,
    },
}

/// Dropping this interrupts the cell.
pub type CellEvents = mpsc::Receiver<CellEvent>;

struct Slot {
    context: Context,
    /// Cells take turns at this, in order.
    state: tokio::sync::Mutex<cell::State>,
    /// The driver's command, which can be killed without a turn.
    command: Mutex<Option<String>>,
}

impl Slot {
    fn new(context: Context, driver: Option<Driver>) -> Arc<Self> {
        let command = driver.as_ref().map(|driver| driver.command.clone()).into();
        Arc::new(Self { context, state: cell::State::new(driver).into(), command })
    }

    async fn kill(&self, instance: &Instance) {
        let command = lock(&self.command).take();
        if let Some(command) = command {
            driver::kill(instance, &command).await;
        }
    }
}

/// Of one running sandbox, oldest first. The agent is asked once for those of an earlier server.
#[derive(Default)]
pub(crate) struct Contexts(OnceCell<Mutex<Vec<Arc<Slot>>>>);

impl Instance {
    async fn slots(&self) -> Result<MutexGuard<'_, Vec<Arc<Slot>>>> {
        let adopt = async || {
            let found = Driver::find_all(self).await?.into_iter().take(MOST_DRIVERS);
            Ok::<_, Error>(Mutex::new(
                found.map(|(context, driver)| Slot::new(context, Some(driver))).collect(),
            ))
        };
        self.interpreter().0.get_or_try_init(adopt).await.map(lock)
    }

    /// A language's name gives its own context, which is made at its first use.
    async fn slot(&self, id: &str) -> Result<Arc<Slot>> {
        let (mut slots, language) = (self.slots().await?, Language::named(id));
        let id = language.map_or(id, |language| language.name());
        if let Some(slot) = slots.iter().find(|slot| slot.context.id == id) {
            return Ok(slot.clone());
        }
        let language = language
            .ok_or_else(|| ErrorKind::NotFound.error(format!("the sandbox has no context {id:?}")))?;
        let slot =
            Slot::new(Context { id: id.into(), language, cwd: self.workdir().display().to_string() }, None);
        slots.push(slot.clone());
        Ok(slot)
    }

    pub async fn contexts(&self) -> Result<Vec<Context>> {
        Ok(self.slots().await?.iter().map(|slot| slot.context.clone()).collect())
    }

    /// `cwd` is relative to the sandbox's working folder.
    pub async fn create_context(&self, language: Language, cwd: Option<&str>) -> Result<Context> {
        cwd.map_or(Ok(()), crate::paths::check)?;
        let cwd = cwd.map_or(self.workdir().into(), |cwd| self.workdir().join(cwd)).display().to_string();
        let slot = Slot::new(Context { id: arenite_common::random_hex::<16>(), language, cwd }, None);
        {
            let mut slots = self.slots().await?;
            if slots.len() >= MOST_CONTEXTS {
                return Err(ErrorKind::Exhausted
                    .error(format!("the sandbox has {MOST_CONTEXTS} contexts; delete one")));
            }
            slots.push(slot.clone());
        }
        let started = slot.state.lock().await.start(self, &slot).await;
        if started.is_err() {
            self.slots().await?.retain(|other| !Arc::ptr_eq(other, &slot));
        }
        started.map(|()| slot.context.clone())
    }

    /// Ends all that its cells have started.
    pub async fn delete_context(&self, id: &str) -> Result<()> {
        let slot = self.slot(id).await?;
        self.slots().await?.retain(|other| !Arc::ptr_eq(other, &slot));
        slot.kill(self).await;
        let mut state = slot.state.lock().await;
        state.deleted = true;
        slot.kill(self).await;
        Ok(())
    }

    /// A cell that is running ends with an error.
    pub async fn restart_context(&self, id: &str) -> Result<()> {
        let slot = self.slot(id).await?;
        slot.kill(self).await;
        let mut state = slot.state.lock().await;
        slot.kill(self).await;
        // A delete may have had its turn first, and nothing could then reach a new driver.
        if !state.deleted {
            *state = cell::State::new(None);
        }
        state.start(self, &slot).await
    }

    pub async fn accept_cell(&self, context: &str, cell: Cell) -> Result<Accepted> {
        if cell.code.contains('\0') || cell.code.len() > LONGEST_CODE {
            return Err(Error::invalid("a cell has no NUL character, and at most 8 MiB"));
        }
        cell.env.iter().try_for_each(|(name, value)| check_variable(name.as_ref(), value.as_ref()))?;
        let slot = self.slot(context).await?;
        let is_for_bash = |name: &str| {
            name.bytes().all(|byte| byte == b'_' || byte.is_ascii_alphanumeric())
                && !name.starts_with(char::is_numeric)
        };
        if let Some(name) =
            cell.env.keys().find(|name| slot.context.language == Language::Bash && !is_for_bash(name))
        {
            return Err(Error::invalid(format!(
                "bash cannot have a variable named {name:?}; use letters, digits and _, and no digit first"
            )));
        }
        Ok(Accepted { slot, cell })
    }
}

/// A cell that has been checked, and whose context has been found.
pub struct Accepted {
    slot: Arc<Slot>,
    pub cell: Cell,
}

impl Accepted {
    /// Keeps `instance` until the cell has ended.
    pub fn run(self, instance: impl Deref<Target = Instance> + Send + Sync + 'static) -> CellEvents {
        let (Self { slot, cell }, (sender, events)) = (self, mpsc::channel(4));
        tokio::spawn(async move { cell::run(&instance, &slot, cell, &sender).await });
        events
    }
}
