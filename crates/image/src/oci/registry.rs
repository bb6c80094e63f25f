//! The client of a registry. Every answer is bounded, and a cut-off download goes on where it stopped.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_TYPE, RANGE, RETRY_AFTER, WWW_AUTHENTICATE};
use reqwest::{RequestBuilder, Response, StatusCode, Url};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::documents::{LONGEST_DOCUMENT, parse};
use super::reference::DOCKER_HUB;
use super::transport::{Answer, SendError, Transport};
use super::{Credentials, Firewall, Reference};
use crate::digest;
use crate::error::refused;
use crate::tree::Budget;

const TRIES: u32 = 5;

pub struct Registry {
    reference: Reference,
    http: Transport,
    credentials: Option<Credentials>,
    /// Whether the credentials have been sent.
    used_login: AtomicBool,
    /// Only a registry on this machine may do without TLS. It is tried that way first.
    plain: AtomicBool,
    auth: Mutex<Auth>,
}

#[derive(Clone)]
enum Auth {
    None,
    Login,
    Token(String),
}

enum Fault {
    /// It may not come again, perhaps after so long.
    Transient(String, Option<Duration>),
    Permanent(io::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Permanent(error)
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        // The address may hold a signature.
        let error = error.without_url();
        let cause = causes(&error).last().map(ToString::to_string).unwrap_or_default();
        if causes(&error).any(is_certificate_error) {
            return refused(format!(
                "the registry is not trusted: {cause}; name its authority in SSL_CERT_FILE"
            ))
            .into();
        }
        Self::Transient(cause, None)
    }
}

type Cause = dyn std::error::Error + 'static;

/// An error and all that led to it. `io::Error::source` would skip the error that it wraps.
fn causes(error: &reqwest::Error) -> impl Iterator<Item = &Cause> {
    std::iter::successors(Some(error as &Cause), |cause| match cause.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as &Cause),
        None => cause.source(),
    })
}

fn is_certificate_error(cause: &Cause) -> bool {
    use rustls::Error::{InvalidCertificate, NoCertificatesPresented};
    matches!(cause.downcast_ref(), Some(InvalidCertificate(_) | NoCertificatesPresented))
}

fn is_not_http(cause: &Cause) -> bool {
    cause.downcast_ref().is_some_and(hyper::Error::is_parse)
}

impl From<SendError> for Fault {
    fn from(error: SendError) -> Self {
        match error {
            SendError::Http(error) => error.into(),
            SendError::Refused(error) => error.into(),
        }
    }
}

fn is_local(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Counts a failed try, and waits for the next, if there is to be one.
async fn back_off(fault: Fault, failures: &mut u32) -> io::Result<()> {
    *failures += 1;
    match fault {
        Fault::Permanent(error) => Err(error),
        Fault::Transient(why, _) if *failures == TRIES => Err(io::Error::new(
            io::ErrorKind::TimedOut,
            format!("the registry failed {TRIES} times, last with: {why}"),
        )),
        Fault::Transient(_, asked) => {
            let usual = Duration::from_millis(100 << *failures);
            tokio::time::sleep(asked.map_or(usual, |asked| asked.clamp(usual, Duration::from_secs(30))))
                .await;
            Ok(())
        }
    }
}

async fn small_body(mut response: Response) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        bytes.extend(chunk);
        if bytes.len() as u64 > LONGEST_DOCUMENT {
            return Err(refused("the registry sent a document of over 4 MiB").into());
        }
    }
    Ok(bytes)
}

impl Registry {
    pub(super) fn new(
        reference: Reference,
        credentials: Option<Credentials>,
        firewall: Option<Arc<dyn Firewall>>,
    ) -> io::Result<Self> {
        let local = Url::parse(&format!("http://{}", reference.registry)).is_ok_and(|url| is_local(&url));
        Ok(Self {
            reference,
            http: Transport::new(local, firewall)?,
            credentials,
            used_login: false.into(),
            plain: local.into(),
            auth: Mutex::new(Auth::None),
        })
    }

