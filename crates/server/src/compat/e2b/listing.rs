//! Lists of sandboxes, and the paging that all of this dialect's lists have.

use std::time::SystemTime;

use arenite_catalog::{Record, State as Lifecycle};
use arenite_common::Result;
use axum::Json;
use axum::extract::State;
use axum::http::Uri;
use axum::response::{AppendHeaders, IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde_json::Value;

use super::error::ApiResult;
use super::state::E2bState;
use super::{templates, views};
use crate::request::{self, invalid};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Paging {
    limit: Option<usize>,
    next_token: Option<String>,
    order: Option<String>,
}

/// One page of `items`, newest first unless the query says otherwise. `key` gives an item's time and its unique name.
pub fn page<T>(
    uri: &Uri,
    mut items: Vec<T>,
    key: fn(&T) -> (SystemTime, String),
    view: impl Fn(&T) -> Value,
) -> Result<Response> {
    let Paging { limit, next_token, order } = request::query(uri)?;
    let limit = limit.unwrap_or(100);
    if limit == 0 {
        return Err(invalid("limit", "it must be 1 or more"));
    }
    let newest_first = match order.as_deref() {
        None | Some("desc") => true,
        Some("asc") => false,
        Some(_) => return Err(invalid("order", "choose asc or desc")),
    };
    if let Some(token) = next_token.filter(|token| !token.is_empty()) {
        let last = URL_SAFE_NO_PAD.decode(token).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let last: (SystemTime, String) = last.ok_or_else(|| invalid("nextToken", "no list has given it"))?;
        items.retain(|item| if newest_first { key(item) < last } else { key(item) > last });
    }
    items.sort_by_cached_key(key);
    if newest_first {
        items.reverse();
    }
    let mut token = None;
    if items.len() > limit {
        let last = serde_json::json!(key(&items[limit - 1]));
        token = Some(("x-next-token", URL_SAFE_NO_PAD.encode(last.to_string())));
    }
    Ok((AppendHeaders(token), Json(items.iter().take(limit).map(view).collect::<Vec<_>>())).into_response())
}

fn decode(text: &str) -> String {
    let pair = format!("={}", text.replace('+', "%2B").replace('&', "%26"));
    form_urlencoded::parse(pair.as_bytes()).map(|(_, value)| value).collect()
}

fn select(e2b: &E2bState, uri: &Uri) -> Result<Vec<Record>> {
    let mut states = Vec::new();
    let mut tags = Vec::new();
    let mut template = None;
    let mut since = None;
    for (name, value) in request::pairs(uri).filter(|(_, value)| !value.is_empty()) {
        match &*name {
            "state" => states.extend(value.split(',').map(String::from)),
            // The SDKs encode each piece twice before they make a query of it.
            "metadata" => tags.extend(
                form_urlencoded::parse(value.as_bytes()).map(|(name, value)| (decode(&name), decode(&value))),
            ),
            "template" => template = Some(value),
            "startedAfter" => {
                let time =
                    value.parse::<jiff::Timestamp>().map_err(|cause| invalid("startedAfter", cause))?;
                since = Some(SystemTime::from(time));
            }
            _ => {}
        }
    }
    if states.iter().any(|state| state != "running" && state != "paused") {
        return Err(invalid("state", "choose running or paused"));
    }
    Ok(e2b.node.select(|record| {
        record.state != Lifecycle::Creating
            && (states.is_empty() || states.iter().any(|state| state == views::state(record)))
            && tags.iter().all(|(name, value)| record.settings.tags.get(name) == Some(value))
            && since.is_none_or(|since| record.created >= since)
            && template.as_ref().is_none_or(|wanted| templates::covers(wanted, &views::template(record)))
    }))
}

pub async fn list(State(e2b): State<E2bState>, uri: Uri) -> ApiResult<Response> {
    Ok(page(&uri, select(&e2b, &uri)?, |record| (record.created, record.id.clone()), views::listed)?)
}

/// The old route has no pages, and no paused sandboxes.
pub async fn running(State(e2b): State<E2bState>, uri: Uri) -> ApiResult<Json<Vec<Value>>> {
    let mut records = select(&e2b, &uri)?;
    records.sort_by_key(|record| std::cmp::Reverse(record.created));
    Ok(Json(records.iter().filter(|record| !views::is_paused(record)).map(views::listed).collect()))
}
