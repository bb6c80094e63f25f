//! The route on which an SSH connection begins.

use arenite_node::Origin;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, UPGRADE};
use axum::response::{IntoResponse, Response};
use hyper_util::rt::TokioIo;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::Named;
use crate::app::App;
use crate::request::invalid;
use crate::rest::error::ApiResult;
use crate::rest::extract::SandboxPath;
use crate::{admission, ssh};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(open_ssh))
}

/// Turn this connection, sent with `Upgrade: ssh`, into one to an SSH server for the sandbox
///
/// The token is the only credential, so that server accepts the method `none`.
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/ssh",
    params(SandboxPath),
    responses((
        status = SWITCHING_PROTOCOLS,
        headers(("Arenite-Host-Key" = String, description = "The public host key, as known_hosts has it"))
    ))
)]
async fn open_ssh(
    State(app): State<App>,
    Named(sandbox): Named,
    mut request: Request,
) -> ApiResult<Response> {
    if request.headers().get(UPGRADE).is_none_or(|protocol| protocol != "ssh") {
        let fix = "send `Connection: upgrade` and `Upgrade: ssh`, over HTTP/1.1";
        return Err(invalid("Upgrade header", fix).into());
    }
    let session = sandbox.enter().await?;
    session.check_has_streams().await?;
    let key = app.ssh_host_key.private_key();
    let public = key.public_key().to_string();
    tokio::spawn(Origin::inherit(
        admission::upgrade(&mut request)
            .run(async move |client, _in_use| ssh::serve(TokioIo::new(client), key, sandbox, session).await),
    ));
    let headers = [(CONNECTION, "upgrade"), (UPGRADE, "ssh")];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers, [(ssh::HOST_KEY_HEADER, public)]).into_response())
}
