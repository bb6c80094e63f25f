//! The connection to a server: where it is, its routes, and its errors.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use arenite_api::ErrorBody;
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;

const NEXT_SERVER_PATIENCE: Duration = Duration::from_secs(5);

/// Runs a command of the command line against the server.
pub fn with_server(work: impl AsyncFnOnce(&Api) -> Result<u8>) -> Result<u8> {
    // A thread that looks up a host name must not take a signal that is meant for the program.
    let block_signals = || arenite_sys::signals::block(&crate::signals::stop_signals());
    let runtime =
        tokio::runtime::Builder::new_current_thread().on_thread_start(block_signals).enable_all().build()?;
    let outcome = runtime.block_on(async { work(&Api::connect()?).await });
    // A thread may be stuck on our own output.
    runtime.shutdown_background();
    outcome
}

#[derive(Clone)]
pub struct Api {
    http: Client,
    base: Url,
    token: String,
}

/// The server answered with an error.
#[derive(Debug)]
pub struct ServerError {
    pub status: StatusCode,
    /// Empty if the answer was not that of an Arenite server.
    code: String,
    message: String,
}

/// Nothing was sent, so it is safe to try again.
#[derive(Debug)]
pub struct Unreachable(String);

impl fmt::Display for ServerError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl fmt::Display for Unreachable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// By the server's answer, or by the same code working on the data folder.
pub fn is_not_found(error: &anyhow::Error) -> bool {
    if let Some(error) = error.downcast_ref::<arenite_common::Error>() {
        return error.kind == arenite_common::ErrorKind::NotFound;
    }
    error.downcast_ref::<ServerError>().is_some_and(|error| error.status == StatusCode::NOT_FOUND)
}

pub fn is_invalid(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ServerError>().is_some_and(|error| error.code == "INVALID_PARAMETER_VALUE")
}

/// The server answers so only before a request has had any effect.
fn is_unavailable(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ServerError>().is_some_and(|error| error.status == StatusCode::SERVICE_UNAVAILABLE)
}

