//! A sandbox's lifecycle, its status, and its published ports.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use arenite_catalog::{Deadline, Record, State as Lifecycle};
use arenite_common::Result;
use arenite_common::units::parse_duration;
use arenite_node::{CreateRequest, UserChoice};
use arenite_sandbox::network::{ADDRESS, Policy};
use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::{ApiError, ApiResult};
use super::extract::{Call, Named};
use crate::app::App;
use crate::published::ClientOrigin;
use crate::request::{self, invalid};
use arenite_api::time::write_time;

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Serialize)]
pub struct View {
    id: String,
    user_id: &'static str,
    ip: String,
    state: &'static str,
    started_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<String>,
    exec_count: u64,
    internet_access: bool,
    metadata: BTreeMap<String, String>,
}

pub fn view(record: Record) -> View {
    let deleted_at = record.settings.life.deleted_at();
    let Record { name, state, settings, created, executions, .. } = record;
    View {
        id: name,
        user_id: "owner",
        ip: ADDRESS.to_string(),
        state: state.name(),
        started_at: write_microseconds(created),
        expires_at: deleted_at.map(write_microseconds),
        exec_count: executions,
        internet_access: !settings.network.is_none(),
        metadata: settings.tags,
    }
}

/// Before 3.11, Python reads a fraction of a second only if it has three or six digits.
fn write_microseconds(time: SystemTime) -> String {
    format!("{:.6}", jiff::Timestamp::try_from(time).unwrap_or_default())
}

#[derive(Deserialize)]
struct NewSandbox {
    internet_access: Option<bool>,
    metadata: Option<BTreeMap<String, String>>,
    env: Option<BTreeMap<String, String>>,
    lifetime: Option<String>,
}

fn small_map(field: &str, map: Option<BTreeMap<String, String>>) -> Result<BTreeMap<String, String>> {
    let map = map.unwrap_or_default();
    let bytes: usize = map.iter().map(|(key, value)| key.len() + value.len()).sum();
    if map.len() > 32 || bytes > 4096 || map.contains_key("") {
        return Err(invalid(field, "give at most 32 keys, none of them empty, and 4,096 bytes in all"));
    }
    Ok(map)
}

fn lifetime(text: Option<String>) -> Result<Duration> {
    let Some(text) = text else { return Ok(24 * HOUR) };
    match parse_duration(&text) {
        Ok(lifetime) if (HOUR / 60..=48 * HOUR).contains(&lifetime) => Ok(lifetime),
        _ => Err(invalid("lifetime", "give one from 1m to 48h, such as 1h30m")),
    }
}

pub async fn create(State(app): State<App>, body: Body) -> ApiResult<Json<View>> {
    let new: NewSandbox = request::json(body).await?;
    let mut env = small_map("env", new.env)?;
    request::check_variables("env", &env)?;
    env.insert("CONCAVE_SANDBOX".into(), "true".into());
    let request = CreateRequest {
        user: UserChoice::Named("user".into()),
        env,
        id_variables: vec!["CONCAVE_SANDBOX_ID".into()],
        tags: small_map("metadata", new.metadata)?,
        network: if new.internet_access == Some(false) { Some(Policy::default()) } else { None },
        deadlines: vec![Deadline::lifetime(lifetime(new.lifetime)?)],
        ..CreateRequest::default()
    };
    Ok(Json(view(app.node.create(request).await?.record())))
}

pub async fn get(Named(sandbox): Named) -> Json<View> {
    Json(view(sandbox.record()))
}

pub async fn delete(Named(sandbox): Named) -> ApiResult<Json<Value>> {
    sandbox.delete().await?;
    Ok(Json(json!({"status": "deleted"})))
}

pub async fn pause(Named(sandbox): Named) -> ApiResult<Json<Value>> {
    match sandbox.pause().await {
        // The SDK takes every 409 to mean that it is paused already.
        Err(error) if sandbox.state().is_stopped() => {
            Err(ApiError::new(StatusCode::BAD_REQUEST, error.message))
        }
        Err(error) => Err(error.into()),
        Ok(()) => Ok(Json(
            json!({"sandbox_id": sandbox.record().name, "paused": true, "paused_at": write_time(SystemTime::now())}),
        )),
    }
}

pub async fn resume(Named(sandbox): Named) -> ApiResult<Json<Value>> {
    sandbox.resume().await?;
    Ok(Json(
        json!({"sandbox_id": sandbox.record().name, "paused": false, "resumed_at": write_time(SystemTime::now())}),
    ))
}

pub async fn ping(Named(sandbox): Named) -> ApiResult<Json<Value>> {
    let status = match (sandbox.state(), sandbox.instance()) {
        (Lifecycle::Running, Some(instance)) => instance.usage().await.map(|_| "ok")?,
        (state, _) => state.name(),
    };
    Ok(Json(json!({"status": status})))
}

pub async fn uptime(Named(sandbox): Named) -> Json<Value> {
    let mut uptime = Duration::ZERO;
    if sandbox.instance().is_some()
        && let Some(started) = sandbox.record().started
    {
        uptime = started.elapsed().unwrap_or_default();
    }
    Json(json!({"uptime": uptime.as_secs_f64()}))
}

#[derive(Deserialize)]
pub struct Port {
    port: Option<i64>,
}

pub async fn publish(
    State(app): State<App>,
    origin: ClientOrigin,
    Call(sandbox, Port { port }): Call<Port>,
) -> ApiResult<Json<Value>> {
    let port = request::port(port)?;
    Ok(Json(json!({"url": app.published.publish(&sandbox, port, &origin).await?, "port": port})))
}

pub async fn unpublish(Call(sandbox, Port { port }): Call<Port>) -> ApiResult<Json<Value>> {
    Ok(Json(json!({"success": sandbox.unpublish(request::port(port)?).await?})))
}
