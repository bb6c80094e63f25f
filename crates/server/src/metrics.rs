//! `/metrics`, for Prometheus.

use std::sync::Arc;
use std::time::Duration;

use arenite_node::{Meters, Node};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};

use crate::access::{self, Caller};

const KIND: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What the node counts.
pub struct SandboxMeters {
    changes: Family<[(&'static str, &'static str); 1], Counter>,
    executions: Family<[(&'static str, &'static str); 1], Counter>,
    launches: Histogram,
}

impl Default for SandboxMeters {
    fn default() -> Self {
        let launches = Histogram::new(exponential_buckets(0.002, 2.0, 12));
        Self { changes: Family::default(), executions: Family::default(), launches }
    }
}

impl SandboxMeters {
    fn register(&self, registry: &mut Registry) {
        registry.register("lifecycle_changes", "Changes of a sandbox, by event", self.changes.clone());
        registry.register("executions", "Commands and cells that were started", self.executions.clone());
        registry.register_with_unit(
            "launch",
            "How long a sandbox took to start",
            Unit::Seconds,
            self.launches.clone(),
        );
    }
}

impl Meters for SandboxMeters {
    fn changed(&self, event: &'static str) {
        self.changes.get_or_create(&[("event", event)]).inc();
    }

    fn executed(&self, kind: &'static str) {
        self.executions.get_or_create(&[("kind", kind)]).inc();
    }

    fn launched(&self, took: Duration) {
        self.launches.observe(took.as_secs_f64());
    }
}

pub struct Metrics {
    node: Node,
    registry: Registry,
    answers: Family<[(&'static str, u16); 1], Counter>,
}

impl Metrics {
    pub fn new(node: Node, meters: &SandboxMeters) -> Arc<Self> {
        let mut it = Self { node, registry: Registry::with_prefix("arenite"), answers: Family::default() };
        it.registry.register("http_responses", "Answers on the server's port, by status", it.answers.clone());
        meters.register(&mut it.registry);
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
    for (state, count) in seen.flat_map(|workspace| workspace.count_by_state()) {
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
