//! `/metrics`, for Prometheus.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::{App, access};

const KIND: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Metrics {
    app: App,
    registry: Registry,
    sandboxes: Family<[(&'static str, &'static str); 1], Gauge>,
    answers: Family<[(&'static str, u16); 1], Counter>,
}

impl Metrics {
    pub fn new(app: App) -> Arc<Self> {
        let mut it = Self {
            app,
            registry: Registry::with_prefix("arenite"),
            sandboxes: Family::default(),
            answers: Family::default(),
        };
        it.registry.register("sandboxes", "Sandboxes, by state", it.sandboxes.clone());
        it.registry.register("http_responses", "Answers on the server's port, by status", it.answers.clone());
        arenite_engine::managed::register_meters(&mut it.registry);
        it.into()
    }

    pub fn routes(self: &Arc<Self>) -> Router {
        let guard = middleware::from_fn_with_state(self.app.clone(), access::guard);
        Router::new().route("/metrics", get(scrape)).route_layer(guard).with_state(self.clone())
    }
}

async fn scrape(State(metrics): State<Arc<Metrics>>) -> Result<impl IntoResponse, StatusCode> {
    for (state, count) in metrics.app.engine.census() {
        metrics.sandboxes.get_or_create(&[("state", state)]).set(count as i64);
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &metrics.registry)
        .or(Err(StatusCode::INTERNAL_SERVER_ERROR))?;
    Ok(([(CONTENT_TYPE, KIND)], text))
}

pub async fn count(State(metrics): State<Arc<Metrics>>, request: Request, next: Next) -> Response {
    let response = next.run(request).await;
    metrics.answers.get_or_create(&[("code", response.status().as_u16())]).inc();
    response
}
