//! Requests about one repository: answers the registry's challenges, and puts its refusals into words.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use arenite_common::lock;
use reqwest::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER, WWW_AUTHENTICATE};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::Deserialize;

use super::challenge::bearer_fields;
use super::credentials::Credentials;
use super::documents::{LONGEST_DOCUMENT, parse};
use super::endpoint::{Endpoint, Scheme, is_local};
use super::fault::{Fault, Tries, message_of};
use super::firewall::Firewall;
use super::transport::{Answer, MakeBody, Transport};
use crate::error::refused;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Pull,
    Push,
}

pub struct Session {
    endpoint: Endpoint,
    purpose: Purpose,
    http: Transport,
    credentials: Option<Credentials>,
    /// Whether the credentials have been sent.
    used_login: AtomicBool,
    /// Whether the registry does without TLS, once that is known.
    is_plain: OnceLock<bool>,
    auth: Mutex<Auth>,
}

#[derive(Clone)]
enum Auth {
    None,
    Login,
    Token(String),
}

/// A request, all but its address.
pub struct Call<'a> {
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Option<MakeBody<'a>>,
}

impl Call<'_> {
    pub fn new(method: Method) -> Self {
        Self { method, headers: HeaderMap::new(), body: None }
    }
}

pub async fn small_body(mut response: Response) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        bytes.extend(chunk);
        if bytes.len() as u64 > LONGEST_DOCUMENT {
            return Err(refused("the registry sent a document of over 4 MiB").into());
        }
    }
    Ok(bytes)
}

fn bearer_challenge(refusal: &Response) -> Option<BTreeMap<String, String>> {
    let headers = refusal.headers().get_all(WWW_AUTHENTICATE);
    headers.iter().find_map(|value| bearer_fields(value.to_str().ok()?))
}

impl Session {
    pub fn new(
        endpoint: Endpoint,
        purpose: Purpose,
        credentials: Option<Credentials>,
        firewall: Option<Arc<dyn Firewall>>,
    ) -> io::Result<Self> {
        // An upload may take any time, so a push watches its own progress.
        let patience = if purpose == Purpose::Pull { Some(Duration::from_secs(60)) } else { None };
        Ok(Self {
            http: Transport::new(&endpoint, firewall, patience)?,
            is_plain: match endpoint.scheme {
                Scheme::Either => OnceLock::new(),
                scheme => OnceLock::from(scheme == Scheme::Http),
            },
            endpoint,
            purpose,
            credentials,
            used_login: false.into(),
            auth: Mutex::new(Auth::None),
        })
    }

    pub fn used_login(&self) -> bool {
        self.used_login.load(Ordering::Relaxed)
    }

    /// A mirror gets fewer, since there is another place to ask.
    pub fn tries(&self) -> Tries {
        Tries::new(if self.endpoint.mirror_of.is_some() { 2 } else { 5 })
    }

    /// `path` is below the repository's address.
    pub async fn call(&self, path: &str, call: &Call<'_>) -> Result<Answer, Fault> {
        if let Some(is_plain) = self.is_plain.get() {
            return self.call_url(self.endpoint.url(*is_plain, path)?, call).await;
        }
        let answer = self.send(self.endpoint.url(true, path)?, call, &Auth::None).await;
        // This is how a server that speaks TLS takes plain HTTP.
        let wants_tls = match &answer {
            Ok(answer) => answer.response.status() == StatusCode::BAD_REQUEST && !answer.left_origin,
            Err(fault) => matches!(fault, Fault::NotHttp),
        };
        if wants_tls {
            let _ = self.is_plain.set(false);
            return self.call_url(self.endpoint.url(false, path)?, call).await;
        }
        let answer = answer?;
        let _ = self.is_plain.set(true);
        self.meet_challenge(answer, self.endpoint.url(true, path)?, call).await
    }

    /// For an address that the registry has given, which may be another host's.
    pub async fn call_url(&self, url: Url, call: &Call<'_>) -> Result<Answer, Fault> {
        let own = self.endpoint.url(self.is_plain.get() == Some(&true), "")?;
        if url.origin() != own.origin() {
            return Ok(Answer { left_origin: true, ..self.send(url, call, &Auth::None).await? });
        }
        let auth = lock(&self.auth).clone();
        let answer = self.send(url.clone(), call, &auth).await?;
        self.meet_challenge(answer, url, call).await
    }

    /// Sends the request again if its answer asks for a login or a token.
    async fn meet_challenge(&self, mut answer: Answer, url: Url, call: &Call<'_>) -> Result<Answer, Fault> {
        if answer.response.status() == StatusCode::UNAUTHORIZED && !answer.left_origin {
            let auth = match bearer_challenge(&answer.response) {
                Some(challenge) => self.fetch_token(&url, &challenge, self.credentials.as_ref()).await?,
                None => Auth::Login,
            };
            *lock(&self.auth) = auth.clone();
            answer = self.send(url, call, &auth).await?;
        }
        // A host that the registry has sent us on to has no claim to the login. But it may be a registry too, with a
        // token for everyone.
        if answer.response.status() == StatusCode::UNAUTHORIZED
            && answer.left_origin
            && let Some(challenge) = bearer_challenge(&answer.response)
            && let Ok(auth) = self.fetch_token(&answer.response.url().clone(), &challenge, None).await
        {
            let url = answer.response.url().clone();
            return Ok(Answer { left_origin: true, ..self.send(url, call, &auth).await? });
        }
        Ok(answer)
    }

