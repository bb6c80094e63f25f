//! A sandbox, as the SDKs are shown it.

use std::time::{Duration, SystemTime};

use arenite_catalog::{OnExpiry, Record, State as Lifecycle, Timer};
use arenite_node::Sample;
use arenite_sandbox::{Limit, Limits};
use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::Uri;
use axum::http::request::Parts;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::ApiResult;
use super::keys::Purpose;
use super::note::Note;
use super::{Dialect, LOCAL_DOMAIN, Named};
use crate::access::Caller;
use crate::request::{self, authority_of};
use crate::time::write_time;

/// The least with which the SDKs use all that they can.
pub const ENVD_VERSION: &str = "0.6.4";

/// The end that is shown for a sandbox that has none.
const CENTURY: Duration = Duration::from_secs(36_500 * 86_400);

/// What a sandbox's addresses and tokens depend on, of the client that is told them.
pub struct Client {
    /// What follows `PORT-ID.` in a port's address.
    domain: String,
    token: Option<String>,
}

impl FromRequestParts<Dialect> for Client {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, dialect: &Dialect) -> Result<Self, Self::Rejection> {
        let port = authority_of(&parts.uri, &parts.headers).and_then(|authority| authority.port_u16());
        let local = || port.map_or(LOCAL_DOMAIN.into(), |port| format!("{LOCAL_DOMAIN}:{port}"));
        let token = parts.extensions.get::<Caller>().and_then(|caller| caller.token.clone());
        Ok(Self { domain: dialect.published.wildcard().unwrap_or_else(local), token })
    }
}

/// One of ours that a stop of the server has stopped counts as running: its next use starts it.
pub fn is_paused(record: &Record) -> bool {
    let life = &record.settings.life;
    life.paused_at.is_some()
        || record.error.is_some()
        || (record.state == Lifecycle::Stopped && life.deadline(Timer::Timeout).is_none())
}

pub fn state(record: &Record) -> &'static str {
    if is_paused(record) { "paused" } else { "running" }
}

pub fn template(record: &Record) -> String {
    Note::of(&record.settings)
        .template
        .unwrap_or_else(|| record.image.as_ref().map_or("base".into(), |image| image.name.clone()))
}

pub fn cpu_count(limits: &Limits) -> u64 {
    let all = || std::thread::available_parallelism().map_or(1, |count| count.get() as u64);
    limits.cpus.map_or_else(all, |cpus| cpus.value().ceil() as u64)
}

pub fn disk_bytes(limits: &Limits) -> u64 {
    limits.disk.bytes.value().saturating_add(limits.home_disk.bytes.value())
}

/// The SDKs need a number for each size. So where a limit is not enforced, this has the machine's size.
fn real_limits(record: &Record) -> Limits {
    let (mut limits, unenforced) = (record.settings.limits, record.unenforced());
    if unenforced.memory {
        limits.memory_bytes = Limit::Default(arenite_sandbox::total_memory());
    }
    if unenforced.cpus {
        limits.cpus = None;
    }
    if unenforced.disk {
        limits.disk.bytes = Limit::Default(arenite_sandbox::total_disk());
        limits.home_disk.bytes = Limit::Default(0);
    }
    limits
}

pub fn merged(mut view: Value, more: Value) -> Value {
    more.as_object().into_iter().flatten().for_each(|(name, value)| view[name] = value.clone());
    view
}

fn basics(record: &Record) -> Value {
    let (limits, template) = (&real_limits(record), template(record));
    json!({
        "sandboxID": record.id, "templateID": template, "alias": template, "clientID": "arenite",
        "envdVersion": ENVD_VERSION, "cpuCount": cpu_count(limits), "memoryMB": limits.memory_bytes.value() >> 20,
    })
}

fn keys(dialect: &Dialect, record: &Record, Client { domain, token }: &Client) -> Value {
    // A context is managed with the traffic token alone, so every sandbox has one.
    let [access, traffic] = [Purpose::Access, Purpose::Traffic]
        .map(|purpose| dialect.keys.issue(purpose, &record.id, token.as_deref()));
    json!({"envdAccessToken": access, "trafficAccessToken": traffic, "domain": domain})
}

/// What a client needs in order to use it.
pub fn connection(dialect: &Dialect, record: &Record, client: &Client) -> Value {
    merged(basics(record), keys(dialect, record, client))
}

pub fn listed(record: &Record) -> Value {
    let life = &record.settings.life;
    let ends = [life.paused_at, life.expiry(Timer::Timeout), life.expiry(Timer::Lifetime)];
    let more = json!({
        "state": state(record),
        "startedAt": write_time(record.created),
        "endAt": write_time(ends.into_iter().flatten().min().unwrap_or(record.created + CENTURY)),
        "diskSizeMB": disk_bytes(&real_limits(record)) >> 20,
        "metadata": record.settings.tags,
        "pausedRetentionSeconds": life.term(Timer::Retention).map(|retention| retention.as_secs()),
        "expiresAt": life.expiry(Timer::Retention).map(write_time),
    });
    merged(basics(record), more)
}

pub fn detail(dialect: &Dialect, record: &Record, client: &Client) -> Value {
    let (mut note, policy, life) =
        (Note::of(&record.settings), &record.settings.network, &record.settings.life);
    if !note.policy().is_ok_and(|own| own == *policy) {
        // Another dialect has set it.
        note.allow = policy.allow.iter().map(ToString::to_string).collect();
        note.deny = policy
            .deny
            .iter()
            .map(ToString::to_string)
            .chain((!policy.public).then(|| "0.0.0.0/0".into()))
            .collect();
        note.internet = None;
    }
    let mut network =
        json!({"allowOut": note.allow, "denyOut": note.deny, "allowPublicTraffic": note.public_ports});
    note.masked_host.into_iter().for_each(|host| network["maskRequestHost"] = host.into());
    let pauses = life.deadline(Timer::Timeout).is_some_and(|timeout| timeout.then != OnExpiry::Delete);
    let more = json!({
        "allowInternetAccess": note.internet,
        "network": network,
        "lifecycle": {"autoResume": life.wakes_on_use, "onTimeout": if pauses { "pause" } else { "kill" }},
    });
    merged(merged(listed(record), keys(dialect, record, client)), more)
}

#[derive(Deserialize)]
struct Span {
    start: Option<u64>,
    end: Option<u64>,
}

pub async fn metrics(
    State(dialect): State<Dialect>,
    Named(sandbox): Named,
    uri: Uri,
) -> ApiResult<Json<Vec<Value>>> {
    let (span, record) = (request::query::<Span>(&uri)?, sandbox.record());
    let limits = real_limits(&record);
    let cpus = cpu_count(&limits);
    let view = |sample: Sample| {
        let second = sample.at.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs();
        (span.start.unwrap_or(0)..=span.end.unwrap_or(u64::MAX)).contains(&second).then(|| {
            json!({
                "timestamp": write_time(sample.at), "timestampUnix": second,
                "cpuCount": cpus, "cpuUsedPct": (100.0 * sample.cores.unwrap_or(0.0) / cpus as f64).min(100.0),
                "memUsed": sample.memory_bytes.unwrap_or(0), "memCache": sample.cache_bytes.unwrap_or(0),
                "memTotal": limits.memory_bytes.value(),
                "diskUsed": sample.disk_bytes.unwrap_or(0), "diskTotal": disk_bytes(&limits),
            })
        })
    };
    Ok(Json(dialect.node.samples(&sandbox).await?.into_iter().filter_map(view).collect()))
}
