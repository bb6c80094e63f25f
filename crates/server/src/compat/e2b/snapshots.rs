//! Snapshots and forks. They hold files, and no memory.

use arenite_builder::images::Image;
use arenite_node::{ForkRequest, ForkTimeout, Sandbox};
use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{ApiResult, unsupported};
use super::views::{self, Client};
use super::{Dialect, Named, listing, sandboxes, templates};
use crate::{forks, request};

#[derive(Deserialize)]
struct Wishes {
    name: Option<String>,
    memory: Option<bool>,
    count: Option<usize>,
    timeout: Option<i64>,
}

async fn wishes(body: Body) -> ApiResult<Wishes> {
    let wishes: Wishes = request::json(body).await?;
    if wishes.memory == Some(true) {
        return Err(unsupported(
            "snapshots and forks with memory",
            "they hold the whole file system, and `pause` keeps memory",
        ));
    }
    Ok(wishes)
}

fn view(image: &Image) -> Value {
    let id = templates::with_tag(&image.name);
    json!({"snapshotID": id, "names": [id]})
}

pub async fn create(
    State(dialect): State<Dialect>,
    Named(sandbox): Named,
    body: Body,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let name = wishes(body).await?.name.filter(|name| !name.is_empty());
    let name =
        templates::new_name(&name.unwrap_or_else(|| format!("snap{}", arenite_common::random_hex::<8>())))?;
    Ok((StatusCode::CREATED, Json(view(&dialect.node.snapshot(&sandbox, &name.written, true).await?))))
}

#[derive(Deserialize)]
struct Filter {
    #[serde(rename = "sandboxID")]
    sandbox: Option<String>,
    name: Option<String>,
}

pub async fn list(State(dialect): State<Dialect>, uri: Uri) -> ApiResult<Response> {
    let Filter { sandbox, name } = request::query(&uri)?;
    let sandbox = sandbox.map(|id| dialect.node.get_by_id(&id).map_or(id, |sandbox| sandbox.record().name));
    let mut snapshots = dialect.node.snapshots().await?;
    snapshots.retain(|image| {
        sandbox
            .as_ref()
            .is_none_or(|wanted| image.source.as_ref().is_some_and(|(source, _)| source == wanted))
            && name.as_ref().is_none_or(|wanted| templates::covers(wanted, &image.name))
    });
    Ok(listing::page(&uri, snapshots, |image| (image.created, image.name.clone()), view)?)
}

pub async fn fork(
    State(dialect): State<Dialect>,
    client: Client,
    Named(sandbox): Named,
    body: Body,
) -> ApiResult<(StatusCode, Json<Vec<Value>>)> {
    let Wishes { count, timeout, .. } = wishes(body).await?;
    let count = forks::count(count)?;
    let timeout = ForkTimeout::Set(sandboxes::term(timeout)?);
    let forks = dialect.node.fork(&sandbox, ForkRequest { count, name_prefix: None, timeout }).await?;
    let view = |fork: &Sandbox| json!({"sandbox": views::connection(&dialect, &fork.record(), &client)});
    Ok((StatusCode::CREATED, Json(forks.iter().map(view).collect())))
}
