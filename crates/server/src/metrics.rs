//! `/metrics`, for Prometheus.

use std::sync::Arc;

use arenite_node::Node;
use axum::{Extension, Router};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{Next, self};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::access::{Caller, self};

const KIND: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Metrics {
    node: Node,
    registry: Registry,
    answers: Family<[(&'static str, u16); 1], Counter>,
}

impl Metrics {
    pub fn new(node: Node) -> Arc<Self> {
        let mut it = Self { node, registry: Registry::with_prefix("arenite"), answers: Family::default() };
        it.registry.register("http_responses", "Answers on the server's port, by status", it.answers.clone());
        arenite_node::register_meters(&mut it.registry);
        it.into()
    }

    pub fn routes(self: &Arc<Self>) -> Router {
        let guard = middleware::from_fn(access::guard);
        Router::new().route("/metrics", get(scrape)).route_layer(guard).with_state(self.clone())
    }
}

/// The owner gets the whole server's figures, and any other token its workspace's.
async fn scrape(
    State(metrics): State<Arc<Metrics>>,
    Extension(caller): Extension<Caller>,
) -> Result<impl IntoResponse, StatusCode> {
    let (sandboxes, mut census) =
        (Family::<[(&str, &str); 1], Gauge>::default(), Registry::with_prefix("arenite"));
    let seen = metrics
        .node
        .workspaces()
        .into_iter()
        .filter(|it| caller.is_owner() || it.workspace_name() == caller.workspace);
    for (state, count) in seen.flat_map(|workspace| workspace.census()) {
        sandboxes.get_or_create(&[("state", state)]).inc_by(count as i64);
    }
    census.register("sandboxes", "Sandboxes, by state", sandboxes);
    let mut text = String::new();
    let mut registries = [&census].into_iter().chain(caller.is_owner().then_some(&metrics.registry));
    let written = registries.try_for_each(|registry| encode_registry(&mut text, registry));
    written.and_then(|()| encode_eof(&mut text)).or(Err(StatusCode::INTERNAL_SERVER_ERROR))?;
    Ok(([(CONTENT_TYPE, KIND)], text))
}

pub async fn count(State(metrics): State<Arc<Metrics>>, request: Request, next: Next) -> Response {
    let response = next.run(request).await;
    metrics.answers.get_or_create(&[("code", response.status().as_u16())]).inc();
    response
}
