//! Stores events, a batch at a time.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arenite_common::Result;
use rusqlite::{Connection, params};

use crate::catalog::{Catalog, Durability};
use crate::event::{Event, Transcript};
use crate::event_tables::{self, ROW_BYTES, Retention, Share, microseconds};
use crate::schema::{Outcome, to_json};

#[derive(Clone)]
pub struct NewEvent {
    pub event: Event,
    pub is_owners_only: bool,
    /// Only the end of an execution has one.
    pub transcript: Option<Transcript>,
}

impl NewEvent {
    pub fn drop_transcript(&mut self) {
        self.transcript = None;
        if let Some(end) = &mut self.event.end {
            end.has_transcript = false;
        }
    }
}

/// Of one workspace.
#[derive(Clone, Default)]
pub struct EventBatch {
    pub events: Vec<NewEvent>,
    /// Where the output of running cells begins, by the ids of the sandbox and the execution.
    pub cell_places: HashMap<(String, String), String>,
    /// How many commands and cells each sandbox has been given in all, by its id.
    pub command_counts: HashMap<String, u64>,
}

impl Catalog {
    /// Numbers the events in their order. Nothing is stored for a workspace that has been deleted, and only the
    /// events themselves for such a sandbox.
    pub async fn add_events(
        &self,
        workspace: &str,
        batch: Arc<EventBatch>,
        retention: Retention,
    ) -> Result<()> {
        self.check_room_beside_emergency_space()?;
        let workspace = workspace.to_owned();
        self.write(Durability::Soon, move |_, db| {
            if !db.prepare_cached("SELECT 1 FROM workspaces WHERE name = ?1")?.exists([&workspace])? {
                return Ok(());
            }
            add_events(db, &workspace, &batch.events, retention)?;
            let mut set_place = db.prepare_cached(
                "UPDATE running_executions SET cell_place = ?3 WHERE sandbox_id = ?1 AND execution_id = ?2",
            )?;
            for ((sandbox, execution), place) in &batch.cell_places {
                set_place.execute([sandbox, execution, place])?;
            }
            let mut set_count = db.prepare_cached(
                "INSERT INTO command_counts SELECT id, ?2 FROM sandboxes WHERE id = ?1
                 ON CONFLICT (sandbox) DO UPDATE SET count = ?2",
            )?;
            for (sandbox, count) in &batch.command_counts {
                set_count.execute(params![sandbox, *count as i64])?;
            }
            Ok(())
        })
        .await
    }

    pub async fn remove_expired_events(&self, workspace: &str, retention: Retention) -> Result<()> {
        self.check_room_beside_emergency_space()?;
        let workspace = workspace.to_owned();
        self.write(Durability::Soon, move |_, db| {
            for share in Share::ALL {
                event_tables::remove_oldest(db, &workspace, share, retention)?;
            }
            Ok(())
        })
        .await
    }
}

/// A row that has been added.
struct Added {
    share: Share,
    number: i64,
    bytes: i64,
}

fn add_events(db: &Connection, workspace: &str, events: &[NewEvent], retention: Retention) -> Outcome<()> {
    let ends = events.iter().filter(|new| new.event.end.is_some());
    let ended: HashSet<&str> =
        ends.filter_map(|new| Some(new.event.execution.as_ref()?.id.as_str())).collect();
    let mut insert =
        db.prepare_cached("INSERT INTO events VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)")?;
    let mut added = Vec::new();
    for (number, new) in (event_tables::last_number(db, workspace)? + 1..).zip(events) {
        let (event, share) = (&new.event, Share::of(&new.event));
        let json = to_json(event)?;
        let bytes = (json.len() + ROW_BYTES) as i64;
        insert.execute(params![
            workspace,
            number,
            share.name(),
            microseconds(event.time),
            bytes,
            &*event.name,
            event.sandbox,
            event.sandbox_id,
            new.is_owners_only,
            json
        ])?;
        added.push(Added { share, number, bytes });

        let Some(execution) = &event.execution else { continue };
        if event.end.is_some() {
            db.prepare_cached("DELETE FROM running_executions WHERE sandbox_id = ?1 AND execution_id = ?2")?
                .execute(params![event.sandbox_id, execution.id])?;
            added.extend(add_transcript(db, new, &execution.id, number)?);
        } else if !ended.contains(execution.id.as_str()) {
            db.prepare_cached(
                "INSERT INTO running_executions SELECT id, ?2, ?3, ?4, NULL FROM sandboxes WHERE id = ?1
                 ON CONFLICT DO NOTHING",
            )?
            .execute(params![event.sandbox_id, execution.id, number, json])?;
        }
    }
    for share in Share::ALL {
        let rows = || added.iter().filter(|row| row.share == share);
        if let Some(last) = rows().next_back() {
            let bytes = rows().map(|row| row.bytes).sum();
            event_tables::count_added(db, workspace, share, bytes, last.number, retention)?;
        }
    }
    Ok(())
}

fn add_transcript(db: &Connection, new: &NewEvent, execution: &str, number: i64) -> Outcome<Option<Added>> {
    let Some(transcript) = &new.transcript else { return Ok(None) };
    let (json, share) = (to_json(transcript)?, Share::Transcripts);
    let bytes = (json.len() + ROW_BYTES) as i64;
    let mut insert = db.prepare_cached(
        "INSERT INTO transcripts SELECT workspace, ?2, ?3, ?4, ?5, id, ?6, ?7 FROM sandboxes WHERE id = ?1",
    )?;
    let time = microseconds(new.event.time);
    let rows =
        insert.execute(params![new.event.sandbox_id, number, share.name(), time, bytes, execution, json])?;
    Ok(if rows > 0 { Some(Added { share, number, bytes }) } else { None })
}
