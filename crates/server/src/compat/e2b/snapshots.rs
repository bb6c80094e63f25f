//! Snapshots and forks.

use arenite_builder::images::Image;
use arenite_node::{ForkRequest, ForkTimeout, Sandbox};
use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::ApiResult;
use super::extract::Named;
use super::state::E2bState;
use super::views::{self, Client};
use super::{listing, sandboxes, templates};
use crate::{forks, request};

#[derive(Deserialize)]
struct CopyRequest {
    name: Option<String>,
    memory: Option<bool>,
    count: Option<usize>,
    timeout: Option<i64>,
}

fn view(image: &Image) -> Value {
    let id = templates::with_tag(&image.name);
    json!({"snapshotID": id, "names": [id]})
}

pub async fn create(
    State(e2b): State<E2bState>,
    Named(sandbox): Named,
    body: Body,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let CopyRequest { name, memory, .. } = request::json(body).await?;
    let name = name.filter(|name| !name.is_empty());
    let name =
        templates::new_name(&name.unwrap_or_else(|| format!("snap{}", arenite_common::random_hex::<8>())))?;
    let snapshot = e2b.node.snapshot(&sandbox, &name.written, true, memory.into()).await?;
    let mut answer = view(&snapshot.image);
    answer["notCarried"] = json!(snapshot.memory.unwrap_or_default().not_carried);
    Ok((StatusCode::CREATED, Json(answer)))
}

#[derive(Deserialize)]
struct Filter {
    #[serde(rename = "sandboxID")]
    sandbox: Option<String>,
    name: Option<String>,
}

pub async fn list(State(e2b): State<E2bState>, uri: Uri) -> ApiResult<Response> {
    let Filter { sandbox, name } = request::query(&uri)?;
    let sandbox = sandbox.map(|id| e2b.node.get_by_id(&id).map_or(id, |sandbox| sandbox.record().name));
    let mut snapshots = e2b.node.snapshots().await?;
    snapshots.retain(|image| {
        sandbox
            .as_ref()
            .is_none_or(|wanted| image.source.as_ref().is_some_and(|(source, _)| source == wanted))
            && name.as_ref().is_none_or(|wanted| templates::covers(wanted, &image.name))
    });
    Ok(listing::page(&uri, snapshots, |image| (image.created, image.name.clone()), view)?)
}

pub async fn fork(
    State(e2b): State<E2bState>,
    client: Client,
    Named(sandbox): Named,
    body: Body,
) -> ApiResult<(StatusCode, Json<Vec<Value>>)> {
    let CopyRequest { count, timeout, memory, .. } = request::json(body).await?;
    let count = forks::count(count)?;
    let timeout = ForkTimeout::Set(sandboxes::term(timeout)?);
    let request = ForkRequest { count, name_prefix: None, timeout, memory: memory.into() };
    let forks = e2b.node.fork(&sandbox, request).await?;
    let view = |fork: &Sandbox| {
        let record = fork.record();
        json!({"sandbox": views::connection(&e2b, &record, &client), "notCarried": record.not_carried})
    };
    Ok((StatusCode::CREATED, Json(forks.iter().map(view).collect())))
}
