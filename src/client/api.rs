//! The connection to a server: where it is, its routes, and its errors.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const NEXT_SERVER_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Api {
    http: Client,
    base: Url,
    token: String,
}

/// The server's own word on why it did not do something.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    message: String,
}

/// Nothing was sent, so it is safe to try again.
#[derive(Debug)]
pub struct Unreachable(String);

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl fmt::Display for Unreachable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.status == StatusCode::NOT_FOUND)
}

/// The server answers so only before a request has had any effect.
fn is_unavailable(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.status == StatusCode::SERVICE_UNAVAILABLE)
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
            None => crate::env::find_server(None)
                .map(|found| (found.url, variable("ARENITE_TOKEN").unwrap_or(found.token)))?,
        };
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
        segments
            .iter()
            .fold(Route { api: self.clone(), url: self.base.clone() }, |route, segment| route.join(segment))
    }

    /// A collection among Arenite's own routes.
    pub fn own(&self, collection: &str) -> Route {
        self.route(&["arenite", "v1", collection])
    }

    pub fn sandboxes(&self) -> Route {
        self.own("sandboxes")
    }

    pub fn sandbox(&self, name: &str) -> Route {
        self.sandboxes().join(name)
    }

    pub fn command(&self, sandbox: &str, id: &str) -> Route {
        self.sandbox(sandbox).join("commands").join(id)
    }

    /// The sandbox among the Databricks routes.
    pub fn resource(&self, name: &str) -> Route {
        self.route(&["api", "2.0", "sandboxes", name])
    }

    pub fn files(&self, name: &str) -> Route {
        self.route(&["api", "2.0", "sandbox-files", "sandboxes", name])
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
        let response = request.send().await.map_err(|error| {
            match (error.is_connect(), anyhow!(error).root_cause().to_string()) {
                (true, cause) if cause.contains("certificate") => anyhow!(
                    "cannot trust the server at {server}: {cause}; use what `arenite env --export` writes"
                ),
                (true, cause) => anyhow!(Unreachable(format!(
                    "cannot reach a server at {server}: {cause}; start one with `arenite serve`"
                ))),
                (false, cause) => anyhow!("the request to {server} failed: {cause}"),
            }
        })?;
        let status = response.status();
        if status.is_success() || status.is_informational() {
            return Ok(response);
        }
        #[derive(Deserialize)]
        struct Body {
            message: String,
        }
        let text = response.text().await.unwrap_or_default();
        let foreign = |_| {
            format!(
                "the server at {server} answered {status}: {}",
                text.trim().chars().take(200).collect::<String>()
            )
        };
        Err(anyhow!(Refusal {
            status,
            message: serde_json::from_str(&text).map_or_else(foreign, |body: Body| body.message)
        }))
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

    /// A POST whose answer says nothing.
    pub async fn order(&self, body: &impl Serialize) -> Result<()> {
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

async fn read<T: DeserializeOwned>(response: Response) -> Result<T> {
    response.json().await.context("the answer is not that of an arenite server")
}
