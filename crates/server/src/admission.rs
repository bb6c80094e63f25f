//! Ties a request to its credential, from the first header to the last byte of the response.
//!
//! The listener passes every request through [`serve`]. Whatever checks its credential then calls [`admit`].
//! From there on, revoking the token ends the handler, both bodies and an upgraded connection, in every dialect.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use arenite_common::{Result, lock};
use arenite_node::Token;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::body::{Frame, Incoming, SizeHint};
use hyper::service::Service;
use hyper::upgrade::Upgraded;
use hyper_util::service::TowerToHyperService;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use crate::access::Credential;
use crate::connections::{Connection, InUse};
use crate::request;

const REVOKED: &str = "the token has been revoked; ask the server's owner for another";

const SHORT_BODY: u64 = 64 << 10;
const SHORT_BODY_TIMEOUT: Duration = Duration::from_secs(2);

/// An extension of every request.
#[derive(Clone)]
pub struct Admission {
    connection: Weak<Connection>,
    /// The workspace token that the request was admitted under.
    token: watch::Sender<Option<Token>>,
}

impl Admission {
    /// Ends once the request's token is revoked. For work that goes on in a task of its own.
    pub fn revoked(&self) -> impl Future<Output = ()> + use<> {
        let mut admitted = self.token.subscribe();
        async move {
            let token = admitted.wait_for(Option::is_some).await.ok().and_then(|token| token.clone());
            match token {
                Some(token) => token.revoked().await,
                None => std::future::pending().await,
            }
        }
    }

    pub fn is_revocable(&self) -> bool {
        self.token.borrow().is_some()
    }
}

/// Ties a request to the workspace and the credential that it has shown. The error is the response for a token
/// that has been revoked, or a workspace that has too many connections.
pub async fn admit(request: Request, workspace: &str, credential: &Credential) -> Result<Request, Response> {
    let Some(admission) = request.extensions().get::<Admission>() else { return Ok(request) };
    if let Credential::Token(token) = credential {
        if token.is_revoked() {
            request::discard(request.into_body()).await;
            return Err(refusal(false));
        }
        admission.token.send_replace(Some(token.clone()));
    }
    let Some(connection) = admission.connection.upgrade() else { return Ok(request) };
    if let Err(error) = connection.identify(workspace, credential) {
        request::discard(request.into_body()).await;
        let headers = [(RETRY_AFTER, "1"), (CONNECTION, "close")];
        return Err((StatusCode::SERVICE_UNAVAILABLE, headers, format!("{error}\n")).into_response());
    }
    Ok(request)
}

pub async fn serve(
    connection: Arc<Connection>,
    routes: Router,
    request: Request<Incoming>,
) -> Result<Response, Infallible> {
    let in_use = connection.begin_use();
    let admission = Admission { connection: Arc::downgrade(&connection), token: watch::Sender::default() };
    let content_type = request::header(request.headers(), CONTENT_TYPE.as_str());
    let is_grpc = content_type == "application/grpc" || content_type.starts_with("application/grpc+");
    let mut request =
        request.map(|body| RequestBody { body: Some(body), revoked: Some(admission.revoked().boxed()) });
    request.extensions_mut().insert(admission.clone());
    let routes = TowerToHyperService::new(routes);
    let response = tokio::select! {
        biased;
        () = admission.revoked() => return Ok(refusal(is_grpc)),
        response = routes.call(request) => response?,
    };
    // The route may have met the revocation first, as a body that broke off.
    if !response.status().is_success() && admission.token.borrow().as_ref().is_some_and(Token::is_revoked) {
        return Ok(refusal(is_grpc));
    }
    Ok(response.map(|body| Body::new(ResponseBody::new(body, in_use, &admission, is_grpc))))
}

/// For a route that takes the client's connection over, in place of `hyper::upgrade::on`.
pub fn upgrade(request: &mut Request) -> Upgrade {
    let admission = request.extensions().get::<Admission>().cloned();
    let connection = admission.as_ref().and_then(|admission| admission.connection.upgrade());
    let client = hyper::upgrade::on(request);
    Upgrade { client, admission, in_use: connection.map(|connection| connection.begin_use()) }
}

pub struct Upgrade {
    client: hyper::upgrade::OnUpgrade,
    admission: Option<Admission>,
    in_use: Option<InUse>,
}

