//! Makes, finds, restarts and deletes a sandbox's contexts, and accepts cells for them.

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard};

use arenite_common::{Error, ErrorKind, Result, lock};
use tokio::sync::mpsc;

use super::language::CellLanguage;
use super::observer::CellObserver;
use super::table::{ContextEntry, ContextState, History};
use super::types::{Cell, CellEvents, Context};
use super::{cell, driver, kernels};
use crate::environment::check_variable;
use crate::instance::Instance;

const MAX_CONTEXTS: usize = 64;
/// The default contexts of Arenite's four own languages are made even where there are that many.
const MAX_DRIVERS: usize = MAX_CONTEXTS + 4;
const MAX_CODE_BYTES: usize = 8 << 20;

impl Instance {
    pub(super) async fn context_entries(&self) -> Result<MutexGuard<'_, Vec<Arc<ContextEntry>>>> {
        let adopt = async || {
            let found = driver::find_all(self).await?.into_iter().take(MAX_DRIVERS);
            let entries = found.map(|(context, driver)| ContextEntry::new(context, Some(driver)));
            Ok::<_, Error>(Mutex::new(entries.collect()))
        };
        Ok(lock(self.context_table().0.get_or_try_init(adopt).await?))
    }

    /// The name of one of Arenite's own languages gives its default context, which is made at its first use.
    async fn find_context(&self, id: &str) -> Result<Arc<ContextEntry>> {
        let mut entries = self.context_entries().await?;
        let language = CellLanguage::named(id);
        let is_language = !matches!(language, CellLanguage::Kernel(_));
        let id = if is_language { language.name() } else { id };
        if let Some(entry) = entries.iter().find(|entry| entry.context.id == id) {
            return Ok(entry.clone());
        }
        if !is_language {
            return Err(ErrorKind::NotFound.error(format!("the sandbox has no context {id:?}")));
        }
        let entry = ContextEntry::new(self.default_context(language), None);
        entries.push(entry.clone());
        Ok(entry)
    }

    /// Describes it, whether or not it has been made.
    pub fn default_context(&self, language: CellLanguage) -> Context {
        let cwd = self.workdir().display().to_string();
        Context { id: language.name().into(), language, cwd, kernel: None }
    }

    /// The id of a language's default context. For a kernel, this makes the context.
    pub async fn default_context_id(&self, language: &CellLanguage) -> Result<String> {
        let CellLanguage::Kernel(wanted) = language else { return Ok(language.name().into()) };
        for entry in self.context_entries().await?.iter() {
            let is_default = entry.context.id == entry.context.language.name();
            if is_default && (entry.context.id == *wanted || lock(&entry.aliases).contains(wanted)) {
                return Ok(entry.context.id.clone());
            }
        }
        let (language, kernel) = kernels::find(self, wanted).await?;
        let context = Context { kernel: Some(kernel), ..self.default_context(language) };
        let id = context.id.clone();
        let mut entries = self.context_entries().await?;
        let entry = match entries.iter().find(|entry| entry.context.id == id) {
            Some(entry) => entry.clone(),
            None => add_context(&mut entries, context)?,
        };
        lock(&entry.aliases).insert(wanted.clone());
        Ok(id)
    }

    async fn forget_context(&self, entry: &Arc<ContextEntry>) -> Result<()> {
        self.context_entries().await?.retain(|other| !Arc::ptr_eq(other, entry));
        Ok(())
    }

    pub async fn contexts(&self) -> Result<Vec<Context>> {
        Ok(self.context_entries().await?.iter().map(|entry| entry.context.clone()).collect())
    }

    /// `cwd` is relative to the sandbox's working folder.
    pub async fn create_context(&self, language: CellLanguage, cwd: Option<&str>) -> Result<Context> {
        let mut workdir = self.workdir().to_owned();
        if let Some(cwd) = cwd {
            crate::paths::check(cwd)?;
            workdir.push(cwd);
        }
        let (language, kernel) = match language {
            CellLanguage::Kernel(wanted) => {
                let (language, kernel) = kernels::find(self, &wanted).await?;
                (language, Some(kernel))
            }
            own => (own, None),
        };
        let id = arenite_common::random_hex::<16>();
        let context = Context { id, language, cwd: workdir.display().to_string(), kernel };
        let entry = add_context(&mut *self.context_entries().await?, context.clone())?;
        let started = driver::ensure_started(self, &entry, &mut *entry.state.lock().await, "").await;
        if let Err(error) = started {
            self.forget_context(&entry).await?;
            return Err(error);
        }
        Ok(context)
    }

    /// Ends all that its cells have started.
    pub async fn delete_context(&self, id: &str) -> Result<()> {
        let entry = self.find_context(id).await?;
        self.forget_context(&entry).await?;
        // The first kill ends the cell that holds the lock. A cell that was waiting may then start another driver.
        driver::kill(self, &entry).await;
        let mut state = entry.state.lock().await;
        state.is_deleted = true;
        driver::kill(self, &entry).await;
        Ok(())
    }

    /// A cell that is running ends with an error.
    pub async fn restart_context(&self, id: &str) -> Result<()> {
        let entry = self.find_context(id).await?;
        driver::kill(self, &entry).await;
        let mut state = entry.state.lock().await;
        driver::kill(self, &entry).await;
        // A delete may have got the lock first, and nothing could then reach a new driver.
        if !state.is_deleted {
            *state = ContextState::default();
            *lock(&entry.history) = History::default();
        }
        driver::ensure_started(self, &entry, &mut state, "").await
    }

    pub async fn accept_cell(&self, context: &str, cell: Cell) -> Result<Accepted> {
        if cell.code.contains('\0') || cell.code.len() > MAX_CODE_BYTES {
            return Err(Error::invalid("a cell has no NUL character, and at most 8 MiB"));
        }
        for (name, value) in &cell.env {
            check_variable(name.as_ref(), value.as_ref())?;
        }
        let entry = self.find_context(context).await?;
        if entry.context.language == CellLanguage::Bash
            && let Some(name) = cell.env.keys().find(|name| !is_bash_identifier(name))
        {
            return Err(Error::invalid(format!(
                "bash cannot have a variable named {name:?}; use letters, digits and _, and no digit first"
            )));
        }
        if let Some(kernel) = &entry.context.kernel
            && !cell.env.is_empty()
            && !kernels::takes_variables(kernel)
        {
            return Err(Error::invalid(format!(
                "a cell of the kernel {:?} cannot have variables of its own; give them to the sandbox, or set \
                 them in the code",
                kernel.name
            )));
        }
        Ok(Accepted { entry, id: cell::new_id(), cell })
    }
}

