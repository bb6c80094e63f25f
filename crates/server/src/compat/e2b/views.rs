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
use super::extract::Named;
use super::keys::Purpose;
use super::settings::E2bSettings;
use super::state::{E2bState, LOCAL_DOMAIN};
use crate::access::Caller;
use crate::request::{self, authority_of};
use arenite_api::time::write_time;

/// The oldest version for which the SDKs turn on all of their features.
pub const ENVD_VERSION: &str = "0.6.4";

/// The end that is shown for a sandbox that has none.
const CENTURY: Duration = Duration::from_secs(36_500 * 86_400);

/// The addresses and tokens that a client is given for a sandbox depend on these.
pub struct Client {
    /// What follows `PORT-ID.` in a port's address.
    domain: String,
    token: Option<String>,
}

impl FromRequestParts<E2bState> for Client {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, e2b: &E2bState) -> Result<Self, Self::Rejection> {
        let port = authority_of(&parts.uri, &parts.headers).and_then(|authority| authority.port_u16());
        let local = || port.map_or(LOCAL_DOMAIN.into(), |port| format!("{LOCAL_DOMAIN}:{port}"));
        let token = parts.extensions.get::<Caller>().and_then(|caller| caller.token.clone());
        Ok(Self { domain: e2b.published.wildcard().unwrap_or_else(local), token })
    }
}

/// An E2B sandbox that was stopped along with the server counts as running, since its next use starts it.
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
    E2bSettings::of(&record.settings)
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
    let mut limits = record.settings.limits;
    let unenforced = record.unenforced();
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
    if let Value::Object(fields) = more {
        for (name, value) in fields {
            view[name] = value;
        }
    }
    view
}

fn basics(record: &Record) -> Value {
    let limits = &real_limits(record);
    let template = template(record);
    json!({
        "sandboxID": record.id, "templateID": template, "alias": template, "clientID": "arenite",
        "envdVersion": ENVD_VERSION, "cpuCount": cpu_count(limits), "memoryMB": limits.memory_bytes.value() >> 20,
    })
}

fn keys(e2b: &E2bState, record: &Record, Client { domain, token }: &Client) -> Value {
    // A context is managed with the traffic token alone, so every sandbox has one.
    let [access, traffic] = [Purpose::Access, Purpose::Traffic]
        .map(|purpose| e2b.keys.issue(purpose, &record.id, token.as_deref()));
    json!({"envdAccessToken": access, "trafficAccessToken": traffic, "domain": domain})
}

/// What a client needs in order to use it.
pub fn connection(e2b: &E2bState, record: &Record, client: &Client) -> Value {
    merged(basics(record), keys(e2b, record, client))
}

pub fn listed(record: &Record) -> Value {
    let life = &record.settings.life;
    let ends = [life.paused_at, life.expiry(Timer::Timeout), life.expiry(Timer::Lifetime)];
    let volumes = record.settings.volumes.iter();
    let volumes: Vec<_> = volumes.map(|used| json!({"name": used.name, "path": used.destination})).collect();
    let more = json!({
        "state": state(record),
        "volumeMounts": volumes,
        "startedAt": write_time(record.created),
        "endAt": write_time(ends.into_iter().flatten().min().unwrap_or(record.created + CENTURY)),
        "diskSizeMB": disk_bytes(&real_limits(record)) >> 20,
        "metadata": record.settings.tags,
        "pausedRetentionSeconds": life.term(Timer::Retention).map(|retention| retention.as_secs()),
        "expiresAt": life.expiry(Timer::Retention).map(write_time),
    });
    merged(basics(record), more)
}

pub fn detail(e2b: &E2bState, record: &Record, client: &Client) -> Value {
    let mut own = E2bSettings::of(&record.settings);
    let policy = &record.settings.network;
    let life = &record.settings.life;
    if !own.policy().is_ok_and(|translated| translated == *policy) {
        // Another dialect has set it.
        own.allow = policy.allow.iter().map(ToString::to_string).collect();
        own.deny = policy.deny.iter().map(ToString::to_string).collect();
        if !policy.public {
            own.deny.push("0.0.0.0/0".into());
        }
        own.internet = None;
    }
    let mut network =
        json!({"allowOut": own.allow, "denyOut": own.deny, "allowPublicTraffic": own.public_ports});
    if let Some(host) = own.masked_host {
        network["maskRequestHost"] = host.into();
    }
    if let Some(proxy) = &record.settings.proxy {
        network["egressProxy"] = super::proxy::describe(proxy);
    }
    if !record.settings.header_rules.is_empty() {
        network["rules"] = super::header_rules::view(&record.settings.header_rules);
    }
    let pauses = life.deadline(Timer::Timeout).is_some_and(|timeout| timeout.then != OnExpiry::Delete);
    let more = json!({
        "allowInternetAccess": own.internet,
        "network": network,
        "lifecycle": {"autoResume": life.wakes_on_use, "onTimeout": if pauses { "pause" } else { "kill" }},
    });
    merged(merged(listed(record), keys(e2b, record, client)), more)
}

#[derive(Deserialize)]
struct TimeRange {
    start: Option<u64>,
    end: Option<u64>,
}

pub async fn metrics(
    State(e2b): State<E2bState>,
    Named(sandbox): Named,
    uri: Uri,
) -> ApiResult<Json<Vec<Value>>> {
    let range: TimeRange = request::query(&uri)?;
    let limits = real_limits(&sandbox.record());
    let cpus = cpu_count(&limits);
    let samples = e2b.node.samples(&sandbox).await?;
    // The disk may not have been measured yet when the first were taken.
    let first_disk_bytes = samples.iter().find_map(|sample| sample.disk_bytes);
    let view = |sample: Sample| {
        let second = sample.at.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs();
        if !(range.start.unwrap_or(0)..=range.end.unwrap_or(u64::MAX)).contains(&second) {
            return None;
        }
        Some(json!({
            "timestamp": write_time(sample.at), "timestampUnix": second,
            "cpuCount": cpus, "cpuUsedPct": (100.0 * sample.cores.unwrap_or(0.0) / cpus as f64).min(100.0),
            "memUsed": sample.memory_bytes.unwrap_or(0), "memCache": sample.cache_bytes.unwrap_or(0),
            "memTotal": limits.memory_bytes.value(),
            "diskUsed": sample.disk_bytes.or(first_disk_bytes).unwrap_or(0), "diskTotal": disk_bytes(&limits),
        }))
    };
    Ok(Json(samples.into_iter().filter_map(view).collect()))
}
