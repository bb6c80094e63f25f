//! Groups of sandboxes that reach each other by name.

use arenite_api::time::write_time;
use arenite_api::{ComposePlan, ComposeRequest, Empty, GroupDetails, GroupList, GroupMember, GroupSummary};
use arenite_catalog::State as Lifecycle;
use arenite_common::Result;
use arenite_sandbox::network::member_address;
use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::compose;
use crate::app::App;
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, Name, Query};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(plan_group))
        .routes(routes!(create_group, list_groups))
        .routes(routes!(get_group, delete_group))
        .routes(routes!(start_group))
        .routes(routes!(stop_group))
}

async fn details(app: &App, name: String, mut warnings: Vec<String>) -> Result<GroupDetails> {
    let mut members = Vec::new();
    for sandbox in app.node.group(&name)? {
        let run = app.node.service_run(&sandbox).await;
        let record = sandbox.record();
        let state = record.state_name().into();
        for warning in record.facts.map(|facts| facts.warnings).unwrap_or_default() {
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        let Some(group) = record.settings.group else { continue };
        let networks = group.attachments.networks;
        members.push(GroupMember {
            sandbox: record.name,
            service: record.settings.service.map(|service| service.name),
            state,
            address: if networks.is_empty() { None } else { Some(member_address(group.number).to_string()) },
            networks,
            exit_code: run.as_ref().and_then(|run| Some(run.verdict.as_ref()?.shell_code)),
            command_id: run.map(|run| run.command_id),
        });
    }
    Ok(GroupDetails { name, members, warnings })
}

/// Check compose files and make nothing; the answer first names the files and variables that the request lacks
#[utoipa::path(
    post,
    path = "/arenite/v1/groups:plan",
    request_body = ComposeRequest,
    responses((status = OK, body = ComposePlan))
)]
async fn plan_group(
    State(app): State<App>,
    JsonBody(request): JsonBody<ComposeRequest>,
) -> ApiResult<Json<ComposePlan>> {
    let (plan, _) = compose::plan(&app, request, true).await?;
    Ok(Json(plan))
}

/// Create a group from compose files, and wait until it is ready; after a failure or a hang-up, nothing is left
#[utoipa::path(
    post,
    path = "/arenite/v1/groups",
    request_body = ComposeRequest,
    responses((status = OK, body = GroupDetails))
)]
async fn create_group(
    State(app): State<App>,
    JsonBody(request): JsonBody<ComposeRequest>,
) -> ApiResult<Json<GroupDetails>> {
    let (plan, services) = compose::plan(&app, request, false).await?;
    app.node.create_group(&plan.name, services, compose::volumes(&plan)).await?;
    Ok(Json(details(&app, plan.name, plan.warnings).await?))
}

/// List groups, by name
#[utoipa::path(get, path = "/arenite/v1/groups", responses((status = OK, body = GroupList)))]
async fn list_groups(State(app): State<App>) -> Json<GroupList> {
    let mut groups = Vec::new();
    for (name, members) in app.node.groups() {
        groups.push(GroupSummary {
            name,
            running: members.iter().filter(|member| member.state == Lifecycle::Running).count(),
            create_time: members
                .iter()
                .map(|member| member.created)
                .min()
                .map(write_time)
                .unwrap_or_default(),
            sandboxes: members.into_iter().map(|member| member.name).collect(),
        });
    }
    Json(GroupList { groups })
}

/// Get a group's members; this neither starts them nor counts as activity
#[utoipa::path(
    get,
    path = "/arenite/v1/groups/{name}",
    params(("name" = String, Path)),
    responses((status = OK, body = GroupDetails))
)]
async fn get_group(State(app): State<App>, Name(name): Name) -> ApiResult<Json<GroupDetails>> {
    Ok(Json(details(&app, name, Vec::new()).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DeleteQuery {
    /// Whether to remove the volumes that the group has to itself, even if its sandboxes have gone. False by default.
    volumes: Option<bool>,
}

/// Delete all of a group's sandboxes, with their files
#[utoipa::path(
    delete,
    path = "/arenite/v1/groups/{name}",
    params(("name" = String, Path), DeleteQuery),
    responses((status = OK, body = Empty))
)]
async fn delete_group(
    State(app): State<App>,
    Name(name): Name,
    Query(query): Query<DeleteQuery>,
) -> ApiResult<Json<Empty>> {
    if query.volumes == Some(true) {
        app.node.delete_group_with_volumes(&name).await?;
    } else {
        app.node.delete_group(&name).await?;
    }
    Ok(Json(Empty {}))
}

/// Start a group's sandboxes in the order of their dependencies, and wait until it is ready
#[utoipa::path(
    post,
    path = "/arenite/v1/groups/{name}/start",
    params(("name" = String, Path)),
    responses((status = OK, body = GroupDetails))
)]
async fn start_group(
    State(app): State<App>,
    Name(name): Name,
    _: JsonBody<Empty>,
) -> ApiResult<Json<GroupDetails>> {
    app.node.start_group(&name).await?;
    Ok(Json(details(&app, name, Vec::new()).await?))
}

/// Stop a group's sandboxes, each after those that depend on it
#[utoipa::path(
    post,
    path = "/arenite/v1/groups/{name}/stop",
    params(("name" = String, Path)),
    responses((status = OK, body = GroupDetails))
)]
async fn stop_group(
    State(app): State<App>,
    Name(name): Name,
    _: JsonBody<Empty>,
) -> ApiResult<Json<GroupDetails>> {
    app.node.stop_group(&name).await?;
    Ok(Json(details(&app, name, Vec::new()).await?))
}
