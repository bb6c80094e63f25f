//! The requests to the agent that save and restore contexts.

use std::path::PathBuf;
use std::sync::Arc;

use arenite_common::{ErrorKind, Result};
use arenite_protocol::{HeldContext, Reply, Request, SaveContext, Survey};
use arenite_sys::clocks::Clocks;
use tokio::net::UnixStream;

use super::command::Command;
use super::connection::REPLY_TIMEOUT;
use super::execution::Execution;
use super::handle::Instance;

pub(crate) enum Hold {
    /// With the socket on which its file comes, and what has been read of that already.
    Held(HeldContext, UnixStream, Vec<u8>),
    /// With the reason.
    Failed(String),
    DriverHasEnded,
}

impl Instance {
    /// Whether any process runs, other than the interpreters of its contexts.
    pub async fn has_programs(&self) -> Result<bool> {
        Ok(self.survey().await?.process_count > 0)
    }

    pub(crate) async fn survey(&self) -> Result<Survey> {
        let mut connection = self.agent().open(Request::Survey, "list the processes".into()).await?;
        match connection.receive_with_timeout().await? {
            Reply::Survey(survey) => Ok(survey),
            _ => Err(connection.malformed_reply()),
        }
    }

    /// `None` from an agent of an earlier version.
    pub(crate) async fn clocks(&self) -> Result<Option<Clocks>> {
        let mut connection = self.agent().open(Request::Clocks, "read the clocks".into()).await?;
        match connection.receive_with_timeout().await {
            Ok(Reply::Clocks(clocks)) => Ok(Some(clocks)),
            Ok(_) => Err(connection.malformed_reply()),
            Err(error) if error.kind == ErrorKind::Invalid => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn hold_context(&self, request: SaveContext) -> Result<Hold> {
        let patience = request.patience + REPLY_TIMEOUT;
        let mut connection =
            self.agent().open(Request::SaveContext(request), "save a context".into()).await?;
        let Ok(reply) = tokio::time::timeout(patience, connection.receive()).await else {
            return Ok(Hold::Failed("its interpreter did not answer".into()));
        };
        match reply {
            Ok(Reply::HeldContext(Ok(held))) => {
                let (socket, early, _) = connection.into_raw();
                Ok(Hold::Held(held, socket, early))
            }
            Ok(Reply::HeldContext(Err(why))) => Ok(Hold::Failed(why)),
            Ok(_) => Err(connection.malformed_reply()),
            Err(error) if matches!(error.kind, ErrorKind::NotFound | ErrorKind::WrongState) => {
                Ok(Hold::DriverHasEnded)
            }
            Err(error) => Err(error),
        }
    }

    /// As [`Self::start`], for a driver that goes on from the sandbox's `memory_file`.
    pub(crate) async fn start_from_memory(
        &self,
        mut command: Command,
        memory_file: PathBuf,
    ) -> Result<Execution> {
        self.add_trust(&mut command).await;
        let spec = command.into_spec(self.environment(), self.workdir(), self.facts().layout.user)?;
        let id = spec.id.clone();
        let request = Request::RestoreContext(spec.into(), memory_file);
        let connection = self.agent().open(request, "restore a context".into()).await?;
        Execution::new(self.agent().clone(), connection, id, "python3".into(), None)
            .wait_for_first_reply()
            .await
    }

    /// Whether the host has something open in it that no restore brings back: a watch, or an outbound connection.
    pub fn has_open_connections(&self) -> bool {
        // Each `Files` shares this flag.
        Arc::strong_count(&self.0.disk_is_full) > 1 || self.0.network.egress.is_sending()
    }
}
