//! Reads a workspace's events, and the transcripts of commands and cells. It also stops those that still run.

use std::time::Duration;

use arenite_catalog::{Event, EventFilter, EventPage, Transcript};
use arenite_common::{Error, ErrorKind, Result};
use arenite_sandbox::Scope;
use rustix::process::Signal;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::node::Node;
use crate::sandbox::Sandbox;

/// How long a reader waits for an agent to say which commands have ended.
const AGENT_PATIENCE: Duration = Duration::from_secs(2);
const STREAM_PAGE: usize = 256;

/// Readers of one sandbox need not wait for its monitor's next look.
async fn find_ended_commands(sandbox: &Sandbox) {
    if let Some(instance) = sandbox.instance() {
        let _ = timeout(AGENT_PATIENCE, sandbox.recorder.find_ended_commands(&instance)).await;
    }
}

impl Node {
    /// Up to `limit` events past `cursor`. All that has happened before this call is among them.
    pub async fn events(&self, filter: EventFilter, cursor: Option<u64>, limit: usize) -> Result<EventPage> {
        if let Some(name) = &filter.sandbox
            && let Ok(sandbox) = self.get(name).or_else(|_| self.get_by_id(name))
        {
            find_ended_commands(&sandbox).await;
        }
        self.services.journal.store(self.workspace_name()).await;
        self.stored_events(filter, cursor, limit).await
    }

    async fn stored_events(
        &self,
        filter: EventFilter,
        cursor: Option<u64>,
        limit: usize,
    ) -> Result<EventPage> {
        let kept_since = Some(self.services.journal.retention.cutoff());
        let filter = EventFilter { kept_since, is_for_owner: self.is_owners, ..filter };
        let (catalog, workspace) = (&self.services.catalog, self.workspace_name());
        let mut page = catalog.events(workspace, filter.clone(), cursor, limit).await?;
        // One that comes later may lie before the cursor, where a client that follows must still find it.
        let last_number = page.last_number;
        while page.has_more && page.events.len() < limit {
            let (mut events, removed_through) = (page.events, page.removed_through);
            page = catalog.events(workspace, filter.clone(), Some(page.cursor), limit - events.len()).await?;
            events.append(&mut page.events);
            page.events = events;
            page.removed_through = page.removed_through.max(removed_through);
        }
        if filter.is_newest_first {
            page.last_number = last_number;
        }
        Ok(page)
    }

    /// The events that are numbered above `after`, or all of them, oldest first. With `follow`, also those to come.
    pub async fn stream_events(
        &self,
        filter: EventFilter,
        after: Option<u64>,
        follow: bool,
    ) -> Result<EventStream> {
        let stored = self.services.journal.follow(self.workspace_name());
        let page = self.events(filter.clone(), after, STREAM_PAGE).await?;
        if after.is_some_and(|after| after > page.last_number) {
            let last = page.last_number;
            return Err(Error::invalid(format!(
                "invalid after: the last event so far has the number {last}"
            )));
        }
        Ok(EventStream {
            node: self.clone(),
            filter,
            follow,
            stored,
            cursor: after.unwrap_or(0),
            removal_known: after.unwrap_or(page.removed_through),
            has_more: true,
            first_page: Some(page),
        })
    }

    /// The starts of the commands and cells that have not ended, oldest first.
    pub async fn running_executions(&self, sandbox: &Sandbox) -> Result<Vec<Event>> {
        find_ended_commands(sandbox).await;
        sandbox.recorder.store().await;
        let running = self.services.catalog.running_executions(&sandbox.id()).await?;
        Ok(running.into_iter().map(|execution| execution.start).collect())
    }

    /// Also says whether the command or the cell has ended.
    pub async fn transcript(&self, sandbox: &Sandbox, execution_id: &str) -> Result<(Transcript, bool)> {
        if let Some(run) = sandbox.recorder.find(execution_id) {
            if let Some(instance) = sandbox.instance() {
                find_ended_commands(sandbox).await;
                run.read_output(&instance).await?;
            }
            return Ok((run.transcript(), sandbox.recorder.find(execution_id).is_none()));
        }
        sandbox.recorder.store().await;
        let since = self.services.journal.retention.cutoff();
        match self.services.catalog.transcript(&sandbox.id(), execution_id, since).await? {
            Some(transcript) => Ok((transcript, true)),
            None => Err(ErrorKind::NotFound.error(format!(
                "the sandbox has no transcript of {execution_id:?}: that had no output, or it has expired"
            ))),
        }
    }

    /// Kills a command with all that it has started, or interrupts a cell.
    pub async fn stop_execution(&self, sandbox: &Sandbox, execution_id: &str) -> Result<()> {
        let not_running =
            || ErrorKind::WrongState.error(format!("the sandbox runs no command or cell {execution_id:?}"));
        find_ended_commands(sandbox).await;
        let run = sandbox.recorder.find(execution_id).ok_or_else(not_running)?;
        let Some(command) = run.command_id() else {
            run.note_stop(Signal::INT.as_raw());
            return Ok(());
        };
        let instance = sandbox.instance().ok_or_else(not_running)?;
        run.note_stop(Signal::KILL.as_raw());
        instance.signal(command, Signal::KILL.as_raw(), Scope::Tree).await?;
        // So that followers hear of the end at once. In a paused sandbox, it comes only with the resume.
        let give_up = Instant::now() + AGENT_PATIENCE;
        while Instant::now() < give_up && sandbox.recorder.find(execution_id).is_some() {
            sleep(Duration::from_millis(20)).await;
            find_ended_commands(sandbox).await;
        }
        Ok(())
    }
}

/// A reader's place in a workspace's events. It holds none of them, so a slow reader costs nothing.
pub struct EventStream {
    node: Node,
    filter: EventFilter,
    follow: bool,
    stored: watch::Receiver<()>,
    cursor: u64,
    /// The reader knows that events up to this number may be missing.
    removal_known: u64,
    has_more: bool,
    first_page: Option<EventPage>,
}

impl EventStream {
    /// The next events, or none at the stream's end.
    pub async fn next_events(&mut self) -> Result<Vec<Event>> {
        loop {
            let page = match self.first_page.take() {
                Some(page) => page,
                None if self.has_more || self.wait_for_more().await => {
                    self.node.stored_events(self.filter.clone(), Some(self.cursor), STREAM_PAGE).await?
                }
                None => return Ok(Vec::new()),
            };
            let mut events = page.events;
            if page.removed_through > self.cursor.max(self.removal_known) {
                self.removal_known = page.removed_through;
                events.insert(0, self.notice_of_removal());
            }
            (self.cursor, self.has_more) = (page.cursor, page.has_more);
            if !events.is_empty() {
                return Ok(events);
            }
        }
    }

    async fn wait_for_more(&mut self) -> bool {
        let journal = &self.node.services.journal;
        self.follow && !journal.is_closed() && self.stored.changed().await.is_ok() && !journal.is_closed()
    }

    fn notice_of_removal(&self) -> Event {
        Event {
            number: self.cursor,
            workspace: self.node.workspace_name().into(),
            detail: Some("some of the events after this number are no longer kept".into()),
            ..Event::new("dropped")
        }
    }
}
