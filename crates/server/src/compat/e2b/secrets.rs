//! The SDKs' `Secret` calls. Such a secret names no hosts: a sandbox's header rules say where it goes.

use std::collections::BTreeMap;

use arenite_api::secret_value;
use arenite_api::time::write_time;
use arenite_catalog::Secret;
use arenite_common::{Result, random_hex};
use arenite_node::{SecretChange, Write};
use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::ApiResult;
use super::extract::Id;
use super::header_rules::{PLACEHOLDER_START, RANDOM_HANDLE_START};
use super::listing;
use super::state::E2bState;
use crate::request::{self, invalid};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SecretBody {
    name: Option<String>,
    #[serde(deserialize_with = "secret_value")]
    value: String,
    metadata: Option<BTreeMap<String, String>>,
    randomized_placeholder: Option<bool>,
}

impl SecretBody {
    fn into_change(self, write: Write, name: String) -> Result<SecretChange> {
        if let Some(metadata) = &self.metadata {
            let bytes: usize = metadata.iter().map(|(key, value)| key.len() + value.len()).sum();
            let has_long_entry = metadata.iter().any(|(key, value)| key.len() > 128 || value.len() > 1024);
            if metadata.len() > 32 || bytes > 8192 || has_long_entry {
                let fix = "give at most 32 entries, of 128 bytes a key, 1,024 a value and 8,192 in all";
                return Err(invalid("metadata", fix));
            }
        }
        let mut handle = None;
        if self.randomized_placeholder == Some(true) {
            handle = Some(format!("{RANDOM_HANDLE_START}{}", random_hex::<20>()));
        }
        let Self { value, metadata, .. } = self;
        Ok(SecretChange { write, name, value, metadata, handle, ..SecretChange::default() })
    }
}

fn without_placeholder(secret: &Secret) -> Value {
    json!({
        "secretID": secret.id,
        "name": secret.name,
        "currentVersion": secret.version,
        "metadata": secret.metadata,
        "createdAt": write_time(secret.created),
        "updatedAt": write_time(secret.updated),
        "randomizedPlaceholder": secret.handle.starts_with(RANDOM_HANDLE_START),
    })
}

fn view(secret: &Secret) -> Value {
    let mut view = without_placeholder(secret);
    view["placeholder"] = format!("{PLACEHOLDER_START}{}}}", secret.handle).into();
    view
}

pub async fn create(State(e2b): State<E2bState>, body: Body) -> ApiResult<(StatusCode, Json<Value>)> {
    let new: SecretBody = request::json(body).await?;
    let name = new.name.as_deref().unwrap_or_default().to_ascii_lowercase();
    if name.starts_with("sec_") {
        return Err(invalid("name", "the prefix sec_ is for the ids of secrets").into());
    }
    let secret = e2b.node.set_secret(new.into_change(Write::Create, name)?).await?;
    Ok((StatusCode::CREATED, Json(view(&secret))))
}

pub async fn update(State(e2b): State<E2bState>, Id(id): Id, body: Body) -> ApiResult<Json<Value>> {
    let new: SecretBody = request::json(body).await?;
    let name = e2b.node.secret(&id).await?.name;
    Ok(Json(without_placeholder(&e2b.node.set_secret(new.into_change(Write::Update, name)?).await?)))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wanted {
    include_placeholder: Option<bool>,
}

pub async fn get(State(e2b): State<E2bState>, Id(id): Id, uri: Uri) -> ApiResult<Json<Value>> {
    let Wanted { include_placeholder } = request::query(&uri)?;
    let secret = e2b.node.secret(&id).await?;
    Ok(Json(if include_placeholder == Some(false) { without_placeholder(&secret) } else { view(&secret) }))
}

pub async fn list(State(e2b): State<E2bState>, uri: Uri) -> ApiResult<Response> {
    Ok(listing::page(&uri, e2b.node.secrets().await?, |secret| (secret.created, secret.id.clone()), view)?)
}

pub async fn delete(State(e2b): State<E2bState>, Id(id): Id) -> ApiResult<StatusCode> {
    e2b.node.remove_secret(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}
