//! Uploads blobs and a manifest to a registry.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use reqwest::{Body, Method};

use super::credentials::Credentials;
use super::endpoint::Endpoint;
use super::fault::Fault;
use super::firewall::Firewall;
use super::layout::{Documents, MANIFEST};
use super::reference::Reference;
use super::session::{Call, Purpose, Session};
use super::transport::location;
use crate::digest;
use crate::error::refused;

/// For a try in which nothing more is sent. A registry may take minutes to check a large blob.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Uploader {
    session: Session,
    tag: String,
}

/// Ends once `sent` has stood still for [`PATIENCE`].
async fn stall(sent: &AtomicU64) -> Fault {
    loop {
        let before = sent.load(Ordering::Relaxed);
        tokio::time::sleep(PATIENCE).await;
        if sent.load(Ordering::Relaxed) == before {
            return Fault::Transient("it has stopped answering".into(), None);
        }
    }
}

impl Uploader {
    /// Without a `firewall`, it may connect to any address.
    pub fn new(
        reference: &Reference,
        credentials: Option<Credentials>,
        firewall: Option<Arc<dyn Firewall>>,
    ) -> io::Result<Self> {
        let session = Session::new(Endpoint::registry(reference), Purpose::Push, credentials, firewall)?;
        Ok(Self { session, tag: reference.tag.clone() })
    }

    async fn retry<T, F>(&self, sent: &AtomicU64, attempt: impl Fn() -> F) -> io::Result<T>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let mut tries = self.session.tries();
        loop {
            let outcome = tokio::select! {
                outcome = attempt() => outcome,
                fault = stall(sent) => Err(fault),
            };
            match outcome {
                Ok(value) => return Ok(value),
                Err(fault) => tries.back_off(fault).await?,
            }
        }
    }

    /// Returns false if the registry has it already. `content` is called for each try.
    pub async fn blob<S>(&self, digest: &str, size: u64, content: impl Fn() -> S + Sync) -> io::Result<bool>
    where
        S: Stream<Item = io::Result<Vec<u8>>> + Send + 'static,
    {
        let sent = Arc::new(AtomicU64::new(0));
        let body = || {
            let sent = sent.clone();
            Body::wrap_stream(content().inspect(move |_| {
                sent.fetch_add(1, Ordering::Relaxed);
            }))
        };
        let mut put = Call { body: Some(&body), ..Call::new(Method::PUT) };
        put.headers.insert(CONTENT_LENGTH, size.into());
        put.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
        self.retry(&sent, || self.try_blob(digest, &put)).await
    }

    async fn try_blob(&self, digest: &str, put: &Call<'_>) -> Result<bool, Fault> {
        let session = &self.session;
        // An answer to HEAD has no body, so any refusal is left for the next request to explain.
        let held = session.call(&format!("blobs/sha256:{digest}"), &Call::new(Method::HEAD)).await?;
        if held.response.status().is_success() {
            return Ok(false);
        }
        let mut begin = Call::new(Method::POST);
        begin.headers.insert(CONTENT_LENGTH, 0.into());
        let begun = session.accept(session.call("blobs/uploads/", &begin).await?).await?;
        let mut url =
            location(&begun).ok_or_else(|| refused("the registry gives no address to upload to"))?;
        url.query_pairs_mut().append_pair("digest", &format!("sha256:{digest}"));
        session.accept(session.call_url(url, put).await?).await?;
        Ok(true)
    }

    /// Uploads the configuration, and gives the tag to the image. The registry must have its layers.
    pub async fn finish(&self, Documents { config, manifest }: &Documents) -> io::Result<()> {
        let content = || stream::iter([Ok(config.clone())]);
        self.blob(&digest::of(config), config.len() as u64, content).await?;
        let body = || Body::from(manifest.clone());
        let mut put = Call { body: Some(&body), ..Call::new(Method::PUT) };
        put.headers.insert(CONTENT_TYPE, HeaderValue::from_static(MANIFEST));
        let path = format!("manifests/{}", self.tag);
        let attempt = || async { self.session.accept(self.session.call(&path, &put).await?).await };
        self.retry(&AtomicU64::new(0), attempt).await.map(drop)
    }
}