impl Api {
    /// Takes `ARENITE_URL` and `ARENITE_TOKEN`, each else that of the server on the local data folder.
    pub fn connect() -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let (url, token) = match variable("ARENITE_URL") {
            Some(url) => (
                crate::env::parse_url(&url).map_err(|fix| anyhow!("ARENITE_URL is {url:?}; {fix}"))?,
                variable("ARENITE_TOKEN")
                    .context("ARENITE_URL is set without ARENITE_TOKEN; `arenite env` prints both")?,
            ),
            None => {
                let found = crate::env::find_server(None)?;
                (found.url, variable("ARENITE_TOKEN").unwrap_or(found.token))
            }
        };
        Self::new(&url, &token)
    }

    pub fn new(url: &str, token: &str) -> Result<Self> {
        let _ = arenite_server::cryptography().install_default();
        // The token goes to the server alone: through no proxy, and after no redirect.
        let http = Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(10));
        // Loading the system's authorities takes longer than most commands do.
        let http = if url.starts_with("https:") { http } else { http.tls_certs_only([]) };
        Ok(Self {
            http: http.build().context("cannot set up TLS")?,
            base: url.parse()?,
            token: token.trim().into(),
        })
    }

    /// `None` if nothing answers.
    async fn health(&self) -> Option<Response> {
        self.http.get(self.route(&["healthz"]).url).send().await.ok()
    }

    async fn is_shutting_down(&self) -> bool {
        self.health().await.is_none_or(|health| health.headers().contains_key(RETRY_AFTER))
    }

    /// Waits for the end of the shutdown, and then a little for the next server.
    async fn wait_for_restart(&self) {
        crate::streams::say(crate::env::SHUTTING_DOWN);
        let mut last_heard = Instant::now();
        while last_heard.elapsed() < NEXT_SERVER_PATIENCE {
            match self.health().await {
                Some(health) if health.headers().contains_key(RETRY_AFTER) => last_heard = Instant::now(),
                Some(_) => return,
                None => {}
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    fn route(&self, segments: &[&str]) -> Route {
        let mut route = Route { api: self.clone(), url: self.base.clone() };
        for segment in segments {
            route = route.join(segment);
        }
        route
    }

    pub fn collection(&self, collection: &str) -> Route {
        self.route(&["arenite", "v1", collection])
    }

    pub fn sandboxes(&self) -> Route {
        self.collection("sandboxes")
    }

    pub fn sandbox(&self, name: &str) -> Route {
        self.sandboxes().join(name)
    }

    pub fn command(&self, sandbox: &str, id: &str) -> Route {
        self.sandbox(sandbox).join("commands").join(id)
    }
}

#[derive(Clone)]
pub struct Route {
    api: Api,
    url: Url,
}

impl Route {
    /// Adds one segment, whatever characters it has.
    pub fn join(&self, segment: &str) -> Self {
        let mut route = self.clone();
        // In a path these would stand for another route. No name has a space.
        let segment = if ["", ".", ".."].contains(&segment) { &format!("{segment} ") } else { segment };
        if let Ok(mut path) = route.url.path_segments_mut() {
            path.pop_if_empty().push(segment);
        }
        route
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.url.query_pairs_mut().append_pair(name, &value.to_string());
        self
    }

    pub async fn send(
        &self,
        method: Method,
        shape: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        let request = shape(self.api.http.request(method, self.url.clone()).bearer_auth(&self.api.token));
        // A body that is streamed can be sent only once.
        let again = request.try_clone();
        match (self.send_once(request).await, again) {
            (Err(error), Some(again)) if is_unavailable(&error) && self.api.is_shutting_down().await => {
                self.api.wait_for_restart().await;
                self.send_once(again).await
            }
            (outcome, _) => outcome,
        }
    }

    async fn send_once(&self, request: RequestBuilder) -> Result<Response> {
        let server = self.api.base.as_str().trim_end_matches('/');
        let response = request.send().await.map_err(|error| connection_error(server, error))?;
        let status = response.status();
        if status.is_success() || status.is_informational() {
            return Ok(response);
        }
        let text = response.text().await.unwrap_or_default();
        let (code, message) = match serde_json::from_str::<ErrorBody>(&text) {
            Ok(body) => (body.error_code, body.message),
            Err(_) => {
                let excerpt: String = text.trim().chars().take(200).collect();
                (String::new(), format!("the server at {server} answered {status}: {excerpt}"))
            }
        };
        Err(anyhow!(ServerError { status, code, message }))
    }

    pub async fn get<T: DeserializeOwned>(&self) -> Result<T> {
        read(self.send(Method::GET, |request| request).await?).await
    }

    pub async fn post<T: DeserializeOwned>(&self, body: &impl Serialize) -> Result<T> {
        read(self.send(Method::POST, |request| request.json(body)).await?).await
    }

    pub async fn patch<T: DeserializeOwned>(&self, body: &impl Serialize) -> Result<T> {
        read(self.send(Method::PATCH, |request| request.json(body)).await?).await
    }

    pub async fn put<T: DeserializeOwned>(&self, body: &impl Serialize) -> Result<T> {
        read(self.send(Method::PUT, |request| request.json(body)).await?).await
    }

    pub async fn delete(&self) -> Result<()> {
        self.send(Method::DELETE, |request| request).await.map(drop)
    }

    /// A POST whose answer is not needed.
    pub async fn post_only(&self, body: &impl Serialize) -> Result<()> {
        self.post::<serde::de::IgnoredAny>(body).await.map(drop)
    }

    /// Every item of a paged listing. `split` gives a page's items and the token of the next.
    pub async fn all<P: DeserializeOwned, T>(
        &self,
        split: impl Fn(P) -> (Vec<T>, Option<String>),
    ) -> Result<Vec<T>> {
        let (mut items, mut token) = split(self.get().await?);
        while let Some(next) = token {
            let page = split(self.clone().with("page_token", next).get().await?);
            items.extend(page.0);
            token = page.1;
        }
        Ok(items)
    }
}

fn connection_error(server: &str, error: reqwest::Error) -> anyhow::Error {
    let is_connect = error.is_connect();
    let is_untrusted = is_bad_certificate(&error);
    let cause = anyhow!(error).root_cause().to_string();
    if is_untrusted {
        anyhow!("cannot trust the server at {server}: {cause}; use what `arenite env --export` writes")
    } else if is_connect {
        anyhow!(Unreachable(format!(
            "cannot reach a server at {server}: {cause}; start one with `arenite serve`"
        )))
    } else {
        anyhow!("the request to {server} failed: {cause}")
    }
}

fn is_bad_certificate(error: &(dyn std::error::Error + 'static)) -> bool {
    if let Some(rustls::Error::InvalidCertificate(_)) = error.downcast_ref() {
        return true;
    }
    // The `source` of an I/O error skips the error that it wraps.
    if let Some(wrapped) = error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
        return is_bad_certificate(wrapped);
    }
    error.source().is_some_and(is_bad_certificate)
}

async fn read<T: DeserializeOwned>(response: Response) -> Result<T> {
    response.json().await.context("the answer is not that of an arenite server")
}
