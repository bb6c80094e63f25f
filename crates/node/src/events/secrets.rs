//! Records each use of a secret.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arenite_catalog::{Event, Record};
use arenite_common::lock;
use arenite_secrets::{Observer, Use};

use super::recorder::{Recorder, start_of};

/// A sandbox's further uses go only to the log. Otherwise it could push its commands out of the record with requests.
const MOST_IN_A_PERIOD: u32 = 60;
const PERIOD: Duration = Duration::from_secs(60);
const LONGEST_REQUEST: usize = 256;

pub fn observe_secrets(recorder: Arc<Recorder>, record: &Record) -> Observer {
    let (sandbox, id, workspace) = (record.name.clone(), record.id.clone(), record.workspace.clone());
    // When the period began, and the uses since then.
    let period = Mutex::new((Instant::now(), 0u32));
    Box::new(move |used: &Use<'_>| {
        let count = {
            let mut period = lock(&period);
            if period.0.elapsed() > PERIOD {
                *period = (Instant::now(), 0);
            }
            period.1 = period.1.saturating_add(1);
            period.1
        };
        let request = format!("{} {}{}", used.method, used.host, used.path);
        let mut detail = format!("{}: {}", used.secret, start_of(&request, LONGEST_REQUEST));
        if count > MOST_IN_A_PERIOD {
            tracing::info!(event = "secret_used", sandbox, id, workspace, detail, "audit");
            return;
        }
        if count == MOST_IN_A_PERIOD {
            detail += " (any further uses in this minute are only in the log)";
        }
        recorder.record(Event { detail: Some(detail), ..Event::new("secret_used") });
    })
}
