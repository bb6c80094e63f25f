//! Lists, tags and deletes templates. A template has a version for each tag.

use std::collections::BTreeMap;

use arenite_builder::images::Image;
use arenite_common::Result;
use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{DEFAULT_TAG, Template, build_id, covers, missing, split, tag_of};
use crate::compat::e2b::error::ApiResult;
use crate::compat::e2b::extract::Id;
use crate::compat::e2b::state::E2bState;
use crate::compat::e2b::{listing, views};
use crate::request;
use arenite_api::time::write_time;

async fn images(e2b: &E2bState) -> Result<Vec<Image>> {
    Ok(e2b.node.images().list().await?.into_iter().filter(|image| image.name != Image::HOST).collect())
}

/// Never empty.
async fn versions(e2b: &E2bState, name: &str) -> Result<Vec<Image>> {
    let mut all = [images(e2b).await?, e2b.node.snapshots().await?].concat();
    all.retain(|image| covers(name, &image.name));
    if all.is_empty() {
        let stock = Template::find(e2b, name).await?;
        all.push(Image { name: stock.name, ..stock.image });
    }
    Ok(all)
}

fn view(e2b: &E2bState, versions: &[Image]) -> Value {
    let name = split(&versions[0].name).0;
    let times = || versions.iter().map(|image| image.created);
    let mut view = json!({
        "templateID": name, "names": [name], "aliases": [name], "public": false, "isDefault": super::STOCK.contains(&name),
        "createdAt": times().min().map(write_time), "updatedAt": times().max().map(write_time), "createdBy": null,
        "lastSpawnedAt": null, "spawnCount": 0, "buildCount": versions.len(), "buildStatus": "ready",
    });
    let default = versions.iter().find(|image| tag_of(&image.name) == DEFAULT_TAG);
    let image = default.unwrap_or(&versions[0]);
    let limits = super::size_of(image).limits().unwrap_or_default().over(e2b.node.default_limits());
    let build = json!({
        "buildID": build_id(image), "status": "ready", "createdAt": write_time(image.created),
        "updatedAt": write_time(image.created), "cpuCount": views::cpu_count(&limits),
        "memoryMB": limits.memory_bytes.value() >> 20, "diskSizeMB": views::disk_bytes(&limits) >> 20,
        "envdVersion": views::ENVD_VERSION,
    });
    if default.is_some() {
        view["defaultBuild"] = build.clone();
    }
    // A list has the build's fields beside the template's.
    views::merged(build, view)
}

pub async fn list(State(e2b): State<E2bState>, uri: Uri) -> ApiResult<Response> {
    let mut by_name = BTreeMap::<String, Vec<Image>>::new();
    for image in images(&e2b).await? {
        by_name.entry(split(&image.name).0.into()).or_default().push(image);
    }
    let key = |versions: &Vec<Image>| (versions[0].created, versions[0].name.clone());
    Ok(listing::page(&uri, by_name.into_values().collect(), key, |versions| view(&e2b, versions))?)
}

pub async fn get(State(e2b): State<E2bState>, Id(name): Id) -> ApiResult<Json<Value>> {
    Ok(Json(view(&e2b, &versions(&e2b, &name).await?)))
}

pub async fn alias(State(e2b): State<E2bState>, Id(name): Id) -> ApiResult<Json<Value>> {
    Ok(Json(json!({"templateID": split(&versions(&e2b, &name).await?[0].name).0, "public": false})))
}

pub async fn tags(State(e2b): State<E2bState>, Id(name): Id) -> ApiResult<Json<Vec<Value>>> {
    let tag = |image: &Image| json!({"tag": tag_of(&image.name), "buildID": build_id(image), "createdAt": write_time(image.created)});
    Ok(Json(versions(&e2b, &name).await?.iter().map(tag).collect()))
}

/// Returns whether there was any.
async fn remove(e2b: &E2bState, name: &str) -> Result<bool> {
    let [images, snapshots] = [images(e2b).await?, e2b.node.snapshots().await?].map(|all| {
        all.into_iter().map(|image| image.name).filter(|own| covers(name, own)).collect::<Vec<_>>()
    });
    for name in &images {
        e2b.node.images().remove(name).await?;
    }
    for name in &snapshots {
        e2b.node.remove_snapshot(name).await?;
    }
    Ok(!images.is_empty() || !snapshots.is_empty())
}

/// Also ends the template's builds, and discards the files that wait for one.
pub async fn delete(State(e2b): State<E2bState>, Id(name): Id) -> ApiResult<StatusCode> {
    let mut found = e2b.node.builds().uploads().discard(|image| covers(&name, image));
    for build in e2b.node.builds().list() {
        if covers(&name, &build.image.written) {
            found |= e2b.node.builds().cancel(&build.id).await.is_ok();
        }
    }
    if remove(&e2b, &name).await? || found { Ok(StatusCode::NO_CONTENT) } else { Err(missing(&name).into()) }
}

#[derive(Deserialize)]
struct Tags {
    #[serde(alias = "target")]
    name: String,
    tags: Vec<String>,
}

pub async fn add_tags(State(e2b): State<E2bState>, body: Body) -> ApiResult<(StatusCode, Json<Value>)> {
    let Tags { name, tags } = request::json(body).await?;
    let names = super::tagged(&name, &tags)?;
    let image = Template::find(&e2b, &name).await?.image;
    if image.is_host() {
        return Err(missing(&name).into());
    }
    for name in &names {
        e2b.node.images().tag(image.clone(), name).await?;
    }
    Ok((StatusCode::CREATED, Json(json!({"tags": tags, "buildID": build_id(&image)}))))
}

pub async fn remove_tags(State(e2b): State<E2bState>, body: Body) -> ApiResult<StatusCode> {
    let Tags { name, tags } = request::json(body).await?;
    versions(&e2b, split(&name).0).await?;
    for name in super::tagged(&name, &tags)? {
        remove(&e2b, &super::with_tag(&name.written)).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