    pub(super) fn used_login(&self) -> bool {
        self.used_login.load(Ordering::Relaxed)
    }

    pub(super) async fn manifest(&self, version: &str) -> io::Result<Vec<u8>> {
        self.document(&format!("manifests/{version}")).await
    }

    pub(super) async fn small_blob(&self, digest: &str) -> io::Result<Vec<u8>> {
        self.document(&format!("blobs/sha256:{digest}")).await
    }

    async fn document(&self, path: &str) -> io::Result<Vec<u8>> {
        let mut failures = 0;
        loop {
            match async { small_body(self.get(path, 0).await?).await }.await {
                Ok(bytes) => return Ok(bytes),
                Err(fault) => back_off(fault, &mut failures).await?,
            }
        }
    }

    pub(super) async fn download(
        &self,
        blob: &str,
        size: u64,
        to: &Path,
        reserve: u64,
        progress: impl Fn(u64),
    ) -> io::Result<()> {
        let mut file = File::create(to)?;
        let mut hasher = digest::Hasher::default();
        let mut budget = Budget::new(to, reserve)?;
        let mut done = 0;
        let mut furthest = 0;
        let mut failures = 0;
        while done < size {
            let attempt = async {
                let mut response = self.get(&format!("blobs/sha256:{blob}"), done).await?;
                if response.status() != StatusCode::PARTIAL_CONTENT {
                    hasher = digest::Hasher::default();
                    done = 0;
                    file.rewind()?;
                }
                while let Some(chunk) = response.chunk().await? {
                    if done + chunk.len() as u64 > size {
                        return Err(refused(format!(
                            "it is longer than the {size} bytes that its manifest gives"
                        ))
                        .into());
                    }
                    budget.spend(chunk.len() as u64)?;
                    file.write_all(&chunk)?;
                    hasher.add(&chunk);
                    done += chunk.len() as u64;
                    progress(done);
                }
                if done < size {
                    Err(Fault::Transient(format!("it is cut short at {done} of {size} bytes"), None))
                } else {
                    Ok(())
                }
            };
            if let Err(fault) = attempt.await {
                // A try that got well beyond the others does not count against the rest.
                if done > furthest + size / 100 {
                    furthest = done;
                    failures = 0;
                }
                back_off(fault, &mut failures).await?;
            }
        }
        digest::check("it", blob, &hasher.finish())
    }

    async fn get(&self, path: &str, from: u64) -> Result<Response, Fault> {
        let mut answer = self.send(path, from).await;
        // This is how a server that speaks TLS takes plain HTTP.
        let wants_tls = match &answer {
            Ok(answer) => answer.response.status() == StatusCode::BAD_REQUEST && !answer.left_origin,
            Err(SendError::Http(error)) => causes(error).any(is_not_http),
            Err(SendError::Refused(_)) => false,
        };
        if wants_tls && self.plain.swap(false, Ordering::Relaxed) {
            answer = self.send(path, from).await;
        }
        let mut answer = answer?;
        // A host that the registry has sent us on to has no claim to the login.
        if answer.response.status() == StatusCode::UNAUTHORIZED && !answer.left_origin {
            *self.auth.lock().await = self.authenticate(&answer.response).await?;
            answer = self.send(path, from).await?;
        }
        self.accept(answer.response)
    }

    fn host(&self) -> &str {
        if self.reference.registry == DOCKER_HUB { "registry-1.docker.io" } else { &self.reference.registry }
    }

    async fn send(&self, path: &str, from: u64) -> Result<Answer, SendError> {
        let scheme = if self.plain.load(Ordering::Relaxed) { "http" } else { "https" };
        let url = format!("{scheme}://{}/v2/{}/{path}", self.host(), self.reference.repository);
        let request = self.http.client.get(url).header(ACCEPT, super::documents::MANIFESTS);
        let request = if from > 0 { request.header(RANGE, format!("bytes={from}-")) } else { request };
        let auth = self.auth.lock().await.clone();
        let request = match auth {
            Auth::None => request,
            Auth::Login => self.with_login(request),
            Auth::Token(token) => request.bearer_auth(token),
        };
        self.http.send(request).await
    }

