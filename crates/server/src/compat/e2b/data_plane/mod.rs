//! Requests to one sandbox, which a header or the host's name picks out: commands, files, cells and ports.

mod auth;
mod cells;
mod connect;
mod entries;
mod filesystem;
mod methods;
mod processes;
mod transfer;
mod watches;

use arenite_catalog::State as Lifecycle;
use arenite_common::ErrorKind;
use arenite_node::{Sandbox, Session};
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::HOST;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryFutureExt, stream};

use self::auth::{ENVD_PORT, INTERPRETER_PORT, TRAFFIC_TOKEN, authenticate, find_target};
use super::error::{ApiError, ApiResult};
use super::settings::E2bSettings;
use super::state::E2bState;
use crate::request::{self, header};
use crate::{admission, proxy};

/// On the server's own port: whatever is for a sandbox never reaches the API.
pub async fn intercept(State(e2b): State<E2bState>, request: Request, next: Next) -> Response {
    let Some((sandbox, port)) = find_target(&e2b, &request) else { return next.run(request).await };
    let sandbox = match sandbox {
        Ok(sandbox) => sandbox,
        Err(error) => return refuse(request, error).await,
    };
    let credential = match authenticate(&e2b, &sandbox, port, &request) {
        Ok(credential) => credential,
        Err(error) => return refuse(request, error).await,
    };
    let request = match admission::admit(request, &sandbox.workspace(), &credential).await {
        Ok(request) => request,
        Err(refusal) => return refusal,
    };
    credential.origin().scope(serve(e2b, sandbox, port, request)).await
}

async fn serve(e2b: E2bState, sandbox: Sandbox, port: u16, request: Request) -> Response {
    let is_builtin = [ENVD_PORT, INTERPRETER_PORT].contains(&port);
    let session = match enter(&sandbox, is_builtin).await {
        Ok(session) => session,
        Err(error) => return refuse(request, error).await,
    };
    // A request that a pause has overtaken counts as one that came after it.
    let lost = async {
        sandbox.paused().await;
        while enter(&sandbox, is_builtin).await.is_ok() {
            sandbox.paused().await;
        }
    };
    let response = tokio::select! {
        response = answer(&e2b, &sandbox, session, port, request) => response,
        () = lost => return ApiError::gone().into_response(),
    };
    match response.status() {
        StatusCode::SERVICE_UNAVAILABLE if is_builtin && sandbox.state() != Lifecycle::Running => {
            ApiError::gone().into_response()
        }
        // A Connect stream ends by itself at a pause, with an error that says so.
        _ if header(response.headers(), "content-type").starts_with("application/connect") => response,
        _ if is_builtin && response.body().size_hint().exact().is_none() => {
            response.map(|body| cut_at_pause(body, &sandbox))
        }
        _ => response,
    }
}

async fn refuse(request: Request, error: ApiError) -> Response {
    request::discard(request.into_body()).await;
    error.into_response()
}

async fn answer(
    e2b: &E2bState,
    sandbox: &Sandbox,
    session: Session,
    port: u16,
    request: Request,
) -> Response {
    match (port, request.uri().path()) {
        (ENVD_PORT | INTERPRETER_PORT, "/health") => StatusCode::NO_CONTENT.into_response(),
        (ENVD_PORT, "/files") => transfer::serve(session, request).await.into_response(),
        (ENVD_PORT, _) => methods::serve(e2b, sandbox, session, request).await,
        (INTERPRETER_PORT, _) => {
            cells::serve(session, request, e2b.node.interrupt_grace()).await.into_response()
        }
        _ => forward(sandbox, session, port, request).await.into_response(),
    }
}

/// Makes the body fail when the sandbox is paused. Otherwise its reader would wait for ever.
fn cut_at_pause(body: Body, sandbox: &Sandbox) -> Body {
    let chunks = body.into_data_stream().take_until(Box::pin(sandbox.paused()));
    Body::from_stream(stream::try_unfold(chunks, async |mut chunks| match chunks.next().await {
        Some(chunk) => Ok(Some((chunk?, chunks))),
        None if chunks.take_result().is_some() => Err(axum::Error::new("the sandbox was paused")),
        None => Ok(None),
    }))
}

/// Wakes the sandbox, if it is set to wake on use. One that is merely stopped is also started for a caller with its token.
async fn enter(sandbox: &Sandbox, has_token: bool) -> ApiResult<Session> {
    // A pause may come between any two of these steps.
    for _ in 0..2 {
        let record = sandbox.record();
        let life = &record.settings.life;
        let may_start = match record.state {
            Lifecycle::Archiving | Lifecycle::Archived => false,
            _ if life.paused_at.is_some() => life.wakes_on_use,
            _ => life.wakes_on_use || has_token,
        };
        let entered = if record.state == Lifecycle::Running && life.paused_at.is_none() {
            sandbox.enter().await
        } else if may_start {
            sandbox.start().and_then(|()| sandbox.enter()).await
        } else {
            break;
        };
        match entered {
            Err(error) if matches!(error.kind, ErrorKind::NotFound | ErrorKind::WrongState) => {}
            session => return Ok(session?),
        }
    }
    Err(ApiError::gone())
}

async fn forward(
    sandbox: &Sandbox,
    session: Session,
    port: u16,
    mut request: Request,
) -> ApiResult<Response> {
    let target = request.uri().path_and_query().cloned().map(Into::into).unwrap_or_default();
    let headers = request.headers_mut();
    headers.remove(TRAFFIC_TOKEN);
    let mask = E2bSettings::of(&sandbox.record().settings).masked_host;
    if let Some(mask) = mask
        && let Ok(masked) = mask.replace("${PORT}", &port.to_string()).try_into()
        && let Some(real) = headers.insert(HOST, masked)
    {
        headers.insert("x-forwarded-host", real);
    }
    proxy::forward(session, port, target, request).await.map_err(|error| match sandbox.state() {
        Lifecycle::Running => ApiError::new(
            StatusCode::BAD_GATEWAY,
            format!("the sandbox is running, but the port is not open: {error}"),
        ),
        _ => ApiError::gone(),
    })
}
