//! Reads events and transcripts.

use std::time::{Duration, SystemTime};

use arenite_common::Result;
use rusqlite::{Connection, OptionalExtension, Row, params};

use crate::catalog::Catalog;
use crate::event::{Event, Transcript};
use crate::event_tables::{last_number, microseconds};
use crate::schema::{Outcome, amount_at, json_at};

/// How many rows one transaction looks at. Every workspace waits for it.
const MOST_ROWS: usize = 2000;

/// Which of a workspace's events are wanted.
#[derive(Clone, Default)]
pub struct EventFilter {
    /// A name, or else an id.
    pub sandbox: Option<String>,
    pub since: Option<SystemTime>,
    /// Earlier events count as removed, though their rows may still be there.
    pub kept_since: Option<SystemTime>,
    /// Empty for all.
    pub names: Vec<String>,
    pub is_newest_first: bool,
    pub is_for_owner: bool,
}

pub struct EventPage {
    pub events: Vec<Event>,
    /// Where the next page starts. It may lie past the last of `events`.
    pub cursor: u64,
    pub has_more: bool,
    /// Of the whole workspace.
    pub last_number: u64,
    /// The highest number of an event that retention has removed.
    pub removed_through: u64,
}

/// A command or a cell whose end has not been stored.
pub struct RunningExecution {
    pub start: Event,
    pub cell_place: Option<String>,
}

fn event_at(row: &Row<'_>) -> rusqlite::Result<Event> {
    Ok(Event { number: amount_at(row, 0)?, ..json_at(row, 1)? })
}

/// Its parameters are the workspace and the filter's sandbox.
fn sandbox_condition(db: &Connection, workspace: &str, filter: &EventFilter) -> Outcome<&'static str> {
    let Some(sandbox) = &filter.sandbox else { return Ok("?2 IS NULL") };
    let mut by_name = db.prepare_cached("SELECT 1 FROM events WHERE workspace = ?1 AND sandbox_name = ?2")?;
    Ok(if by_name.exists([workspace, sandbox])? { "sandbox_name = ?2" } else { "sandbox_id = ?2" })
}

fn is_wanted(row: &Row<'_>, filter: &EventFilter) -> rusqlite::Result<bool> {
    let (time, name, is_owners_only): (i64, String, bool) = (row.get(2)?, row.get(3)?, row.get(4)?);
    Ok(filter.since.is_none_or(|since| time >= microseconds(since))
        && (filter.names.is_empty() || filter.names.contains(&name))
        && (filter.is_for_owner || !is_owners_only))
}

impl Catalog {
    /// Up to `limit` events past `cursor`, or from the start. A page may be short, or empty, and still have more.
    pub async fn events(
        &self,
        workspace: &str,
        filter: EventFilter,
        cursor: Option<u64>,
        limit: usize,
    ) -> Result<EventPage> {
        let workspace = workspace.to_owned();
        self.read(move |_, db| {
            let last_number = last_number(db, &workspace)?.unsigned_abs();
            let removed_through = db
                .prepare_cached(
                    "SELECT coalesce(max(removed_through), 0) FROM event_totals
                     WHERE workspace = ?1 AND share != 'transcripts'",
                )?
                .query_row([&workspace], |row| amount_at(row, 0))?;
            let (range, start) = if filter.is_newest_first {
                ("number < ?3 ORDER BY number DESC", last_number + 1)
            } else {
                ("number > ?3 ORDER BY number", 0)
            };
            let mut select = db.prepare_cached(&format!(
                "SELECT number, event, time_us, name, is_owners_only FROM events
                 WHERE workspace = ?1 AND {} AND {range}",
                sandbox_condition(db, &workspace, &filter)?
            ))?;
            let cursor = cursor.unwrap_or(start).min(last_number + 1);
            let mut page =
                EventPage { events: Vec::new(), cursor, has_more: false, last_number, removed_through };
            let mut rows = select.query(params![workspace, filter.sandbox, cursor as i64])?;
            let mut rows_seen = 0;
            while let Some(row) = rows.next()? {
                if page.events.len() == limit || rows_seen == MOST_ROWS {
                    page.has_more = true;
                    return Ok(page);
                }
                rows_seen += 1;
                page.cursor = amount_at(row, 0)?;
                let time: i64 = row.get(2)?;
                if filter.kept_since.is_some_and(|since| time < microseconds(since)) {
                    page.removed_through = page.removed_through.max(page.cursor);
                } else if is_wanted(row, &filter)? {
                    page.events.push(event_at(row)?);
                }
            }
            if !filter.is_newest_first {
                page.cursor = last_number;
            }
            Ok(page)
        })
        .await
    }

    /// When the last stored event of a sandbox happened.
    pub async fn last_event_time(&self, workspace: &str, sandbox_id: &str) -> Result<Option<SystemTime>> {
        let keys = [workspace.to_owned(), sandbox_id.to_owned()];
        self.read(move |_, db| {
            let mut select = db.prepare_cached(
                "SELECT time_us FROM events WHERE workspace = ?1 AND sandbox_id = ?2 ORDER BY number DESC LIMIT 1",
            )?;
            let time = select.query_row(keys, |row| amount_at(row, 0)).optional()?;
            Ok(time.map(|time| SystemTime::UNIX_EPOCH + Duration::from_micros(time)))
        })
        .await
    }

    /// Oldest first.
    pub async fn running_executions(&self, sandbox_id: &str) -> Result<Vec<RunningExecution>> {
        let sandbox_id = sandbox_id.to_owned();
        self.read(move |_, db| {
            let mut select = db.prepare_cached(
                "SELECT number, event, cell_place FROM running_executions WHERE sandbox_id = ?1 ORDER BY number",
            )?;
            let running = select.query_map([sandbox_id], |row| {
                Ok(RunningExecution { start: event_at(row)?, cell_place: row.get(2)? })
            })?;
            Ok(running.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }

    /// That of an execution which has ended `since` then.
    pub async fn transcript(
        &self,
        sandbox_id: &str,
        execution_id: &str,
        since: SystemTime,
    ) -> Result<Option<Transcript>> {
        let (sandbox_id, execution_id) = (sandbox_id.to_owned(), execution_id.to_owned());
        self.read(move |_, db| {
            let mut select = db.prepare_cached(
                "SELECT transcript FROM transcripts WHERE sandbox_id = ?1 AND execution_id = ?2 AND time_us >= ?3",
            )?;
            let found = select.query_row(params![sandbox_id, execution_id, microseconds(since)], |row| json_at(row, 0));
            Ok(found.optional()?)
        })
        .await
    }
}
