//! A sandbox's lifecycle.

use std::collections::BTreeMap;
use std::time::Duration;

use arenite_catalog::{Deadline, OnExpiry, Settings, Timer};
use arenite_common::Result;
use arenite_node::{CreateRequest, UserChoice};
use arenite_sandbox::LimitRequest;
use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use super::error::{ApiError, ApiResult, unsupported};
use super::network::{Network, is_asked};
use super::note::Note;
use super::templates::{self, Template};
use super::views::{self, Client};
use super::{Dialect, Named};
use crate::request::{self, invalid};

const USUAL_TIMEOUT: Duration = Duration::from_secs(300);
const ID_VARIABLE: &str = "E2B_SANDBOX_ID";
const MOST_METADATA: usize = 64 << 10;

fn seconds(field: &str, given: Option<i64>) -> Result<Option<Duration>> {
    let read = |seconds| u32::try_from(seconds).map(|seconds| Duration::from_secs(seconds.into()));
    given
        .map(read)
        .transpose()
        .map_err(|_| invalid(field, format_args!("give from 0 to {} seconds", u32::MAX)))
}

/// Of a sandbox that is about to run, for which 0 means the default.
pub fn term(timeout: Option<i64>) -> Result<Duration> {
    Ok(seconds("timeout", timeout)?.filter(|term| !term.is_zero()).unwrap_or(USUAL_TIMEOUT))
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub struct Size {
    #[serde(rename = "cpuCount")]
    pub cpus: Option<u32>,
    #[serde(rename = "memoryMB")]
    pub megabytes: Option<u32>,
}

impl Size {
    pub fn limits(self) -> Result<LimitRequest> {
        let within = |field, value: Option<u32>, least, most| match value {
            Some(value) if !(least..=most).contains(&value) => {
                Err(invalid(field, format_args!("it must be from {least} to {most}")))
            }
            _ => Ok(value),
        };
        let (cpus, megabytes) =
            (within("cpuCount", self.cpus, 1, 4096)?, within("memoryMB", self.megabytes, 16, 1 << 24)?);
        Ok(LimitRequest {
            cpus: cpus.map(f64::from),
            memory_bytes: megabytes.map(|megabytes| u64::from(megabytes) << 20),
            ..LimitRequest::default()
        })
    }

    /// With `other`'s sizes where this has none.
    fn or(self, other: Self) -> Self {
        Self { cpus: self.cpus.or(other.cpus), megabytes: self.megabytes.or(other.megabytes) }
    }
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
    volume_mounts: Value,
    mcp: Value,
    iam: Value,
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

    fn into_request(self, dialect: &Dialect, template: Template) -> ApiResult<CreateRequest> {
        let refused = [
            (is_asked(&self.volume_mounts), "volumes", "keep files in a snapshot or a template"),
            (!self.mcp.is_null(), "MCP gateways", "start the MCP server with a command"),
            (is_asked(&self.iam), "workload identities (iam)", "pass a token in `envs`"),
        ];
        if let Some((_, what, instead)) = refused.into_iter().find(|(asked, ..)| *asked) {
            return Err(unsupported(what, instead));
        }
        let (deadlines, wakes_on_use) = (self.deadlines()?, self.wakes());
        let tags = self.metadata.unwrap_or_default();
        let mut network = self.network.unwrap_or_default();
        if tags.iter().map(|(name, value)| name.len() + value.len() + 16).sum::<usize>() > MOST_METADATA {
            Err(invalid("metadata", "it is over 64 KiB"))?;
        }
        network.internet = self.internet;
        let note = Note {
            template: Some(template.name.clone()),
            public_ports: network.allow_public_traffic != Some(false),
            masked_host: network.mask_request_host.clone(),
            ..network.outbound()?
        };
        if !note.allow.is_empty() {
            dialect.check_policy(&note.policy()?, None)?;
        }
        let mut env = self.env_vars.unwrap_or_default();
        env.entry("E2B_SANDBOX".into()).or_insert("true".into());
        env.entry("E2B_TEMPLATE_ID".into()).or_insert(template.name.clone());
        let mut request = CreateRequest {
            user: UserChoice::ImagesOr("user"),
            sudo: true,
            limits: self.size.or(template.size()).limits()?,
            image: Some(template.image),
            network: Some(note.policy()?),
            id_variables: if env.contains_key(ID_VARIABLE) { Vec::new() } else { vec![ID_VARIABLE.into()] },
            env,
            deadlines,
            wakes_on_use,
            tags,
            ..CreateRequest::default()
        };
        note.keep_in(&mut request.notes);
        Ok(request)
    }
}

pub async fn create(
    State(dialect): State<Dialect>,
    client: Client,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let new: NewSandbox = request::json(body).await?;
    let id = dialect.idempotent_ids.of(dialect.node.workspace_name(), &headers);
    let template = Template::find(&dialect, new.template.as_deref().unwrap_or(templates::BASE)).await?;
    let sandbox = dialect.node.create(CreateRequest { id, ..new.into_request(&dialect, template)? }).await?;
    Ok((StatusCode::CREATED, Json(views::connection(&dialect, &sandbox.record(), &client))))
}

pub async fn get(State(dialect): State<Dialect>, client: Client, Named(sandbox): Named) -> Json<Value> {
    Json(views::detail(&dialect, &sandbox.record(), &client))
}

pub async fn kill(Named(sandbox): Named) -> ApiResult<StatusCode> {
    Ok(sandbox.delete().await.map(|()| StatusCode::NO_CONTENT)?)
}

#[derive(Deserialize)]
struct Wishes {
    timeout: Option<i64>,
    memory: Option<bool>,
    #[serde(flatten)]
    size: Size,
}

pub async fn connect(
    State(dialect): State<Dialect>,
    client: Client,
    Named(sandbox): Named,
    body: Body,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let Wishes { timeout, memory, size } = request::json(body).await?;
    let term = term(timeout)?;
    // First, so that it cannot lapse between the look at its state and the answer.
    sandbox.change(move |settings| settings.life.extend_timeout(term)).await?;
    let was_paused = views::is_paused(&sandbox.record());
    if was_paused && memory == Some(false) {
        let limits = size.limits()?.over(sandbox.record().settings.limits);
        sandbox.archive().await?;
        sandbox.change(move |settings| settings.limits = limits).await?;
    } else if size != Size::default() {
        Err(invalid(
            "cpuCount and memoryMB",
            "they change only when a paused sandbox is resumed without its memory",
        ))?;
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
    Ok((status, Json(views::connection(&dialect, &sandbox.record(), &client))))
}

pub async fn set_timeout(Named(sandbox): Named, body: Body) -> ApiResult<StatusCode> {
    let timeout = request::json::<Wishes>(body).await?.timeout;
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
    let memory = request::json::<Wishes>(body).await?.memory;
    if views::is_paused(&sandbox.record()) {
        return Err(ApiError::new(StatusCode::CONFLICT, "the sandbox is paused already"));
    }
    if memory == Some(false) {
        sandbox.archive().await?;
    } else {
        if sandbox.instance().is_none() {
            sandbox.start().await?;
        }
        sandbox.pause().await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

pub async fn set_retention(Named(sandbox): Named, body: Body) -> ApiResult<StatusCode> {
    let given = request::json::<NewSandbox>(body).await?.paused_retention_seconds;
    let retention = seconds("pausedRetentionSeconds", given)?.map(Deadline::retention);
    sandbox.change(move |settings| settings.life.replace(Timer::Retention, retention)).await?;
    Ok(StatusCode::NO_CONTENT)
}
