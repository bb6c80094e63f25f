//! The templates that there are, and their tags.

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

use super::{BUILD, DEFAULT_TAG, Template, covers, missing, split, tag_of};
use crate::compat::e2b::error::ApiResult;
use crate::compat::e2b::{Dialect, Id, listing, views};
use crate::request;
use crate::time::write_time;

/// 32 hexadecimal digits, in the form that the SDKs demand of a build's id.
pub fn as_uuid(digits: &str) -> String {
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| digits.get(part).unwrap_or_default()).join("-")
}

fn build_id(image: &Image) -> String {
    let own = image.config.labels.get(BUILD).filter(|_| image.source.is_none());
    own.cloned().unwrap_or_else(|| as_uuid(image.id().trim_start_matches("sha256:")))
}

async fn images(dialect: &Dialect) -> Result<Vec<Image>> {
    Ok(dialect.node.images().list().await?.into_iter().filter(|image| image.name != Image::HOST).collect())
}

/// Never empty.
async fn versions(dialect: &Dialect, name: &str) -> Result<Vec<Image>> {
    let mut all = [images(dialect).await?, dialect.node.snapshots().await?].concat();
    all.retain(|image| covers(name, &image.name));
    if all.is_empty() {
        let stock = Template::find(dialect, name).await?;
        all.push(Image { name: stock.name, ..stock.image });
    }
    Ok(all)
}

fn view(dialect: &Dialect, versions: &[Image]) -> Value {
    let (name, times) = (split(&versions[0].name).0, || versions.iter().map(|image| image.created));
    let mut view = json!({
        "templateID": name, "names": [name], "aliases": [name], "public": false, "isDefault": super::STOCK.contains(&name),
        "createdAt": times().min().map(write_time), "updatedAt": times().max().map(write_time), "createdBy": null,
        "lastSpawnedAt": null, "spawnCount": 0, "buildCount": versions.len(), "buildStatus": "ready",
    });
    let default = versions.iter().find(|image| tag_of(&image.name) == DEFAULT_TAG);
    let image = default.unwrap_or(&versions[0]);
    let limits = super::size_of(image).limits().unwrap_or_default().over(dialect.node.default_limits());
    let build = json!({
        "buildID": build_id(image), "status": "ready", "createdAt": write_time(image.created),
        "updatedAt": write_time(image.created), "cpuCount": views::cpu_count(&limits),
        "memoryMB": limits.memory_bytes.value() >> 20, "diskSizeMB": views::disk_bytes(&limits) >> 20,
        "envdVersion": views::ENVD_VERSION,
    });
    default.inspect(|_| view["defaultBuild"] = build.clone());
    // A list has the build's fields beside the template's.
    views::merged(build, view)
}

pub async fn list(State(dialect): State<Dialect>, uri: Uri) -> ApiResult<Response> {
    let mut by_name = BTreeMap::<String, Vec<Image>>::new();
    for image in images(&dialect).await? {
        by_name.entry(split(&image.name).0.into()).or_default().push(image);
    }
    let key = |versions: &Vec<Image>| (versions[0].created, versions[0].name.clone());
    Ok(listing::page(&uri, by_name.into_values().collect(), key, |versions| view(&dialect, versions))?)
}

pub async fn get(State(dialect): State<Dialect>, Id(name): Id) -> ApiResult<Json<Value>> {
    Ok(Json(view(&dialect, &versions(&dialect, &name).await?)))
}

pub async fn alias(State(dialect): State<Dialect>, Id(name): Id) -> ApiResult<Json<Value>> {
    Ok(Json(json!({"templateID": split(&versions(&dialect, &name).await?[0].name).0, "public": false})))
}

pub async fn tags(State(dialect): State<Dialect>, Id(name): Id) -> ApiResult<Json<Vec<Value>>> {
    let tag = |image: &Image| json!({"tag": tag_of(&image.name), "buildID": build_id(image), "createdAt": write_time(image.created)});
    Ok(Json(versions(&dialect, &name).await?.iter().map(tag).collect()))
}

/// Returns whether there was any.
async fn remove(dialect: &Dialect, name: &str) -> Result<bool> {
    let [images, snapshots] = [images(dialect).await?, dialect.node.snapshots().await?].map(|all| {
        all.into_iter().map(|image| image.name).filter(|own| covers(name, own)).collect::<Vec<_>>()
    });
    for name in &images {
        dialect.node.images().remove(name).await?;
    }
    for name in &snapshots {
        dialect.node.remove_snapshot(name).await?;
    }
    Ok(!images.is_empty() || !snapshots.is_empty())
}

/// Also ends the template's builds, and discards the files that wait for one.
pub async fn delete(State(dialect): State<Dialect>, Id(name): Id) -> ApiResult<StatusCode> {
    let mut found = dialect.builds.uploads.discard(&name);
    for build in dialect.node.builds().list() {
        if covers(&name, &build.image.written) {
            found |= dialect.node.builds().cancel(&build.id).await.is_ok();
        }
    }
    if remove(&dialect, &name).await? || found {
        Ok(StatusCode::NO_CONTENT)
    } else {
        Err(missing(&name).into())
    }
}

#[derive(Deserialize)]
struct Tags {
    #[serde(alias = "target")]
    name: String,
    tags: Vec<String>,
}

pub async fn assign(State(dialect): State<Dialect>, body: Body) -> ApiResult<(StatusCode, Json<Value>)> {
    let Tags { name, tags } = request::json(body).await?;
    let names = super::tagged(&name, &tags)?;
    let image = Template::find(&dialect, &name).await?.image;
    if image.is_host() {
        return Err(missing(&name).into());
    }
    for name in &names {
        dialect.node.images().tag(image.clone(), name).await?;
    }
    Ok((StatusCode::CREATED, Json(json!({"tags": tags, "buildID": build_id(&image)}))))
}

pub async fn withdraw(State(dialect): State<Dialect>, body: Body) -> ApiResult<StatusCode> {
    let Tags { name, tags } = request::json(body).await?;
    versions(&dialect, split(&name).0).await?;
    for name in super::tagged(&name, &tags)? {
        remove(&dialect, &super::with_tag(&name.written)).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
