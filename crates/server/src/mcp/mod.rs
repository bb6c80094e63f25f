//! The Model Context Protocol: a few tools, made for a model, on stdio or over HTTP.

mod arguments;
mod cell_output;
mod client;
mod copying;
mod excerpt;
mod files;
mod management;
mod media;
mod messages;
mod project;
mod project_files;
mod running;
mod scaling;
mod stdio;
mod tool;

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use arenite_common::{Error, ErrorKind, Result};
use arenite_node::{ABANDONED_AFTER, Origin};
use axum::extract::Request;
use axum::http::header::CONTENT_LENGTH;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures_util::FutureExt;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    InitializeRequestParams, InitializeResult, JsonObject, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};

use self::client::Client;
pub use self::client::Provider;
use self::messages::{LONGEST_MESSAGE, Refusal};
pub use self::project_files::ProjectFiles;
use self::stdio::StdioTransport;
use self::tool::ToolCall;
use crate::access::Caller;
use crate::admission::Admission;
use crate::request;

macro_rules! tools {
    ($($tool:ty),*) => {
        fn describe_all(provider: &Provider) -> Vec<Tool> {
            let mut tools = Vec::new();
            $(if <$tool>::is_offered(provider) {
                tools.push(describe::<$tool>(provider));
            })*
            tools
        }

        async fn call(client: &Client, name: &str, arguments: JsonObject) -> Option<Result<CallToolResult>> {
            $(if name == <$tool>::NAME && <$tool>::is_offered(&client.provider) {
                return Some(run::<$tool>(client, arguments).await);
            })*
            None
        }
    };
}

tools!(
    running::RunCode,
    running::RunCommand,
    files::Read,
    files::Write,
    files::List,
    project::Diff,
    copying::CopyIn,
    copying::CopyOut,
    management::Create,
    management::List,
    management::Delete,
    management::Snapshot,
    management::Fork
);

fn describe<T: ToolCall>(provider: &Provider) -> Tool {
    let hints = ToolAnnotations::new().read_only(T::READ_ONLY).open_world(!provider.network.is_none());
    Tool::new(T::NAME, T::ABOUT, serde_json::Map::new()).with_input_schema::<T>().with_annotations(hints)
}

async fn run<T: ToolCall>(client: &Client, given: JsonObject) -> Result<CallToolResult> {
    let arguments = arguments::coerce(given, &describe::<T>(&client.provider).input_schema);
    let call: T = request::parse_json(serde_json::Value::Object(arguments).to_string().as_bytes())?;
    // Even after a fault of ours, the client must get its answer.
    match AssertUnwindSafe(call.run(client)).catch_unwind().await {
        Ok(outcome) => outcome,
        Err(_) => Err(ErrorKind::Internal.error("the tool has failed; the server's log says why")),
    }
}

struct Handler {
    /// For requests that belong to no session.
    shared: Arc<Client>,
    has_sessions: bool,
    /// Of this handler's session, once that has begun.
    own: OnceLock<Arc<Client>>,
}

impl Drop for Handler {
    fn drop(&mut self) {
        if let (Some(own), Ok(runtime)) = (self.own.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { own.clear().await });
        }
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let network = match &self.shared.provider.network {
            policy if policy.is_none() => {
                "Sandboxes have no network, so nothing can be downloaded or installed from outside.".into()
            }
            policy => format!("Their outbound network is: {policy}."),
        };
        let files = match &self.shared.provider.project {
            None => "cannot see or change the user's files".into(),
            Some(path) => format!(
                "each have a private copy of the user's project at {}, which is the working folder. Changes never reach \
                 the real one, so show the user a diff of those that should, from diff_project",
                path.display()
            ),
        };
        let mut instructions = format!(
            "These tools work in Linux sandboxes that {files}. Leave `sandbox` out to use the \
             default one, which is made at first use. Files, variables and background jobs last from call to call. {network}"
        );
        for path in self.shared.provider.node.default_volume_paths() {
            instructions +=
                &format!(" All sandboxes share the volume at {}, whose files outlive them.", path.display());
        }