    async fn send(&self, url: Url, call: &Call<'_>, auth: &Auth) -> Result<Answer, Fault> {
        let request = self.http.client.request(call.method.clone(), url).headers(call.headers.clone());
        let request = match auth {
            Auth::None => request,
            Auth::Login => self.with_login(request, self.credentials.as_ref()),
            Auth::Token(token) => request.bearer_auth(token),
        };
        self.http.send(request.build()?, call.body).await
    }

    fn with_login(&self, request: RequestBuilder, login: Option<&Credentials>) -> RequestBuilder {
        let Some(Credentials { username, password }) = login else { return request };
        self.used_login.store(true, Ordering::Relaxed);
        request.basic_auth(username, Some(password))
    }

    /// `asked` is the address whose answer had the challenge.
    async fn fetch_token(
        &self,
        asked: &Url,
        challenge: &BTreeMap<String, String>,
        login: Option<&Credentials>,
    ) -> Result<Auth, Fault> {
        let is_safe = |url: &Url| {
            url.scheme() == "https" || url.origin() == asked.origin() || (is_local(url) && is_local(asked))
        };
        let realm = challenge.get("realm").and_then(|realm| Url::parse(realm).ok()).filter(is_safe);
        let mut realm = realm.ok_or_else(|| refused("the registry names no token service that has TLS"))?;
        let actions = if self.purpose == Purpose::Push { "pull,push" } else { "pull" };
        let own_scope = format!("repository:{}:{actions}", self.endpoint.repository);
        let mut scopes = vec![own_scope.as_str()];
        // A registry may know the repository under another name.
        let own_start = own_scope.trim_end_matches(actions);
        if let Some(named) = challenge.get("scope") {
            scopes.extend(named.split_whitespace().filter(|scope| !scope.starts_with(own_start)));
        }
        let service = challenge.get("service").map(|service| ("service", service.as_str()));
        let request = match login.and_then(Credentials::token) {
            Some(token) => {
                let grant =
                    [("grant_type", "refresh_token"), ("client_id", "arenite"), ("refresh_token", token)];
                let form = form_urlencoded::Serializer::new(String::new())
                    .extend_pairs(service)
                    .append_pair("scope", &scopes.join(" "))
                    .extend_pairs(grant)
                    .finish();
                self.used_login.store(true, Ordering::Relaxed);
                self.http
                    .client
                    .post(realm)
                    .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                    .body(form)
            }
            None => {
                let scopes = scopes.into_iter().map(|scope| ("scope", scope));
                realm.query_pairs_mut().extend_pairs(service).extend_pairs(scopes);
                self.with_login(self.http.client.get(realm), login)
            }
        };
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let response = self.accept(self.http.send(request.build()?, None).await?).await?;
        let grant: Grant = parse("the registry's token", &small_body(response).await?)?;
        match grant.token.filter(|token| !token.is_empty()).or(grant.access_token) {
            Some(token) => Ok(Auth::Token(token)),
            None => Ok(Auth::None),
        }
    }

    /// Turns an answer that is no success into a fault.
    pub async fn accept(&self, Answer { response, left_origin }: Answer) -> Result<Response, Fault> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let url = response.url().clone();
        let pause =
            response.headers().get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        let said = match message_of(response).await {
            Some(message) => format!(" ({})", self.without_password(message)),
            None => String::new(),
        };
        if matches!(status.as_u16(), 408 | 429 | 500..) {
            return Err(Fault::Transient(format!("{status}{said}"), pause.map(Duration::from_secs)));
        }
        let registry = &self.endpoint.name;
        let (kind, message) = match status.as_u16() {
            _ if left_origin => {
                let other = url.origin().ascii_serialization();
                (
                    io::ErrorKind::InvalidData,
                    format!("sent the request on to {other}, which answered {status}{said}"),
                )
            }
            401 | 403 => (io::ErrorKind::PermissionDenied, self.explain_denial(status, &said)),
            404 if self.purpose == Purpose::Pull => {
                let advice =
                    if url.path().contains("/manifests/") { "; check the name and the tag" } else { "" };
                (io::ErrorKind::NotFound, format!("does not have it{said}{advice}"))
            }
            _ => (io::ErrorKind::InvalidData, format!("answered {status}{said}")),
        };
        Err(io::Error::new(kind, format!("the registry {registry} {message}")).into())
    }

    fn explain_denial(&self, status: StatusCode, said: &str) -> String {
        let login = format!("run `docker login {}`", self.endpoint.name);
        // A 403 with words of its own is often about a quota, a region or a scan, and not about the login.
        if status == StatusCode::FORBIDDEN && !said.is_empty() {
            return format!("refuses it{said}; if that calls for another login, {login}");
        }
        let why =
            if self.credentials.is_some() { "refuses your login for it" } else { "needs a login for it" };
        match self.purpose {
            Purpose::Pull => format!("{why}, or has no such image{said}; check the name, or {login}"),
            Purpose::Push => format!("{why}{said}; check the name, or {login}"),
        }
    }

    fn without_password(&self, message: String) -> String {
        match &self.credentials {
            Some(login) if !login.password.is_empty() => message.replace(&login.password, "…"),
            _ => message,
        }
    }
}
