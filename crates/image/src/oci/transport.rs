//! Sends requests to a registry and follows their redirects. Credentials go to the first origin only.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, LOCATION};
use reqwest::{Body, Client, Method, Request, Response, StatusCode, Url, redirect};

use super::endpoint::{Endpoint, Scheme};
use super::fault::Fault;
use super::firewall::{CheckedResolver, Firewall};
use crate::error::refused;

const MOST_REDIRECTS: usize = 10;

/// Makes a request's body, as often as the request is sent.
pub(super) type MakeBody<'a> = &'a (dyn Fn() -> Body + Sync);

pub(super) struct Transport {
    pub client: Client,
    resolver: Option<Arc<CheckedResolver>>,
}

pub(super) struct Answer {
    pub response: Response,
    /// Whether a redirect has led to another scheme, host or port, even if a later one led back.
    pub left_origin: bool,
}

impl Transport {
    /// `patience` is for each answer, from when its request starts to be sent.
    pub fn new(
        endpoint: &Endpoint,
        firewall: Option<Arc<dyn Firewall>>,
        patience: Option<Duration>,
    ) -> io::Result<Self> {
        let resolver = firewall.map(|firewall| Arc::new(CheckedResolver::new(firewall)));
        let mut builder = Client::builder()
            .user_agent(concat!("arenite/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .tls_backend_preconfigured(arenite_tls::client_config(certificate_folders(&endpoint.name))?)
            // TLS keeps a redirect from leading our requests to the services of this network.
            .https_only(endpoint.scheme == Scheme::Https)
            .connect_timeout(Duration::from_secs(15));
        if let Some(patience) = patience {
            builder = builder.read_timeout(patience);
        }
        if let Some(resolver) = &resolver {
            builder = builder.dns_resolver(resolver.clone());
        }
        if endpoint.is_local() {
            builder = builder.no_proxy();
        }
        Ok(Self { client: builder.build().map_err(io::Error::other)?, resolver })
    }

    /// A body that is part of `request` is a login, and so is not sent on to another origin.
    pub async fn send(&self, mut request: Request, body: Option<MakeBody<'_>>) -> Result<Answer, Fault> {
        let origin = request.url().origin();
        let mut left_origin = false;
        for _ in 0..=MOST_REDIRECTS {
            if let Some(resolver) = &self.resolver {
                resolver.check(request.url()).await?;
            }
            let mut copy = request.try_clone().expect("a stream is added only to the copy");
            if let Some(make) = body {
                *copy.body_mut() = Some(make());
            }
            let response = self.client.execute(copy).await?;
            let Some(next) = redirect_target(&response) else { return Ok(Answer { response, left_origin }) };
            left_origin |= next.origin() != origin;
            if left_origin {
                request.headers_mut().remove(AUTHORIZATION);
            }
            let repeats_body =
                matches!(response.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
            if request.body().is_some() && (left_origin || !repeats_body) {
                *request.method_mut() = Method::GET;
                *request.body_mut() = None;
                request.headers_mut().remove(CONTENT_TYPE);
            }
            *request.url_mut() = next;
        }
        Err(refused(format!("the registry sent over {MOST_REDIRECTS} redirects in a row")).into())
    }
}

/// Where Docker keeps the certificates to trust for one registry.
fn certificate_folders(registry: &str) -> Vec<std::path::PathBuf> {
    let settings = super::credentials::settings_folder().into_iter().chain(["/etc/docker".into()]);
    settings.map(|folder| folder.join("certs.d").join(registry)).collect()
}

fn redirect_target(response: &Response) -> Option<Url> {
    if matches!(response.status().as_u16(), 301..=303 | 307 | 308) { location(response) } else { None }
}

pub(super) fn location(response: &Response) -> Option<Url> {
    let location = str::from_utf8(response.headers().get(LOCATION)?.as_bytes()).ok()?;
    response.url().join(location).ok().filter(|url| ["http", "https"].contains(&url.scheme()))
}
