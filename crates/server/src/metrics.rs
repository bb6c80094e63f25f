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

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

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
    responses: Family<[(&'static str, u16); 1], Counter>,
}

impl Metrics {
    pub fn new(node: Node, meters: &SandboxMeters) -> Arc<Self> {
        let mut it = Self { node, registry: Registry::with_prefix("arenite"), responses: Family::default() };
        it.registry.register(
            "http_responses",
            "Answers on the server's port, by status",
            it.responses.clone(),
        );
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
    let sandboxes = Family::<[(&str, &str); 1], Gauge>::default();
    for workspace in metrics.node.workspaces() {
        if caller.is_owner() || workspace.workspace_name() == caller.workspace {
            for (state, count) in workspace.count_by_state() {
                sandboxes.get_or_create(&[("state", state)]).inc_by(count as i64);
            }
        }
    }
    let mut gauges = Registry::with_prefix("arenite");
    gauges.register("sandboxes", "Sandboxes, by state", sandboxes);
    let mut registries = vec![&gauges];
    if caller.is_owner() {
        registries.push(&metrics.registry);
    }
    let text = encode(&registries).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], text))
}

fn encode(registries: &[&Registry]) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    for registry in registries {
        encode_registry(&mut text, registry)?;
    }
    encode_eof(&mut text)?;
    Ok(text)
}

pub async fn count(State(metrics): State<Arc<Metrics>>, request: Request, next: Next) -> Response {
    let response = next.run(request).await;
    metrics.responses.get_or_create(&[("code", response.status().as_u16())]).inc();
    response
}
