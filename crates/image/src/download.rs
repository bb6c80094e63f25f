//! Downloads a URL for a build's ADD. It goes only where the build's own steps may go: through no proxy, with no
//! login but the URL's own, and with every redirect checked.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use reqwest::header::{LAST_MODIFIED, LOCATION};
use reqwest::{Client, Response, Url, redirect};

use crate::error::refused;
use crate::oci::{CheckedResolver, Firewall};

const MOST_REDIRECTS: usize = 10;

pub struct Download(Response);

/// The innermost cause says the most, and has no URL, which may hold a password.
fn explain(error: reqwest::Error) -> io::Error {
    let error = error.without_url();
    let mut cause: &dyn Error = &error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    refused(cause.to_string())
}

fn parse(url: &str) -> io::Result<Url> {
    Url::parse(url).map_err(|why| refused(format!("the URL is not valid: {why}")))
}

/// What the file is called in a folder.
pub fn file_name(url: &str) -> io::Result<String> {
    let url = parse(url)?;
    // The decoder is one for forms, in which these three have a meaning.
    let path = url.path().replace('+', "%2B").replace('&', "%26").replace('=', "%3D");
    let decoded = form_urlencoded::parse(path.as_bytes()).next().map(|(path, _)| path).unwrap_or_default();
    match decoded.trim_end_matches('/').rsplit('/').next() {
        None | Some("" | "." | "..") => Ok("__unnamed__".into()),
        Some(name) => Ok(name.into()),
    }
}

impl Download {
    pub async fn start(url: &str, firewall: Arc<dyn Firewall>) -> io::Result<Self> {
        let resolver = Arc::new(CheckedResolver::new(firewall));
        let client = Client::builder()
            .user_agent(concat!("arenite/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .tls_backend_preconfigured(arenite_tls::client_config(Vec::new())?)
            .connect_timeout(Duration::from_secs(15))
            .read_timeout(Duration::from_secs(60))
            .no_proxy()
            .dns_resolver(resolver.clone())
            .build()
            .map_err(explain)?;
        let mut url = parse(url)?;
        for _ in 0..=MOST_REDIRECTS {
            resolver.check(&url).await?;
            let response = client.get(url.clone()).send().await.map_err(explain)?;
            let status = response.status();
            if status.is_success() {
                return Ok(Self(response));
            }
            let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
            match location.and_then(|location| url.join(location).ok()) {
                Some(next) if status.is_redirection() && ["http", "https"].contains(&next.scheme()) => {
                    url = next
                }
                _ => return Err(refused(format!("the server answered {status}"))),
            }
        }
        Err(refused(format!("the server sent over {MOST_REDIRECTS} redirects in a row")))
    }

    /// In seconds since the epoch, or 0 if the server does not say.
    pub fn modified(&self) -> i64 {
        let header = self.0.headers().get(LAST_MODIFIED).and_then(|value| value.to_str().ok());
        let time = header.and_then(|text| httpdate::parse_http_date(text).ok()).unwrap_or(UNIX_EPOCH);
        time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64
    }

    pub async fn next_chunk(&mut self) -> io::Result<Option<impl AsRef<[u8]> + use<>>> {
        self.0.chunk().await.map_err(explain)
    }
}
