//! Ends an HTTP session when the token that began it is revoked.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::session::{SessionId, SessionManager};

use crate::exchange::Exchange;
use crate::request::header;

const SESSION_HEADER: &str = "mcp-session-id";

/// How often to see whether a session has ended in some other way.
const CHECK_EVERY: Duration = Duration::from_secs(60);

pub async fn end_at_revocation(
    State(sessions): State<Arc<LocalSessionManager>>,
    request: Request,
    next: Next,
) -> Response {
    let exchange = request.extensions().get::<Exchange>().cloned();
    let had_session = request.headers().contains_key(SESSION_HEADER);
    let response = next.run(request).await;
    let id = SessionId::from(header(response.headers(), SESSION_HEADER));
    if let Some(exchange) = exchange
        && exchange.is_revocable()
        && !had_session
        && !id.is_empty()
    {
        tokio::spawn(async move {
            while sessions.has_session(&id).await.unwrap_or(false) {
                if tokio::time::timeout(CHECK_EVERY, exchange.revoked()).await.is_ok() {
                    let _ = sessions.close_session(&id).await;
                    return;
                }
            }
        });
    }
    response
}