    fn with_login(&self, request: RequestBuilder) -> RequestBuilder {
        let Some(Credentials { username, password }) = &self.credentials else { return request };
        self.used_login.store(true, Ordering::Relaxed);
        request.basic_auth(username, Some(password))
    }

    fn accept(&self, response: Response) -> Result<Response, Fault> {
        let status = response.status();
        let registry = &self.reference.registry;
        let (kind, message) = match status.as_u16() {
            200..300 => return Ok(response),
            408 | 429 | 500.. => {
                let asked = response
                    .headers()
                    .get(RETRY_AFTER)
                    .and_then(|seconds| seconds.to_str().ok()?.parse().ok());
                return Err(Fault::Transient(status.to_string(), asked.map(Duration::from_secs)));
            }
            401 | 403 => {
                let why = if self.credentials.is_some() {
                    "refuses your login for it"
                } else {
                    "needs a login for it"
                };
                (
                    io::ErrorKind::PermissionDenied,
                    format!("{why}, or has no such image; check the name, or run `docker login {registry}`"),
                )
            }
            404 => (
                io::ErrorKind::NotFound,
                if response.url().path().contains("/manifests/") {
                    "does not have it; check the name and the tag"
                } else {
                    "does not have it"
                }
                .into(),
            ),
            _ => (io::ErrorKind::InvalidData, format!("answered {status}")),
        };
        Err(io::Error::new(kind, format!("the registry {registry} {message}")).into())
    }

    async fn authenticate(&self, refusal: &Response) -> Result<Auth, Fault> {
        let mut challenges =
            refusal.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let Some(challenge) = challenges.find_map(bearer_challenge) else { return Ok(Auth::Login) };
        let safe = |url: &Url| url.scheme() == "https" || (is_local(url) && is_local(refusal.url()));
        let realm = challenge.get("realm").and_then(|realm| Url::parse(realm).ok()).filter(safe);
        let mut realm = realm.ok_or_else(|| refused("the registry names no token service that has TLS"))?;
        let scope = format!("repository:{}:pull", self.reference.repository);
        let service = challenge.get("service").map(|service| ("service", service));
        let fields = service.into_iter().chain([("scope", &scope)]);
        let request = match &self.credentials {
            Some(login @ Credentials { password, .. }) if login.token().is_some() => {
                let grant =
                    [("grant_type", "refresh_token"), ("client_id", "arenite"), ("refresh_token", password)];
                let form = form_urlencoded::Serializer::new(String::new())
                    .extend_pairs(fields)
                    .extend_pairs(grant)
                    .finish();
                self.used_login.store(true, Ordering::Relaxed);
                self.http
                    .client
                    .post(realm)
                    .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                    .body(form)
            }
            _ => {
                realm.query_pairs_mut().extend_pairs(fields);
                self.with_login(self.http.client.get(realm))
            }
        };
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let response = self.accept(self.http.send(request).await?.response)?;
        let grant: Grant = parse("the registry's token", &small_body(response).await?)?;
        Ok(grant
            .token
            .filter(|token| !token.is_empty())
            .or(grant.access_token)
            .map_or(Auth::None, Auth::Token))
    }
}

/// The fields of `Bearer realm="…",service="…"`.
fn bearer_challenge(header: &str) -> Option<BTreeMap<String, String>> {
    let (_, mut rest) = header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
    let mut fields = BTreeMap::new();
    while let Some((name, after)) = rest.split_once('=') {
        let value;
        (value, rest) = match after.trim_start().strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => after.split_once(',').unwrap_or((after, "")),
        };
        fields.insert(name.trim_matches([' ', ',']).to_ascii_lowercase(), value.into());
    }
    Some(fields)
}
