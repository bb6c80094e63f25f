//! A sandbox's lifecycle.

use std::collections::BTreeMap;
use std::time::Duration;

use arenite_catalog::{Deadline, OnExpiry, Settings, Timer};
use arenite_common::Result;
use arenite_node::{CreateRequest, UserChoice, VolumeRequest};

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use super::error::{ApiError, ApiResult, unsupported};
use super::extract::Named;
use super::network::{Network, is_asked};
use super::settings::E2bSettings;
use super::size::Size;
use super::state::E2bState;
use super::templates::{self, Template};
use super::views::{self, Client};
use crate::request::{self, invalid};

/// As in E2B's own API.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const ID_VARIABLE: &str = "E2B_SANDBOX_ID";
const MOST_METADATA: usize = 64 << 10;

fn seconds(field: &str, given: Option<i64>) -> Result<Option<Duration>> {
    let read = |seconds| u32::try_from(seconds).map(|seconds| Duration::from_secs(seconds.into()));
    given
        .map(read)
        .transpose()
        .map_err(|_| invalid(field, format_args!("give from 0 to {} seconds", u32::MAX)))
}

/// The timeout of a sandbox that is about to run. 0 means the default.
pub fn term(timeout: Option<i64>) -> Result<Duration> {
    Ok(seconds("timeout", timeout)?.filter(|term| !term.is_zero()).unwrap_or(DEFAULT_TIMEOUT))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NewSandbox {
    #[serde(rename = "templateID")]
    template: Option<String>,
    timeout: Option<i64>,
    metadata: Option<BTreeMap<String, String>>,
    env_vars: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    size: Size,
    auto_pause: Option<bool>,
    auto_pause_memory: Option<bool>,
    auto_resume: Option<AutoResume>,
    paused_retention_seconds: Option<i64>,
    #[serde(rename = "allow_internet_access")]
    internet: Option<bool>,
    network: Option<Network>,
    volume_mounts: Option<Vec<VolumeMount>>,
    mcp: Value,
    iam: Value,
}

#[derive(Deserialize)]
struct VolumeMount {
    name: String,
    path: String,
}

#[derive(Deserialize)]
struct AutoResume {
    enabled: bool,
}

impl NewSandbox {
    fn wakes(&self) -> bool {
        self.auto_resume.as_ref().is_some_and(|it| it.enabled)
    }

    fn deadlines(&self) -> Result<Vec<Deadline>> {
        let then = match (self.auto_pause, self.auto_pause_memory) {
            (Some(true), Some(false)) if self.wakes() => {
                return Err(invalid("autoResume", "it cannot follow a pause that keeps only files"));
            }
            (Some(true), Some(false)) => OnExpiry::Archive,
            (Some(true), _) => OnExpiry::Pause,
            _ => OnExpiry::Delete,
        };
        let mut deadlines = vec![Deadline::timeout(term(self.timeout)?, then)];
        if let Some(retention) = seconds("pausedRetentionSeconds", self.paused_retention_seconds)? {
            deadlines.push(Deadline::retention(retention));
        }
        Ok(deadlines)
    }

    fn into_request(self, e2b: &E2bState, template: Template) -> ApiResult<CreateRequest> {
        let refused = [
            (!self.mcp.is_null(), "MCP gateways", "start the MCP server with a command"),
            (is_asked(&self.iam), "workload identities (iam)", "pass a token in `envs`"),
        ];
        if let Some((_, what, instead)) = refused.into_iter().find(|(asked, ..)| *asked) {
            return Err(unsupported(what, instead));
        }
        let deadlines = self.deadlines()?;
        let wakes_on_use = self.wakes();
        let tags = self.metadata.unwrap_or_default();
        let mut network = self.network.unwrap_or_default();
        if tags.iter().map(|(name, value)| name.len() + value.len() + 16).sum::<usize>() > MOST_METADATA {
            return Err(invalid("metadata", "it is over 64 KiB").into());
        }
        network.internet = self.internet;
        let own = E2bSettings {
            template: Some(template.name.clone()),
            public_ports: network.allow_public_traffic != Some(false),
            masked_host: network.mask_request_host.clone(),
            ..network.outbound()?
        };
        if !own.allow.is_empty() {
            e2b.check_policy(&own.policy()?, None)?;
        }
        let mut env = self.env_vars.unwrap_or_default();
        env.entry("E2B_SANDBOX".into()).or_insert("true".into());
        env.entry("E2B_TEMPLATE_ID".into()).or_insert(template.name.clone());
        let mut volumes = Vec::new();
        for VolumeMount { name, path } in self.volume_mounts.unwrap_or_default() {
            volumes.push(VolumeRequest { name, destination: path, ..VolumeRequest::default() });
        }
        let mut request = CreateRequest {
            volumes,
            user: UserChoice::ImagesOr("user"),
            sudo: true,
            limits: self.size.or(template.size()).limits()?,
            image: Some(template.image),
            network: Some(own.policy()?),
            header_rules: super::header_rules::read(network.rules.as_ref())?,
            id_variables: if env.contains_key(ID_VARIABLE) { Vec::new() } else { vec![ID_VARIABLE.into()] },
            env,
            deadlines,
            wakes_on_use,
            tags,
            ..CreateRequest::default()
        };
        own.store_in(&mut request.notes);
        Ok(request)
    }
}

pub async fn create(
    State(e2b): State<E2bState>,
    client: Client,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let mut new: NewSandbox = request::json(body).await?;
    let proxy = new.network.get_or_insert_default().take_proxy(&e2b).await?;
    let id = e2b.idempotent_ids.of(e2b.node.workspace_name(), &headers);
    let template = Template::find(&e2b, new.template.as_deref().unwrap_or(templates::BASE)).await?;
    let sandbox = e2b.node.create(CreateRequest { id, proxy, ..new.into_request(&e2b, template)? }).await?;
    Ok((StatusCode::CREATED, Json(views::connection(&e2b, &sandbox.record(), &client))))
}

pub async fn get(State(e2b): State<E2bState>, client: Client, Named(sandbox): Named) -> Json<Value> {
    Json(views::detail(&e2b, &sandbox.record(), &client))
}

pub async fn kill(Named(sandbox): Named) -> ApiResult<StatusCode> {
    sandbox.delete().await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct LifecycleRequest {
    timeout: Option<i64>,
    memory: Option<bool>,
    #[serde(flatten)]
    size: Size,
}

pub async fn connect(
    State(e2b): State<E2bState>,
    client: Client,
    Named(sandbox): Named,
    body: Body,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let LifecycleRequest { timeout, memory, size } = request::json(body).await?;
    let term = term(timeout)?;
    // First, so that it cannot expire after its state has been read.
    sandbox.change(move |settings| settings.life.extend_timeout(term)).await?;
    let was_paused = views::is_paused(&sandbox.record());
    if was_paused && memory == Some(false) {
        let limits = size.limits()?.over(sandbox.record().settings.limits);
        sandbox.archive().await?;
        sandbox.change(move |settings| settings.limits = limits).await?;
    } else if size != Size::default() {
        return Err(invalid(
            "cpuCount and memoryMB",
            "they change only when a paused sandbox is resumed without its memory",
        )
        .into());
    }
    sandbox.start().await?;
    if was_paused {
        let renew = move |settings: &mut Settings| {
            if settings.life.deadline(Timer::Timeout).is_some() {
                settings.life.set_timeout(term);
            }
        };
        sandbox.change(renew).await?;
    }
    let status = if was_paused { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(views::connection(&e2b, &sandbox.record(), &client))))
}

pub async fn set_timeout(Named(sandbox): Named, body: Body) -> ApiResult<StatusCode> {
    let timeout = request::json::<LifecycleRequest>(body).await?.timeout;
    let term = seconds("timeout", timeout)?.ok_or_else(|| invalid("timeout", "it is missing"))?;
    sandbox.change(move |settings| settings.life.set_timeout(term)).await?;
    // With no time left, it may well have been paused by now.
    if views::is_paused(&sandbox.record()) && !term.is_zero() {
        return Err(ApiError::new(
            StatusCode::NOT_FOUND,
            "the sandbox is paused; connect to it, with a timeout",
        ));
    }
    Ok(StatusCode::NO_CONTENT)
}

pub async fn pause(Named(sandbox): Named, body: Body) -> ApiResult<StatusCode> {
    let memory = request::json::<LifecycleRequest>(body).await?.memory;
    if views::is_paused(&sandbox.record()) {
        return Err(ApiError::new(StatusCode::CONFLICT, "the sandbox is paused already"));
    }
    if memory == Some(false) {
        sandbox.archive().await?;
    } else {
        if sandbox.instance().is_none() {
            sandbox.start().await?;
        }
        sandbox.park().await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

pub async fn set_retention(Named(sandbox): Named, body: Body) -> ApiResult<StatusCode> {
    let given = request::json::<NewSandbox>(body).await?.paused_retention_seconds;
    let retention = seconds("pausedRetentionSeconds", given)?.map(Deadline::retention);
    sandbox.change(move |settings| settings.life.replace(Timer::Retention, retention)).await?;
    Ok(StatusCode::NO_CONTENT)
}
