//! The record of what has happened, and the commands and cells in it.

use arenite_api::time::{read_time, write_time};
use arenite_api::{CellEvent, Empty, ExecutionList, RecordedEvent, RecordedEventPage, Transcript};
use arenite_catalog::{Event, EventFilter, ExecutionKind, Output};
use arenite_common::Result;
use axum::Json;
use axum::extract::State;
use axum::response::Response;
use futures_util::stream;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::Named;
use super::lines::{self, line};
use crate::app::App;
use crate::request::invalid;
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, Name, Query, SandboxPath};
use crate::rest::paging::{self, Paging};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_events))
        .routes(routes!(stream_events))
        .routes(routes!(list_executions))
        .routes(routes!(get_transcript))
        .routes(routes!(stop_execution))
}

fn view(event: Event) -> RecordedEvent {
    let mut view = RecordedEvent {
        sequence_number: event.number,
        time: write_time(event.time),
        event: event.name.into(),
        workspace: event.workspace,
        sandbox: event.sandbox,
        sandbox_id: event.sandbox_id,
        cause: event.cause.map(|cause| cause.name().into()),
        by: event.by,
        detail: event.detail,
        token: event.token,
        ..RecordedEvent::default()
    };
    if let Some(execution) = event.execution {
        view.execution_id = Some(execution.id);
        view.text = Some(execution.text);
        view.start_time = Some(write_time(execution.time));
        match execution.kind {
            ExecutionKind::Command { id, has_terminal } => {
                (view.command_id, view.pty) = (Some(id), Some(has_terminal))
            }
            ExecutionKind::Cell { context, language } => {
                (view.context_id, view.language) = (Some(context), Some(language))
            }
        }
    }
    if let Some(end) = event.end {
        view.status = Some(end.status.name().into());
        view.exit_code = end.exit_code;
        view.signal = end.signal;
        view.duration_ms = end.duration_ms;
        view.cpu_ms = end.cpu_ms;
        view.peak_memory_bytes = end.peak_memory_bytes;
        view.has_transcript = Some(end.has_transcript);
    }
    view
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct FilterQuery {
    /// A name or an id, even of a deleted sandbox. A name stands for every sandbox that has had it.
    sandbox: Option<String>,
    /// The earliest time.
    since: Option<String>,
    /// Names of events, with commas between them.
    event: Option<String>,
}

impl FilterQuery {
    fn read(self) -> Result<EventFilter> {
        let mut filter = EventFilter { sandbox: self.sandbox, ..EventFilter::default() };
        if let Some(since) = &self.since {
            let fix = "write a time such as 2026-01-31T09:00:00Z";
            filter.since = Some(read_time(since).ok_or_else(|| invalid("since", fix))?);
        }
        let names = self.event.iter().flat_map(|list| list.split(','));
        filter.names =
            names.map(|name| name.trim().to_ascii_lowercase()).filter(|name| !name.is_empty()).collect();
        Ok(filter)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OrderQuery {
    /// `oldest`, which is the default, or `newest`.
    order: Option<String>,
}

/// List the workspace's events
#[utoipa::path(
    get,
    path = "/arenite/v1/events",
    params(FilterQuery, OrderQuery, Paging),
    responses((status = OK, body = RecordedEventPage))
)]
async fn list_events(
    State(app): State<App>,
    Query(filter): Query<FilterQuery>,
    Query(OrderQuery { order }): Query<OrderQuery>,
    Query(paging): Query<Paging>,
) -> ApiResult<Json<RecordedEventPage>> {
    let order = order.map_or("oldest".into(), |order| order.to_ascii_lowercase());
    let is_newest_first = match order.as_str() {
        "oldest" => false,
        "newest" => true,
        _ => return Err(invalid("order", "choose oldest or newest").into()),
    };
    let listing = format!("events, {order} first");
    let cursor = paging.cursor(&listing, |number| number.try_into().ok().map(u64::from_le_bytes))?;
    let filter = EventFilter { is_newest_first, ..filter.read()? };
    let page = app.node.events(filter, cursor, paging.size(100, 1000)? as usize).await?;
    let mut next_page_token = None;
    if page.has_more {
        next_page_token = Some(paging::token(&listing, &page.cursor.to_le_bytes()));
    }
    let events = page.events.into_iter().map(view).collect();
    Ok(Json(RecordedEventPage { events, next_page_token, last_sequence_number: page.last_number }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct StreamQuery {
    /// The last sequence number that the client has. By default the stream starts with the oldest event.
    after: Option<u64>,
    /// Whether to wait for more. True by default.
    follow: Option<bool>,
}

/// Stream the workspace's events, one a line, oldest first
#[utoipa::path(
    get,
    path = "/arenite/v1/events:stream",
    params(FilterQuery, StreamQuery),
    responses((status = OK, body = RecordedEvent, content_type = "application/x-ndjson"))
)]
async fn stream_events(
    State(app): State<App>,
    Query(filter): Query<FilterQuery>,
    Query(query): Query<StreamQuery>,
) -> ApiResult<Response> {
    let events = app.node.stream_events(filter.read()?, query.after, query.follow.unwrap_or(true)).await?;
    let chunks = stream::try_unfold(events, async |mut events| {
        let mut chunk = Vec::new();
        // The response breaks off, so that no client takes a part for the whole.
        for event in events.next_events().await.map_err(<serde_json::Error as serde::ser::Error>::custom)? {
            chunk.extend(line(&view(event))?);
        }
        serde_json::Result::Ok(if chunk.is_empty() { None } else { Some((chunk, events)) })
    });
    Ok(lines::respond_with(chunks))
}

/// List the commands and cells that have not ended, oldest first
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/executions",
    params(SandboxPath),
    responses((status = OK, body = ExecutionList))
)]
async fn list_executions(State(app): State<App>, Named(sandbox): Named) -> ApiResult<Json<ExecutionList>> {
    let starts = app.node.running_executions(&sandbox).await?;
    Ok(Json(ExecutionList { executions: starts.into_iter().map(view).collect() }))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code)]
struct ExecutionPath {
    sandbox_id: String,
    /// The `execution_id` of its events.
    name: String,
}

/// Get the code of a command or a cell, and the end of its output; this does not start the sandbox
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/executions/{name}",
    params(ExecutionPath),
    responses((status = OK, body = Transcript))
)]
async fn get_transcript(
    State(app): State<App>,
    Named(sandbox): Named,
    Name(id): Name,
) -> ApiResult<Json<Transcript>> {
    let (transcript, finished) = app.node.transcript(&sandbox, &id).await?;
    let outputs = transcript.outputs.into_iter().map(|output| match output {
        Output::Stdout(text) => CellEvent::Stdout { text },
        Output::Stderr(text) => CellEvent::Stderr { text },
        Output::Result { is_main, formats } => {
            CellEvent::Result { is_main, formats, display_id: None, is_update: false }
        }
        Output::Error { name, value, traceback } => CellEvent::Error { name, value, traceback },
    });
    Ok(Json(Transcript {
        code: transcript.code,
        code_truncated: transcript.is_code_cut,
        outputs: outputs.collect(),
        outputs_truncated: transcript.are_outputs_cut,
        finished,
    }))
}

/// Kill a command with all that it started, or interrupt a cell
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/executions/{name}/stop",
    params(ExecutionPath),
    responses((status = OK, body = Empty))
)]
async fn stop_execution(
    State(app): State<App>,
    Named(sandbox): Named,
    Name(id): Name,
    _: JsonBody<Empty>,
) -> ApiResult<Json<Empty>> {
    app.node.stop_execution(&sandbox, &id).await?;
    Ok(Json(Empty {}))
}
