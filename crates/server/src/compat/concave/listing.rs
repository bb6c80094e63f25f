//! The list of sandboxes: newest first, filtered, in pages.

use std::time::UNIX_EPOCH;

use arenite_catalog::{Record, State as Lifecycle};
use axum::Json;
use axum::extract::State;
use axum::http::Uri;
use serde::{Deserialize, Serialize};

use super::error::ApiResult;
use super::sandboxes::{View, view};
use crate::App;
use crate::request::{self, invalid};

/// The metadata filters may repeat, and are read apart.
#[derive(Deserialize)]
struct Query {
    limit: Option<i64>,
    cursor: Option<String>,
    /// Seconds since the epoch, which Python programs often have with a fraction.
    since: Option<f64>,
    until: Option<f64>,
    internet_access: Option<bool>,
    min_exec_count: Option<i64>,
    max_exec_count: Option<i64>,
}

#[derive(Serialize)]
pub struct Page {
    sandboxes: Vec<View>,
    count: usize,
    has_more: bool,
    next_cursor: Option<String>,
}

/// A cursor holds this, and so stays good when its sandbox has gone.
fn place(record: &Record) -> (u128, &str) {
    (record.created.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros(), &record.id)
}

pub async fn list(State(app): State<App>, uri: Uri) -> ApiResult<Json<Page>> {
    let query: Query = request::query(&uri)?;
    let limit = Some(query.limit.unwrap_or(10)).filter(|limit| (1..=100).contains(limit));
    let limit = limit.ok_or_else(|| invalid("limit", "it must be from 1 to 100"))? as usize;
    let cursor = query.cursor.as_deref().filter(|cursor| !cursor.is_empty()).map(|cursor| {
        let place = cursor.split_once('-').and_then(|(time, id)| Some((time.parse::<u128>().ok()?, id)));
        place.ok_or_else(|| invalid("cursor", "it did not come from this listing"))
    });
    let cursor = cursor.transpose()?;
    let mut tags = Vec::new();
    for (filter, text) in request::pairs(&uri) {
        match (filter.as_ref(), text.split_once(':')) {
            ("metadata_exists", _) => tags.push((text.into_owned(), None)),
            ("metadata_equals", Some((key, value))) => tags.push((key.to_owned(), Some(value.to_owned()))),
            ("metadata_equals", None) => Err(invalid("metadata_equals", "write it as key:value"))?,
            _ => {}
        }
    }
    let mut records = app.node.select(|record| {
        let (seconds, count) =
            (place(record).0 as f64 / 1e6, i64::try_from(record.executions).unwrap_or(i64::MAX));
        let has = |(key, wanted): &(String, Option<String>)| {
            record
                .settings
                .tags
                .get(key)
                .is_some_and(|value| wanted.as_ref().is_none_or(|wanted| wanted == value))
        };
        record.state != Lifecycle::Creating
            && cursor.is_none_or(|cursor| place(record) < cursor)
            && query.since.is_none_or(|since| seconds >= since)
            && query.until.is_none_or(|until| seconds < until)
            && query.internet_access.is_none_or(|wanted| wanted != record.settings.network.is_none())
            && query.min_exec_count.is_none_or(|least| count >= least)
            && query.max_exec_count.is_none_or(|most| count <= most)
            && tags.iter().all(has)
    });
    records.sort_unstable_by(|a, b| place(b).cmp(&place(a)));
    let has_more = records.len() > limit;
    records.truncate(limit);
    let next_cursor = records.last().filter(|_| has_more).map(place).map(|(time, id)| format!("{time}-{id}"));
    Ok(Json(Page {
        count: records.len(),
        sandboxes: records.into_iter().map(view).collect(),
        has_more,
        next_cursor,
    }))
}
