//! Leads each request to the routes of its token's workspace. Those have a node that sees no other, so no
//! dialect has a check of its own to forget.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arenite_catalog::DEFAULT_WORKSPACE;
use arenite_sandbox::network::Policy;
use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::Response;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

use crate::access::{self, Caller};
use crate::compat::{concave, databricks, e2b};
use crate::metrics::{self, Metrics};
use crate::{App, Shared, console, exchange, health, mcp, published, rest, v1};

struct Front {
    owners_token: String,
    /// The owner's, from which the others are made.
    app: App,
    e2b: e2b::Dialect,
    metrics: Arc<Metrics>,
    mcp_network: Policy,
    routes: Mutex<HashMap<String, Router>>,
}

pub fn routes(
    app: &App,
    owners_token: String,
    mcp_network: Policy,
    meters: &metrics::SandboxMeters,
) -> Router {
    let (e2b, metrics) =
        (e2b::Dialect::new(app.clone(), &owners_token), Metrics::new(app.node.clone(), meters));
    let front = Front {
        owners_token,
        app: app.clone(),
        e2b: e2b.clone(),
        metrics: metrics.clone(),
        mcp_network,
        routes: Mutex::default(),
    };
    // Making them also starts to clear what the last server's MCP sessions have left.
    drop(front.routes_of(DEFAULT_WORKSPACE));
    // Outside the routing, which would add its own headers to an app's answer.
    Router::new()
        .fallback(dispatch)
        .with_state(Arc::new(front))
        .layer(from_fn_with_state(app.published.clone(), published::divert))
        .layer(from_fn_with_state(e2b, e2b::divert))
        .layer(from_fn_with_state(metrics, metrics::count))
}

async fn dispatch(State(front): State<Arc<Front>>, mut request: Request) -> Response {
    let routes = match Caller::of(request.headers(), &front.owners_token, &front.app.node) {
        Some(caller) => {
            request = match exchange::admit(request, &caller.workspace, &caller.credential).await {
                Ok(request) => request,
                Err(refusal) => return refusal,
            };
            let routes = front.routes_of(&caller.workspace);
            request.extensions_mut().insert(caller);
            routes
        }
        // Each dialect refuses it in its own way.
        None => {
            let named =
                e2b::uploaders_workspace(request.uri()).and_then(|name| front.made().get(name).cloned());
            named.unwrap_or_else(|| front.routes_of(DEFAULT_WORKSPACE))
        }
    };
    let Ok(response) = TowerToHyperService::new(routes).call(request).await;
    response
}

impl Front {
    fn made(&self) -> MutexGuard<'_, HashMap<String, Router>> {
        self.routes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn routes_of(&self, workspace: &str) -> Router {
        self.made().entry(workspace.into()).or_insert_with(|| self.make_routes(workspace)).clone()
    }

    fn make_routes(&self, workspace: &str) -> Router {
        let node = self.app.node.workspace(workspace);
        let app = Arc::new(Shared { node: node.clone(), ..Shared::clone(&self.app) });
        let mcp = mcp::over_http(mcp::Provider { node, network: self.mcp_network.clone(), project: None });
        Router::new()
            .merge(health::routes(app.node.clone()))
            .merge(concave::routes(app.clone()))
            .merge(mcp.route_layer(from_fn(access::guard)))
            .merge(self.metrics.routes())
            .merge(console::routes())
            .merge(self.e2b.for_app(app.clone()).routes())
            .merge(databricks::discovery())
            .merge(rest::router::serve(app.clone(), v1::routes().merge(databricks::routes(app))))
    }
}