fn add_context(entries: &mut Vec<Arc<ContextEntry>>, context: Context) -> Result<Arc<ContextEntry>> {
    if entries.len() >= MAX_CONTEXTS {
        return Err(
            ErrorKind::Exhausted.error(format!("the sandbox has {MAX_CONTEXTS} contexts; delete one"))
        );
    }
    let entry = ContextEntry::new(context, None);
    entries.push(entry.clone());
    Ok(entry)
}

fn is_bash_identifier(name: &str) -> bool {
    name.bytes().all(|byte| byte == b'_' || byte.is_ascii_alphanumeric())
        && !name.starts_with(char::is_numeric)
}

/// A cell that has been checked, and whose context has been found.
pub struct Accepted {
    entry: Arc<ContextEntry>,
    pub id: String,
    pub cell: Cell,
}

impl Accepted {
    pub fn context(&self) -> &Context {
        &self.entry.context
    }

    /// Keeps `instance` until the cell has ended.
    pub fn run(
        self,
        instance: impl Deref<Target = Instance> + Send + Sync + 'static,
        observer: impl CellObserver + 'static,
    ) -> CellEvents {
        let (sender, events) = mpsc::channel(4);
        tokio::spawn(async move {
            cell::execute(&instance, &self.entry, &self.id, self.cell, &sender, &observer).await;
        });
        events
    }
}
