//! The list of sandboxes: newest first, filtered, in pages.

use std::time::UNIX_EPOCH;

use arenite_catalog::{Record, State as Lifecycle};
use axum::Json;
use axum::extract::State;
use axum::http::Uri;
use serde::{Deserialize, Serialize};

use super::error::ApiResult;
use super::sandboxes::{View, view};
use crate::app::App;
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
fn sort_key(record: &Record) -> (u128, &str) {
    (record.created.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros(), &record.id)
}

fn parse_cursor(text: &str) -> Option<(u128, &str)> {
    let (time, id) = text.split_once('-')?;
    Some((time.parse().ok()?, id))
}

pub async fn list(State(app): State<App>, uri: Uri) -> ApiResult<Json<Page>> {
    let query: Query = request::query(&uri)?;
    let limit = match query.limit.unwrap_or(10) {
        limit @ 1..=100 => limit as usize,
        _ => return Err(invalid("limit", "it must be from 1 to 100").into()),
    };
    let cursor = match query.cursor.as_deref() {
        None | Some("") => None,
        Some(text) => {
            Some(parse_cursor(text).ok_or_else(|| invalid("cursor", "it did not come from this listing"))?)
        }
    };
    let mut tags = Vec::new();
    for (filter, text) in request::pairs(&uri) {
        match (filter.as_ref(), text.split_once(':')) {
            ("metadata_exists", _) => tags.push((text.into_owned(), None)),
            ("metadata_equals", Some((key, value))) => tags.push((key.to_owned(), Some(value.to_owned()))),
            ("metadata_equals", None) => {
                return Err(invalid("metadata_equals", "write it as key:value").into());
            }
            _ => {}
        }
    }
    let mut records = app.node.select(|record| {
        let seconds = sort_key(record).0 as f64 / 1e6;
        let count = i64::try_from(record.executions).unwrap_or(i64::MAX);
        let has = |(key, wanted): &(String, Option<String>)| {
            record
                .settings
                .tags
                .get(key)
                .is_some_and(|value| wanted.as_ref().is_none_or(|wanted| wanted == value))
        };
        record.state != Lifecycle::Creating
            && cursor.is_none_or(|cursor| sort_key(record) < cursor)
            && query.since.is_none_or(|since| seconds >= since)
            && query.until.is_none_or(|until| seconds < until)
            && query.internet_access.is_none_or(|wanted| wanted != record.settings.network.is_none())
            && query.min_exec_count.is_none_or(|least| count >= least)
            && query.max_exec_count.is_none_or(|most| count <= most)
            && tags.iter().all(has)
    });
    records.sort_unstable_by(|a, b| sort_key(b).cmp(&sort_key(a)));
    let has_more = records.len() > limit;
    records.truncate(limit);
    let mut next_cursor = None;
    if has_more && let Some(last) = records.last() {
        let (time, id) = sort_key(last);
        next_cursor = Some(format!("{time}-{id}"));
    }
    Ok(Json(Page {
        count: records.len(),
        sandboxes: records.into_iter().map(view).collect(),
        has_more,
        next_cursor,
    }))
}