        for secret in &self.shared.provider.secrets {
            let hosts: Vec<_> = secret.hosts.iter().map(ToString::to_string).collect();
            instructions += &format!(
                " ${} stands for a secret: use it as the real one, in a header or a Basic login of requests to {}.",
                secret.variable,
                hosts.join(", ")
            );
        }
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("arenite", env!("CARGO_PKG_VERSION")))
            .with_instructions(instructions)
    }

    async fn initialize(
        &self,
        request: InitializeRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<InitializeResult, ErrorData> {
        if self.has_sessions {
            self.own.get_or_init(|| self.shared.new_session().into());
        }
        context.peer.set_peer_info(request.clone());
        self.negotiate_initialize(&request)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let mut tools = describe_all(&self.shared.provider);
        if self.shared.provider.project.is_none() {
            tools.retain(|tool| tool.name != project::Diff::NAME);
        }
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let client = self.own.get().unwrap_or(&self.shared);
        // Over HTTP a call runs in its session's task, and would outlive the request that made it.
        let http = context.extensions.get::<Parts>().map(|parts| &parts.extensions);
        let caller = http.and_then(|extensions| extensions.get::<Caller>());
        let origin = caller.map_or_else(Origin::current, |caller| caller.credential.origin());
        let work = call(client, &request.name, request.arguments.unwrap_or_default());
        let work = origin.scope(context.ct.run_until_cancelled(Box::pin(work)));
        let done = match http.and_then(|extensions| extensions.get::<Admission>()) {
            Some(admission) => tokio::select! {
                done = work => done,
                () = admission.revoked() => None,
            },
            None => work.await,
        };
        let message = match done {
            Some(Some(Ok(result))) => return Ok(result.into()),
            Some(Some(Err(error))) => error.message,
            Some(None) => {
                return Err(ErrorData::invalid_params(format!("there is no tool {:?}", request.name), None));
            }
            None => "the call was cancelled".into(),
        };
        Ok(CallToolResult::error(vec![ContentBlock::text(message)]).into())
    }
}

/// Returns when the client has gone.
pub async fn on_stdio(provider: Provider) -> Result<()> {
    let handler =
        Handler { shared: Client::shared(provider, None).into(), has_sessions: false, own: OnceLock::new() };
    match handler.serve(StdioTransport::start()).await {
        Ok(service) => {
            service.waiting().await.map(drop).map_err(|cause| crate::error::failed("serve MCP", cause))
        }
        Err(rmcp::service::ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(cause) => Err(Error::invalid(format!("cannot begin with the MCP client: {cause}"))),
    }
}

pub(crate) fn over_http(provider: Provider) -> Router {
    let shared = Arc::new(Client::shared(provider, Some(ABANDONED_AFTER)));
    shared.sandboxes.start_removing_abandoned_snapshots();
    let mut sessions = LocalSessionManager::default();
    sessions.session_config.keep_alive = Some(ABANDONED_AFTER);
    // The token keeps other sites out, under whatever name they reach us.
    let config = StreamableHttpServerConfig::default().disable_allowed_hosts().enforce_origin_validation();
    let handler = move || Ok(Handler { shared: shared.clone(), has_sessions: true, own: OnceLock::new() });
    let service = StreamableHttpService::new(
        handler,
        sessions.into(),
        // Mending can make a message several times as long.
        config.with_max_request_body_bytes(4 * LONGEST_MESSAGE),
    );
    Router::new().route_service("/mcp", service).route_layer(from_fn(normalise_body))
}

async fn normalise_body(request: Request, next: Next) -> Response {
    if request.method() != Method::POST {
        return next.run(request).await;
    }
    let (mut parts, body) = request.into_parts();
    let (status, refusal) = match request::read(body).await {
        Ok(Some(bytes)) => match messages::normalise(&bytes) {
            Ok(message) => {
                parts.headers.remove(CONTENT_LENGTH);
                return next.run(Request::from_parts(parts, message.into())).await;
            }
            Err(refusal) => (StatusCode::BAD_REQUEST, refusal),
        },
        // The response itself says which request it belongs to.
        Ok(None) => (StatusCode::PAYLOAD_TOO_LARGE, Refusal::too_long(b"", b"")),
        Err(error) => return (StatusCode::BAD_REQUEST, error.message).into_response(),
    };
    (status, Json(refusal.to_json())).into_response()
}
