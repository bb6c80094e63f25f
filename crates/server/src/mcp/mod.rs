//! The Model Context Protocol: a few tools, made for a model, on stdio or over HTTP.

mod excerpt;
mod files;
mod management;
mod picture;
mod running;
mod scope;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arenite_common::{Error, Result};
use arenite_node::Node;
use arenite_sandbox::network::Policy;
use axum::Router;
use axum::http::request::Parts;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    InitializeRequestParams, InitializeResult, ListToolsResult, PaginatedRequestParams, ServerCapabilities,
    ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use self::scope::Scope;
use crate::exchange::Exchange;
use crate::request;

/// Over HTTP a client may vanish without a word. Its sandboxes are deleted when they have not been used for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(4 * 3600);
const LONGEST_REQUEST: usize = 16 << 20;

/// All that a tool call has no say in.
pub struct Provider {
    pub node: Node,
    pub network: Policy,
    /// Where the sandboxes have a copy of one, to tell the model.
    pub project: Option<std::path::PathBuf>,
}

/// A tool, as its arguments.
trait Call: DeserializeOwned + JsonSchema + 'static {
    const NAME: &str;
    const ABOUT: &str;
    const READ_ONLY: bool = false;

    /// Dropping this stops the work.
    async fn run(self, scope: &Scope) -> Result<CallToolResult>;
}

macro_rules! tools {
    ($($tool:ty),*) => {
        fn catalogue(provider: &Provider) -> Vec<Tool> {
            vec![$(describe::<$tool>(provider)),*]
        }

        async fn call(scope: &Scope, name: &str, arguments: &[u8]) -> Option<Result<CallToolResult>> {
            $(if name == <$tool>::NAME {
                return Some(async { request::parse_json::<$tool>(arguments)?.run(scope).await }.await);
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
    management::Create,
    management::List,
    management::Delete,
    management::Snapshot,
    management::Fork
);

fn describe<T: Call>(provider: &Provider) -> Tool {
    let hints = ToolAnnotations::new().read_only(T::READ_ONLY).open_world(!provider.network.is_none());
    Tool::new(T::NAME, T::ABOUT, serde_json::Map::new()).with_input_schema::<T>().with_annotations(hints)
}

fn say(text: impl Into<String>) -> Result<CallToolResult> {
    Ok(CallToolResult::success(vec![ContentBlock::text(text)]))
}

struct Handler {
    /// For requests that belong to no session.
    shared: Arc<Scope>,
    has_sessions: bool,
    own: OnceLock<Arc<Scope>>,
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
        let files = self.shared.provider.project.as_ref().map_or("cannot see or change the user's files".into(), |path| {
            format!(
                "each have a private copy of the user's project at {}, which is the working folder. Changes never reach \
                 the real one, so show the user a diff of those that should",
                path.display()
            )
        });
        let instructions = format!(
            "These tools work in Linux sandboxes that {files}. Leave `sandbox` out to use the \
             default one, which is made at first use. Files, variables and background jobs last from call to call. {network}"
        );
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
            self.own.get_or_init(|| self.shared.another().into());
        }
        context.peer.set_peer_info(request.clone());
        self.negotiate_initialize(&request)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(catalogue(&self.shared.provider)))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (scope, arguments) =
            (self.own.get().unwrap_or(&self.shared), serde_json::json!(request.arguments).to_string());
        let work = context.ct.run_until_cancelled(call(scope, &request.name, arguments.as_bytes()));
        // Over HTTP a call runs in its session's task, and would outlive the request that made it.
        let done =
            match context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get::<Exchange>()) {
                Some(exchange) => tokio::select! {
                    done = work => done,
                    () = exchange.revoked() => None,
                },
                None => work.await,
            };
        let unknown = || ErrorData::invalid_params(format!("there is no tool {:?}", request.name), None);
        let done = done.unwrap_or(Some(Err(Error::invalid("the call was cancelled")))).ok_or_else(unknown)?;
        Ok(done.unwrap_or_else(|error| CallToolResult::error(vec![ContentBlock::text(error.message)])).into())
    }
}

/// Returns when the client has gone.
pub async fn on_stdio(provider: Provider) -> Result<()> {
    let handler =
        Handler { shared: Scope::shared(provider, None).into(), has_sessions: false, own: OnceLock::new() };
    match handler.serve(rmcp::transport::stdio()).await {
        Ok(service) => service.waiting().await.map(drop).map_err(|cause| crate::failed("serve MCP", cause)),
        Err(rmcp::service::ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(cause) => Err(Error::invalid(format!("cannot begin with the MCP client: {cause}"))),
    }
}

pub(crate) fn over_http(provider: Provider) -> Router {
    let (shared, mut sessions) =
        (Arc::new(Scope::shared(provider, Some(ABANDONED_AFTER))), LocalSessionManager::default());
    let scope = shared.clone();
    tokio::spawn(async move { scope.clear_snapshots_of_ended_sessions().await });
    sessions.session_config.keep_alive = Some(ABANDONED_AFTER);
    // The token keeps other sites out, under whatever name they reach us.
    let config = StreamableHttpServerConfig::default().disable_allowed_hosts().enforce_origin_validation();
    let handler = move || Ok(Handler { shared: shared.clone(), has_sessions: true, own: OnceLock::new() });
    let service = StreamableHttpService::new(
        handler,
        sessions.into(),
        config.with_max_request_body_bytes(LONGEST_REQUEST),
    );
    Router::new().route_service("/mcp", service)
}
