//! A template's build, as a detached build: it is requested, started, and then polled.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use arenite_api::time::write_time;
use arenite_builder::build::{Build, BuildState, Instructions, LogLine, Target};
use arenite_builder::images::Spool;
use arenite_common::random_hex;
use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use serde::Deserialize;
use serde_json::{Value, json};

use super::steps::Definition;
use super::{BUILD_LABEL, CPUS_LABEL, DEFAULT_TAG, MEGABYTES_LABEL, as_uuid, split, tagged};
use crate::compat::e2b::error::ApiResult;
use crate::compat::e2b::extract::{BuildId, Id};
use crate::compat::e2b::size::Size;
use crate::compat::e2b::state::E2bState;
use crate::request::{self, invalid};

#[derive(Deserialize)]
struct NewBuild {
    name: Option<String>,
    alias: Option<String>,
    tags: Option<Vec<String>>,
    #[serde(flatten)]
    size: Size,
}

pub async fn request(State(e2b): State<E2bState>, body: Body) -> ApiResult<(StatusCode, Json<Value>)> {
    let NewBuild { name, alias, tags, size } = request::json(body).await?;
    let name = name.or(alias).ok_or_else(|| invalid("name", "it is missing"))?;
    let mut tags = tags.unwrap_or_default();
    if let Some(tag) = split(&name).1 {
        tags.insert(0, tag.into());
    }
    if tags.is_empty() {
        tags.push(DEFAULT_TAG.into());
    }
    size.limits()?;

    let id = as_uuid(&random_hex::<16>());
    let mut names = tagged(&name, &tags)?;
    let mut target = Target::named(names.remove(0));
    target.other_names = names;
    target.labels.insert(BUILD_LABEL.into(), id.clone());
    for (label, value) in [(CPUS_LABEL, size.cpus), (MEGABYTES_LABEL, size.megabytes)] {
        if let Some(value) = value {
            target.labels.insert(label.into(), value.to_string());
        }
    }
    let name = split(&target.name.written).0;
    let view = json!({
        "templateID": name, "buildID": id, "public": false, "names": [name], "aliases": [name], "tags": tags,
    });
    e2b.node.builds().request(&id, target, None)?;
    Ok((StatusCode::ACCEPTED, Json(view)))
}

pub async fn start(State(e2b): State<E2bState>, BuildId(id): BuildId, body: Body) -> ApiResult<StatusCode> {
    let definition: Definition = request::json(body).await?;
    let builds = e2b.node.builds();
    // Several steps may copy from one upload.
    let mut archives = HashMap::<String, Spool>::new();
    let recipe = definition.recipe(|hash| {
        let archive = match archives.entry(hash.into()) {
            Entry::Occupied(taken) => taken.into_mut(),
            Entry::Vacant(place) => place.insert(builds.uploads().take(hash)?),
        };
        Some(archive.path().into())
    })?;
    let (running, Target { name, other_names, mut labels }) = builds.start_requested(&id)?;
    labels.extend(definition.labels());
    match definition.base(&e2b).await {
        Ok(base) => {
            let build = Build {
                other_names,
                labels,
                use_cache: !definition.force,
                ..e2b.node.new_build(name, running)
            };
            build.detach(Instructions::Recipe(base, recipe), archives.into_values().collect());
        }
        // The SDKs learn of this from the build's status.
        Err(error) => running.finish(Err(error.into())),
    }
    Ok(StatusCode::ACCEPTED)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LogQuery {
    logs_offset: Option<usize>,
}

fn log_entry(line: &LogLine) -> Value {
    json!({"timestamp": write_time(line.time), "level": "info", "message": line.text})
}

pub async fn status(
    State(e2b): State<E2bState>,
    Id(template): Id,
    BuildId(id): BuildId,
    uri: Uri,
) -> ApiResult<Json<Value>> {
    let offset = request::query::<LogQuery>(&uri)?.logs_offset.unwrap_or(0);
    let (build, lines) = e2b.node.builds().log(&id, offset)?;
    let status = match build.state {
        BuildState::Requested => "waiting",
        BuildState::Running => "building",
        BuildState::Succeeded => "ready",
        BuildState::Failed(_) => "error",
    };
    let entries: Vec<_> = lines.iter().map(log_entry).collect();
    let mut view =
        json!({"templateID": template, "buildID": id, "status": status, "logs": [], "logEntries": entries});
    if let BuildState::Failed(failure) = build.state {
        let step = failure.step.map_or("base".into(), |number| number.to_string());
        view["reason"] = json!({"message": failure.error.message, "step": step});
    }
    Ok(Json(view))
}
