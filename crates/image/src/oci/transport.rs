//! Sends a pull's requests and follows their redirects. Credentials go to the first origin only.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, LOCATION};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url, redirect};

use super::firewall::{CheckedResolver, Firewall};
use crate::error::refused;

const MOST_REDIRECTS: usize = 10;

pub(super) struct Transport {
    pub client: Client,
    resolver: Option<Arc<CheckedResolver>>,
}

pub(super) struct Answer {
    pub response: Response,
    /// Whether a redirect has led to another scheme, host or port, even if a later one led back.
    pub left_origin: bool,
}

pub(super) enum SendError {
    Http(reqwest::Error),
    Refused(io::Error),
}

impl Transport {
    /// Only a registry that `is_local` may do without TLS.
    pub fn new(is_local: bool, firewall: Option<Arc<dyn Firewall>>) -> io::Result<Self> {
        #[allow(deprecated, reason = "unlike the other provider, ring needs no cmake")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let resolver = firewall.map(|firewall| Arc::new(CheckedResolver::new(firewall)));
        let builder = || {
            let mut builder = Client::builder()
                .user_agent(concat!("arenite/", env!("CARGO_PKG_VERSION")))
                .redirect(redirect::Policy::none())
                .connect_timeout(Duration::from_secs(15))
                .read_timeout(Duration::from_secs(60));
            if let Some(resolver) = &resolver {
                builder = builder.dns_resolver(resolver.clone());
            }
            // Elsewhere, TLS keeps a redirect from leading our requests to the services of this network.
            if is_local { builder.no_proxy() } else { builder.https_only(true) }
        };
        // A machine with no authorities can still have a registry of its own.
        let client = builder().build().or_else(|_| builder().tls_certs_only([]).build());
        Ok(Self { client: client.map_err(io::Error::other)?, resolver })
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Answer, SendError> {
        let mut request = request.build().map_err(SendError::Http)?;
        let origin = request.url().origin();
        let mut left_origin = false;
        for _ in 0..=MOST_REDIRECTS {
            if let Some(resolver) = &self.resolver {
                resolver.check(request.url()).await.map_err(SendError::Refused)?;
            }
            let copy = request.try_clone().expect("no request of a pull has a stream for its body");
            let response = self.client.execute(copy).await.map_err(SendError::Http)?;
            let Some(next) = redirect_target(&response) else { return Ok(Answer { response, left_origin }) };
            left_origin |= next.origin() != origin;
            if left_origin {
                request.headers_mut().remove(AUTHORIZATION);
            }
            // The only body is a form with a refresh token.
            let repeats_body =
                matches!(response.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
            if left_origin || !repeats_body {
                *request.method_mut() = Method::GET;
                *request.body_mut() = None;
                request.headers_mut().remove(CONTENT_TYPE);
            }
            *request.url_mut() = next;
        }
        Err(SendError::Refused(refused(format!(
            "the registry sent over {MOST_REDIRECTS} redirects in a row"
        ))))
    }
}

fn redirect_target(response: &Response) -> Option<Url> {
    if !matches!(response.status().as_u16(), 301..=303 | 307 | 308) {
        return None;
    }
    let location = str::from_utf8(response.headers().get(LOCATION)?.as_bytes()).ok()?;
    response.url().join(location).ok().filter(|url| ["http", "https"].contains(&url.scheme()))
}
