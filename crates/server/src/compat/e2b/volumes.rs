//! Creates, finds and destroys volumes.

use arenite_catalog::Volume;
use arenite_node::NewVolume;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::ApiResult;
use super::extract::Id;
use super::keys::Purpose;
use super::state::E2bState;
use crate::access::Caller;
use crate::request;

fn with_token(e2b: &E2bState, volume: &Volume, caller: &Caller) -> Json<Value> {
    let token = e2b.keys.issue(Purpose::Volume, &volume.id, caller.token.as_deref());
    Json(json!({"volumeID": volume.id, "name": volume.name, "token": token}))
}

/// Only by its id. The SDKs go on with what they were given, and a file call could not tell whose name that is.
async fn find(e2b: &E2bState, id: &str) -> ApiResult<Volume> {
    let found = e2b.node.volume_anywhere(id).await?;
    Ok(found
        .filter(|volume| volume.workspace == e2b.node.workspace_name())
        .ok_or_else(|| Volume::not_found(id))?)
}

#[derive(Deserialize)]
struct Creation {
    name: String,
}

pub async fn create(
    State(e2b): State<E2bState>,
    Extension(caller): Extension<Caller>,
    body: Body,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let Creation { name } = request::json(body).await?;
    let volume =
        e2b.node.create_volume(NewVolume { name, size_bytes: None, user: Some("user".into()) }).await?;
    Ok((StatusCode::CREATED, with_token(&e2b, &volume, &caller)))
}

pub async fn list(State(e2b): State<E2bState>) -> ApiResult<Json<Value>> {
    let volumes = e2b.node.volumes().list().await?;
    Ok(Json(volumes.iter().map(|volume| json!({"volumeID": volume.id, "name": volume.name})).collect()))
}

pub async fn get(
    State(e2b): State<E2bState>,
    Extension(caller): Extension<Caller>,
    Id(id): Id,
) -> ApiResult<Json<Value>> {
    Ok(with_token(&e2b, &find(&e2b, &id).await?, &caller))
}

pub async fn destroy(State(e2b): State<E2bState>, Id(id): Id) -> ApiResult<StatusCode> {
    e2b.node.remove_volume(&find(&e2b, &id).await?.id).await?;
    Ok(StatusCode::NO_CONTENT)
}
