//! Stands in for the sandboxes' owners where no server runs.

use arenite_catalog::Record;
use arenite_common::{ErrorKind, Result};
use arenite_isolation::Running;
use arenite_sandbox::Folders;

use super::held::{Held, Sandboxes};
use crate::folder::Upkeep;

/// For a data folder on which the caller keeps any server from starting.
pub struct NoServer(pub Upkeep);

impl Sandboxes for NoServer {
    const ARE_LIVE: bool = false;

    /// The backup has refused any that runs.
    fn writers_of(&self, _volume: &str) -> Vec<Record> {
        Vec::new()
    }

    async fn hold(&self, listed: &Record, _with_memory: bool) -> Result<Option<Held>> {
        let folders = Folders::of(self.0.data.path(), &listed.id);
        if Running::find(&folders.live(), listed.settings.backend).is_ok() {
            let why =
                "it is still running, and only a server can hold it still; start one with `arenite serve`";
            return Err(ErrorKind::WrongState.error(why));
        }
        Ok(Some(Held::without_owner(listed.clone())))
    }
}
