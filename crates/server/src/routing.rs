//! Sends each request to the routes of its token's workspace. Their node sees no other workspace, so no dialect
//! has to check that itself.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arenite_catalog::DEFAULT_WORKSPACE;
use arenite_common::lock;
use arenite_node::{Node, Origin};
use arenite_sandbox::network::Policy;
use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::Response;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

use crate::access::{self, Caller};
use crate::app::{App, AppState};
use crate::compat::{concave, databricks, e2b};
use crate::metrics::{self, Metrics};
use crate::{admission, console, health, mcp, published, rest, v1};

struct Routing {
    owners_token: String,
    /// The owner's, from which the others are made.
    app: App,
    e2b: e2b::E2bState,
    metrics: Arc<Metrics>,
    mcp_network: Policy,
    /// By workspace.
    routes: Mutex<HashMap<String, Routes>>,
}

#[derive(Clone)]
struct Routes {
    for_tokens: Router,
    /// In the owner's workspace. These also see the sandboxes that have resources of the host.
    for_owner: Option<Router>,
}

pub fn routes(
    app: &App,
    owners_token: String,
    mcp_network: Policy,
    meters: &metrics::SandboxMeters,
) -> Router {
    let e2b = e2b::E2bState::new(app.clone(), &owners_token);
    let metrics = Metrics::new(app.node.clone(), meters);
    let routing = Routing {
        owners_token,
        app: app.clone(),
        e2b: e2b.clone(),
        metrics: metrics.clone(),
        mcp_network,
        routes: Mutex::default(),
    };
    // Making them also starts to clear what the last server's MCP sessions have left.
    drop(routing.routes_of(DEFAULT_WORKSPACE));
    // Outside the routing, which would add its own headers to an app's answer.
    Router::new()
        .fallback(dispatch)
        .with_state(Arc::new(routing))
        .layer(from_fn_with_state(app.published.clone(), published::intercept))
        .layer(from_fn_with_state(e2b, e2b::intercept))
        .layer(from_fn_with_state(metrics, metrics::count))
}

async fn dispatch(State(routing): State<Arc<Routing>>, mut request: Request) -> Response {
    let mut origin = Origin::current();
    let routes = match Caller::of(request.headers(), &routing.owners_token, &routing.app.node) {
        Some(caller) => {
            request = match admission::admit(request, &caller.workspace, &caller.credential).await {
                Ok(request) => request,
                Err(refusal) => return refusal,
            };
            let routes = routing.routes_of(&caller.workspace);
            let routes = match routes.for_owner {
                Some(for_owner) if caller.is_owner() => for_owner,
                _ => routes.for_tokens,
            };
            origin = caller.credential.origin();
            request.extensions_mut().insert(caller);
            routes
        }
        // Each dialect refuses it in its own way.
        None => routing.routes_without_token(&request),
    };
    let Ok(response) = origin.scope(TowerToHyperService::new(routes).call(request)).await;
    response
}

impl Routing {
    /// An upload's address may name a workspace, but must not create one.
    fn routes_without_token(&self, request: &Request) -> Router {
        if let Some(workspace) = e2b::uploaders_workspace(request.uri())
            && let Some(routes) = lock(&self.routes).get(workspace)
        {
            return routes.for_tokens.clone();
        }
        self.routes_of(DEFAULT_WORKSPACE).for_tokens
    }

    fn routes_of(&self, workspace: &str) -> Routes {
        lock(&self.routes).entry(workspace.into()).or_insert_with(|| self.make_routes(workspace)).clone()
    }

    fn make_routes(&self, workspace: &str) -> Routes {
        let node = self.app.node.workspace(workspace);
        let provider = mcp::Provider {
            node: node.clone(),
            network: self.mcp_network.clone(),
            secrets: Vec::new(),
            project: None,
            project_files: None,
        };
        // All tokens of a workspace share its MCP sessions.
        let mcp = mcp::over_http(provider);
        let mut for_owner = None;
        if workspace == DEFAULT_WORKSPACE {
            for_owner = Some(self.routes_on(node.for_owner(), mcp.clone()));
        }
        Routes { for_tokens: self.routes_on(node, mcp), for_owner }
    }

    fn routes_on(&self, node: Node, mcp: Router) -> Router {
        let app = Arc::new(AppState { node, ..AppState::clone(&self.app) });
        Router::new()
            .merge(health::routes(app.node.clone()))
            .merge(concave::routes(app.clone()))
            .merge(mcp.route_layer(from_fn(access::guard)))
            .merge(self.metrics.routes())
            .merge(console::routes())
            .merge(e2b::routes(self.e2b.for_app(app.clone())))
            .merge(databricks::discovery())
            .merge(rest::router::serve(app.clone(), v1::routes().merge(databricks::routes(app))))
    }
}
