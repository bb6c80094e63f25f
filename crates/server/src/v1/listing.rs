//! The list of sandboxes: filtered, sorted, and in pages.

use std::time::{SystemTime, UNIX_EPOCH};

use arenite_api::SandboxPage;
use arenite_api::time::read_time;
use arenite_catalog::Record;
use arenite_common::Result;
use axum::Json;
use axum::extract::State;
use axum::http::Uri;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::details::details;
use crate::app::App;
use crate::published::ClientOrigin;
use crate::request::{self, invalid};
use crate::rest::error::ApiResult;
use crate::rest::extract::Query;
use crate::rest::paging::{self, Paging};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list))
}

/// A sandbox must pass every filter that is given.
#[derive(Default, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filters {
    /// `KEY=VALUE`, or `KEY` for any value. If it is repeated, a sandbox must have them all.
    #[param(required = false)]
    tag: Vec<String>,
    /// If it is repeated, any of them.
    #[param(required = false)]
    state: Vec<String>,
    /// The name that the sandbox shows as its image. If it is repeated, any of them.
    #[param(required = false)]
    image: Vec<String>,
    /// At this time or later.
    #[param(value_type = Option<String>)]
    created_after: Option<SystemTime>,
    #[param(value_type = Option<String>)]
    created_before: Option<SystemTime>,
    /// Whether its outbound policy permits anything.
    has_network: Option<bool>,
    min_command_count: Option<u64>,
    max_command_count: Option<u64>,
}

impl Filters {
    fn parse(uri: &Uri) -> Result<Self> {
        let mut filters = Self::default();
        for (name, value) in request::pairs(uri) {
            let time = || read_time(&value).ok_or_else(|| invalid(&name, "write it as RFC 3339 does"));
            let count = || value.parse().map_err(|_| invalid(&name, "write a whole number"));
            match &*name {
                "tag" => filters.tag.push(value.into_owned()),
                "state" => {
                    let states = Record::STATE_NAMES;
                    if !states.contains(&&*value) {
                        return Err(invalid("state", format_args!("choose one of {}", states.join(", "))));
                    }
                    filters.state.push(value.into_owned());
                }
                "image" => filters.image.push(value.into_owned()),
                "created_after" => filters.created_after = Some(time()?),
                "created_before" => filters.created_before = Some(time()?),
                "has_network" => {
                    filters.has_network =
                        Some(value.parse().map_err(|_| invalid(&name, "write true or false"))?)
                }
                "min_command_count" => filters.min_command_count = Some(count()?),
                "max_command_count" => filters.max_command_count = Some(count()?),
                "order" | "page_size" | "page_token" => {}
                // A mistyped filter would list every sandbox, perhaps to a program that deletes them.
                _ => {
                    return Err(invalid(
                        "query",
                        format_args!("there is no filter {name:?}; see /openapi.json"),
                    ));
                }
            }
        }
        Ok(filters)
    }

    fn accept(&self, record: &Record) -> bool {
        let tags = &record.settings.tags;
        let has_tag = |wanted: &String| match wanted.split_once('=') {
            Some((key, value)) => tags.get(key).is_some_and(|own| own == value),
            None => tags.contains_key(wanted),
        };
        let is_among = |wanted: &[String], own: &str| wanted.is_empty() || wanted.iter().any(|it| it == own);
        self.tag.iter().all(has_tag)
            && is_among(&self.state, record.state_name())
            && is_among(&self.image, record.image_name())
            && self.created_after.is_none_or(|time| record.created >= time)
            && self.created_before.is_none_or(|time| record.created < time)
            && self.has_network.is_none_or(|wanted| wanted != record.settings.network.is_none())
            && self.min_command_count.is_none_or(|least| record.executions >= least)
            && self.max_command_count.is_none_or(|most| record.executions <= most)
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    #[default]
    Name,
    Newest,
    Oldest,
}

impl Order {
    /// What a page token is good for.
    fn listing(self) -> &'static str {
        match self {
            Self::Name => "sandboxes",
            Self::Newest => "newest sandboxes",
            Self::Oldest => "oldest sandboxes",
        }
    }

    /// The listing is sorted by this. A page token holds it, and so stays valid when its sandbox is gone.
    fn key(self, record: &Record) -> Vec<u8> {
        let nanos = record.created.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        let mut key = match self {
            Self::Name => Vec::new(),
            Self::Newest => (u128::MAX - nanos).to_be_bytes().into(),
            Self::Oldest => nanos.to_be_bytes().into(),
        };
        key.extend(record.name.as_bytes());
        key
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OrderQuery {
    /// `name`, which is the default, `newest` or `oldest`.
    #[param(value_type = Option<String>)]
    order: Option<Order>,
}

/// List sandboxes
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes",
    params(Filters, OrderQuery, Paging),
    responses((status = OK, body = SandboxPage))
)]
async fn list(
    State(app): State<App>,
    origin: ClientOrigin,
    uri: Uri,
    Query(OrderQuery { order }): Query<OrderQuery>,
    Query(paging): Query<Paging>,
) -> ApiResult<Json<SandboxPage>> {
    let filters = Filters::parse(&uri)?;
    let order = order.unwrap_or_default();
    let size = paging.size(1000, 5000)? as usize;
    let after = paging.cursor(order.listing(), Some)?.unwrap_or_default();
    let mut records = app.node.select(|record| filters.accept(record) && order.key(record) > after);
    records.sort_by_cached_key(|record| order.key(record));
    let mut next_page_token = None;
    if records.len() > size {
        records.truncate(size);
        next_page_token = Some(paging::token(order.listing(), &order.key(&records[size - 1])));
    }
    let mut sandboxes = Vec::new();
    for record in records {
        sandboxes.push(details(&app, &origin, record).await?);
    }
    Ok(Json(SandboxPage { sandboxes, next_page_token }))
}
