//! A sandbox's lifecycle.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use arenite_engine::managed::{Identity, Lapse, Lease, Sandbox, Settings};
use arenite_engine::{ErrorKind, Limit, Limits, Result};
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
use super::{Dialect, ID_VARIABLE, Named};
use crate::request::{self, invalid};

const USUAL_TIMEOUT: Duration = Duration::from_secs(300);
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
    pub fn over(self, limits: Limits) -> Result<Limits> {
        let within = |field, value: Option<u32>, least, most| match value {
            Some(value) if !(least..=most).contains(&value) => {
                Err(invalid(field, format_args!("it must be from {least} to {most}")))
            }
            _ => Ok(value),
        };
        let (cpus, megabytes) =
            (within("cpuCount", self.cpus, 1, 4096)?, within("memoryMB", self.megabytes, 16, 1 << 24)?);
        Ok(Limits {
            cpus: cpus.map(|cpus| Limit::Asked(cpus.into())).or(limits.cpus),
            memory_bytes: megabytes
                .map_or(limits.memory_bytes, |megabytes| Limit::Asked(u64::from(megabytes) << 20)),
            ..limits
        })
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
    fn lease(&self) -> Result<Lease> {
        let term = term(self.timeout)?;
        let wakes = self.auto_resume.as_ref().is_some_and(|it| it.enabled);
        let then = match (self.auto_pause, self.auto_pause_memory) {
            (Some(true), Some(false)) if wakes => {
                return Err(invalid("autoResume", "it cannot follow a pause that keeps only files"));
            }
            (Some(true), Some(false)) => Lapse::Shelve,
            (Some(true), _) => Lapse::Pause,
            _ => Lapse::Delete,
        };
        Ok(Lease {
            then,
            wakes,
            retention: seconds("pausedRetentionSeconds", self.paused_retention_seconds)?,
            ..Lease::new(term)
        })
    }

    fn settings(self, dialect: &Dialect, id: &str, template: &Template) -> ApiResult<Settings> {
        let refused = [
            (is_asked(&self.volume_mounts), "volumes", "keep files in a snapshot or a template"),
            (!self.mcp.is_null(), "MCP gateways", "start the MCP server with a command"),
            (is_asked(&self.iam), "workload identities (iam)", "pass a token in `envs`"),
        ];
        if let Some((_, what, instead)) = refused.into_iter().find(|(asked, ..)| *asked) {
            return Err(unsupported(what, instead));
        }
        let (lease, tags, mut network) =
            (self.lease()?, self.metadata.unwrap_or_default(), self.network.unwrap_or_default());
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
        let own = [("E2B_SANDBOX", "true"), (ID_VARIABLE, id), ("E2B_TEMPLATE_ID", &template.name)];
        let mut settings = Settings {
            env: own
                .map(|(name, value)| (name.into(), value.into()))
                .into_iter()
                .chain(self.env_vars.unwrap_or_default())
                .collect(),
            tags,
            network: note.policy()?,
            lease: Some(lease),
            sudo: true,
            ..Settings::new(template.user(), self.size.over(template.size().over(dialect.limits)?)?)
        };
        note.keep_in(&mut settings);
        Ok(settings)
    }
}

/// Returns the sandbox once it is ready, or the one that has this identity already.
async fn make(
    dialect: Dialect,
    identity: Identity,
    settings: Settings,
    template: Template,
) -> Result<Sandbox> {
    let id = identity.id.clone();
    let sandbox = match dialect.engine.create(identity, settings, template.stored.as_ref()).await {
        Err(error) if error.kind == ErrorKind::AlreadyExists => dialect.engine.get_by_id(&id)?,
        created => created?,
    };
    let record = sandbox.record();
    if record.settings.lease.is_some_and(|lease| lease.then == Lapse::Shelve) && !record.can_keep_all() {
        sandbox.delete().await?;
        let why = "a pause that keeps only files needs a data folder that can carry an overlay";
        return Err(invalid("autoPauseMemory", why));
    }
    Ok(sandbox)
}

pub async fn create(
    State(dialect): State<Dialect>,
    client: Client,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let new: NewSandbox = request::json(body).await?;
    let identity = match request::header(&headers, "idempotency-key") {
        "" => Identity::new(None),
        key => Identity::fixed(dialect.keys.id_for(dialect.engine.workspace_name(), key)),
    };
    let template = Template::find(&dialect, new.template.as_deref().unwrap_or(templates::BASE)).await?;
    let (id, settings) = (identity.id.clone(), new.settings(&dialect, &identity.id, &template)?);
    let (turn, making) =
        (dialect.creates.take(id).await, make(dialect.clone(), identity, settings, template));
    // The turn lasts as long as the work, even if the caller hangs up.
    let made = tokio::spawn(async move {
        let _turn = turn;
        making.await
    });
    let sandbox = made.await.map_err(|cause| crate::failed("create the sandbox", cause))??;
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
    let extend = move |lease: &mut Lease| {
        if lease.until < SystemTime::now() + term {
            lease.renew(term);
        }
    };
    sandbox.change(move |settings| settings.lease.iter_mut().for_each(extend)).await?;
    let was_paused = views::is_paused(&sandbox.record());
    if was_paused && memory == Some(false) {
        let limits = size.over(sandbox.record().settings.limits)?;
        sandbox.shelve().await?;
        sandbox.change(move |settings| settings.limits = limits).await?;
    } else if size != Size::default() {
        Err(invalid(
            "cpuCount and memoryMB",
            "they change only when a paused sandbox is resumed without its memory",
        ))?;
    }
    sandbox.start().await?;
    if was_paused {
        sandbox.change(move |settings| settings.lease.iter_mut().for_each(|lease| lease.renew(term))).await?;
    }
    let status = if was_paused { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(views::connection(&dialect, &sandbox.record(), &client))))
}

pub async fn set_timeout(Named(sandbox): Named, body: Body) -> ApiResult<StatusCode> {
    let timeout = request::json::<Wishes>(body).await?.timeout;
    let term = seconds("timeout", timeout)?.ok_or_else(|| invalid("timeout", "it is missing"))?;
    sandbox.change(move |settings| settings.lease.get_or_insert(Lease::new(term)).renew(term)).await?;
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
        sandbox.shelve().await?;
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
    let (retention, for_ever) =
        (seconds("pausedRetentionSeconds", given)?, Duration::from_secs(u32::MAX.into()));
    sandbox
        .change(move |settings| settings.lease.get_or_insert(Lease::new(for_ever)).retention = retention)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