impl Upgrade {
    /// Runs `work` on the upgraded connection. That keeps its place in the table meanwhile, and a revocation ends it.
    /// Once `work` has dropped its [`InUse`], the connection may be closed to make room for another.
    pub async fn run<F>(self, work: impl FnOnce(Upgraded, InUse) -> F) -> std::io::Result<()>
    where
        F: Future<Output = std::io::Result<()>>,
    {
        let (Some(admission), Some(in_use)) = (self.admission, self.in_use) else { return Ok(()) };
        let connection = in_use.mark_upgraded();
        let client = self.client.await.map_err(std::io::Error::other)?;
        tokio::select! {
            biased;
            () = admission.revoked() => Ok(()),
            () = connection.evicted() => Ok(()),
            ended = work(client, in_use) => ended,
        }
    }
}

fn grpc_refusal() -> HeaderMap {
    const UNAUTHENTICATED: &str = "16";
    HeaderMap::from_iter([
        (HeaderName::from_static("grpc-status"), HeaderValue::from_static(UNAUTHENTICATED)),
        (HeaderName::from_static("grpc-message"), HeaderValue::from_static(REVOKED)),
    ])
}

/// Has the fields that each dialect's clients look for.
fn refusal(is_grpc: bool) -> Response {
    if is_grpc {
        return ([(CONTENT_TYPE, "application/grpc")], grpc_refusal()).into_response();
    }
    let body = serde_json::json!({
        "error_code": "UNAUTHENTICATED",
        "code": "unauthenticated",
        "message": REVOKED,
        "error": REVOKED,
    });
    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], Json(body)).into_response()
}

type Polled = Poll<Option<Result<Frame<Bytes>, axum::Error>>>;

/// Fails after a revocation, so that no reader takes a part for the whole.
struct RequestBody {
    /// `None` only while this is dropped.
    body: Option<Incoming>,
    /// `None` once it has ended.
    revoked: Option<BoxFuture<'static, ()>>,
}

impl HttpBody for RequestBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        if self.revoked.as_mut().is_none_or(|revoked| revoked.poll_unpin(context).is_ready()) {
            self.revoked = None;
            return Poll::Ready(Some(Err(axum::Error::new(REVOKED))));
        }
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        Pin::new(body).poll_frame(context).map_err(axum::Error::new)
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Incoming::size_hint).unwrap_or_default()
    }
}

/// A route may answer before a body has arrived, as with a 404. The connection would then be closed under a
/// client that has its next request on the way. So a short body is read to its end.
impl Drop for RequestBody {
    fn drop(&mut self) {
        let is_short = self.size_hint().exact().is_some_and(|left| (1..=SHORT_BODY).contains(&left));
        if is_short && let (Some(body), Ok(runtime)) = (self.body.take(), Handle::try_current()) {
            let read = axum::body::to_bytes(Body::new(body), SHORT_BODY as usize);
            runtime.spawn(async { tokio::time::timeout(SHORT_BODY_TIMEOUT, read).await });
        }
    }
}

/// Nothing polls a body whose client has stopped reading. So a revocation is awaited by a task, which takes the
/// route's body away and with it all that the body holds.
struct ResponseBody {
    source: Arc<Mutex<Option<(Body, InUse)>>>,
    /// Wakes the reader when the task has acted. Dropping it ends the task.
    taken: Option<oneshot::Receiver<()>>,
    is_grpc: bool,
    has_ended: bool,
}

impl ResponseBody {
    fn new(body: Body, in_use: InUse, admission: &Admission, is_grpc: bool) -> Self {
        let needs_task = admission.is_revocable() && !body.is_end_stream();
        let source = Arc::new(Mutex::new(Some((body, in_use))));
        let mut taken = None;
        if needs_task {
            let (mut sender, receiver) = oneshot::channel();
            let source = Arc::downgrade(&source);
            let revoked = admission.revoked();
            tokio::spawn(async move {
                tokio::select! {
                    () = sender.closed() => {}
                    () = revoked => {
                        if let Some(source) = source.upgrade() {
                            lock(&source).take();
                        }
                    }
                }
            });
            taken = Some(receiver);
        }
        Self { source, taken, is_grpc, has_ended: false }
    }
}

impl HttpBody for ResponseBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        if self.taken.as_mut().is_some_and(|taken| taken.poll_unpin(context).is_ready()) {
            self.taken = None;
        }
        if let Some((body, _)) = lock(&self.source).as_mut() {
            return Pin::new(body).poll_frame(context);
        }
        if std::mem::replace(&mut self.has_ended, true) {
            Poll::Ready(None)
        } else if self.is_grpc {
            Poll::Ready(Some(Ok(Frame::trailers(grpc_refusal()))))
        } else {
            Poll::Ready(Some(Err(axum::Error::new(REVOKED))))
        }
    }

    fn is_end_stream(&self) -> bool {
        lock(&self.source).as_ref().map_or(self.has_ended, |(body, _)| body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        lock(&self.source).as_ref().map(|(body, _)| body.size_hint()).unwrap_or_default()
    }
}
