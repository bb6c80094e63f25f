//! One request to a secret's host, and its answer.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use arenite_common::lock;
use arenite_egress::Site;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::header::SEC_WEBSOCKET_EXTENSIONS;
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};

use crate::access::Access;
use crate::range::Range;
use crate::request::{self, Filled, MOST_PLACEHOLDERS};
use crate::response::{self, Body};
use crate::scrub::Replacements;
use crate::spellings;
use crate::websocket::WebSocket;

/// The way to the real host.
pub enum Upstream {
    Http1(tokio::sync::Mutex<http1::SendRequest<Incoming>>),
    Http2(http2::SendRequest<Incoming>),
    /// Its handshake has failed, and the reason is among the sandbox's refusals.
    Failed,
}

/// What the requests of one connection share.
pub struct Exchanges {
    pub access: Arc<Access>,
    pub site: Site,
    pub upstream: Upstream,
    pub refuse: Box<dyn Fn(String) + Send + Sync>,
    /// Set from a request for a WebSocket on, unless the host declines.
    pub is_upgrading: AtomicBool,
    pub websocket: Mutex<Option<WebSocket>>,
}

/// The status and the reason.
type Refusal = (StatusCode, String);

impl Exchanges {
    /// An error breaks the connection or the stream off, as the host has done.
    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> io::Result<Response<Body>> {
        if let Upstream::Failed = self.upstream {
            let reason = format!(
                "no secure connection to {} could be made; the sandbox's refused connections say why",
                self.site
            );
            return Ok(response::refusal(StatusCode::BAD_GATEWAY, &reason));
        }
        let (mut head, body) = request.into_parts();
        let replacements = match self.prepare(&mut head).await {
            Ok(replacements) => replacements,
            Err(refusal) => return Ok(self.refuse(refusal)),
        };
        let is_to_head = head.method == Method::HEAD;
        let mut range = None;
        if !is_to_head && !replacements.is_empty() {
            range = Range::widen(&mut head.headers, &replacements);
        }
        let mut upgrade = head.extensions.remove::<OnUpgrade>();
        if !request::keep_only_websocket_upgrade(&mut head.headers) {
            upgrade = None;
        }
        self.is_upgrading.store(upgrade.is_some(), Ordering::SeqCst);
        let response = self.send(Request::from_parts(head, body)).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(self.begin_websocket(upgrade, response, replacements));
        }
        self.is_upgrading.store(false, Ordering::SeqCst);
        let is_partial = response.status() == StatusCode::PARTIAL_CONTENT;
        let scrubbed = match range {
            Some(range) if is_partial => range.narrow(response, replacements).await,
            _ => response::scrub(response, replacements, is_to_head).await,
        };
        Ok(scrubbed.unwrap_or_else(|_| self.refuse_unreadable()))
    }

    fn refuse(&self, (status, reason): Refusal) -> Response<Body> {
        let response = response::refusal(status, &reason);
        (self.refuse)(reason);
        response
    }

    fn refuse_unreadable(&self) -> Response<Body> {
        let reason = "the host's answer is in an encoding that cannot be searched for a secret's value";
        self.refuse((StatusCode::BAD_GATEWAY, reason.into()))
    }

    /// Gives the request its values. Returns what must be replaced in the answer.
    async fn prepare(&self, head: &mut Parts) -> Result<Replacements, Refusal> {
        let Self { access, site, .. } = self;
        if head.method == Method::CONNECT {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "a secret's host cannot be used as a proxy".into()));
        }
        if !request::is_for(site, head) {
            let reason =
                format!("the connection is to {site}, which has a secret, and the request's Host is another");
            return Err((StatusCode::MISDIRECTED_REQUEST, reason));
        }
        let values = access.values_for(site).await.map_err(|error| {
            tracing::error!(%error, "cannot read a sandbox's secrets");
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "the secrets cannot be read; the server's log says why".to_owned(),
            )
        })?;
        let filled = Filled::fill(&mut head.headers, &values).map_err(|_| {
            let reason = format!("the request has over {MOST_PLACEHOLDERS} placeholders");
            (StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, reason)
        })?;
        for name in &filled.left_out {
            (self.refuse)(format!(
                "the header {name} was left out: its secret does not exist, or is for other hosts"
            ));
        }
        for value in &filled.used {
            access.record_use(value, &site.host, head.method.as_str(), head.uri.path());
        }

        let mut replacements = Replacements::default();
        for (login, sent) in &filled.logins {
            replacements.add(login.as_bytes(), sent.as_bytes());
        }
        let mut hidden = Vec::new();
        for value in values.granted.into_iter().chain(values.of_rules).chain(access.sent_values()) {
            if hidden.contains(&value.text) {
                continue;
            }
            for (text, placeholder) in spellings::of(&value.text, &value.placeholder) {
                replacements.add(text.as_bytes(), placeholder.as_bytes());
            }
            hidden.push(value.text);
        }
        if !replacements.is_empty() {
            request::ask_for_no_compression(&mut head.headers);
        }
        request::keep_one_length(&mut head.headers);
        Ok(replacements)
    }

    async fn send(&self, request: Request<Incoming>) -> io::Result<Response<Incoming>> {
        let response = match &self.upstream {
            Upstream::Http1(sender) => {
                let mut sender = sender.lock().await;
                sender.ready().await.map_err(io::Error::other)?;
                sender.send_request(request).await
            }
            Upstream::Http2(sender) => sender.clone().send_request(request).await,
            Upstream::Failed => return Err(io::ErrorKind::NotConnected.into()),
        };
        response.map_err(io::Error::other)
    }

    fn begin_websocket(
        &self,
        inside: Option<OnUpgrade>,
        response: Response<Incoming>,
        replacements: Replacements,
    ) -> Response<Body> {
        let (mut head, _) = response.into_parts();
        match (inside, head.extensions.remove::<OnUpgrade>()) {
            (Some(inside), Some(outside)) if !head.headers.contains_key(SEC_WEBSOCKET_EXTENSIONS) => {
                let response = response::scrub_head(head, &replacements);
                *lock(&self.websocket) = Some(WebSocket { inside, outside, replacements });
                response
            }
            _ => self.refuse_unreadable(),
        }
    }
}
