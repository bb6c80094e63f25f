//! Downloads from a registry. Every answer is bounded, and a cut-off download goes on where it stopped.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;

use reqwest::header::{ACCEPT, CONTENT_RANGE, HeaderValue, RANGE};
use reqwest::{Method, Response, StatusCode};

use super::documents::MANIFESTS;
use super::fault::Fault;
use super::session::{Call, Session, small_body};
use crate::digest;
use crate::error::refused;
use crate::tree::Budget;

pub struct Registry(pub(super) Session);

/// Where in the blob an answer's body begins.
fn start_of(response: &Response) -> Option<u64> {
    if response.status() != StatusCode::PARTIAL_CONTENT {
        return Some(0);
    }
    let range = response.headers().get(CONTENT_RANGE)?.to_str().ok()?;
    range.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok()
}

impl Registry {
    pub(super) async fn manifest(&self, version: &str) -> io::Result<Vec<u8>> {
        self.document(&format!("manifests/{version}")).await
    }

    pub(super) async fn small_blob(&self, digest: &str) -> io::Result<Vec<u8>> {
        self.document(&format!("blobs/sha256:{digest}")).await
    }

    async fn document(&self, path: &str) -> io::Result<Vec<u8>> {
        let mut tries = self.0.tries();
        loop {
            match async { small_body(self.get(path, 0).await?).await }.await {
                Ok(bytes) => return Ok(bytes),
                Err(fault) => tries.back_off(fault).await?,
            }
        }
    }

    /// The file `to` must exist. It only ever grows, so it can be read meanwhile.
    pub(super) async fn download(
        &self,
        blob: &str,
        size: u64,
        to: &Path,
        reserve: u64,
        progress: impl Fn(u64),
    ) -> io::Result<()> {
        let mut file = File::options().write(true).open(to)?;
        let mut hasher = digest::Hasher::default();
        let mut budget = Budget::new(to, reserve)?;
        let mut done = 0;
        let mut furthest = 0;
        let mut tries = self.0.tries();
        while done < size {
            let attempt = async {
                let mut response = self.get(&format!("blobs/sha256:{blob}"), done).await?;
                let start = start_of(&response);
                if start != Some(done) {
                    hasher = digest::Hasher::default();
                    done = 0;
                    file.rewind()?;
                    if start != Some(0) {
                        return Err(Fault::Transient("it sent another part than was asked for".into(), None));
                    }
                }
                while let Some(chunk) = response.chunk().await? {
                    if done + chunk.len() as u64 > size {
                        let why = format!("it is longer than the {size} bytes that its manifest gives");
                        return Err(refused(why).into());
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
                    tries.failures = 0;
                }
                tries.back_off(fault).await?;
            }
        }
        digest::check("it", blob, &hasher.finish())
    }

    async fn get(&self, path: &str, from: u64) -> Result<Response, Fault> {
        let mut call = Call::new(Method::GET);
        call.headers.insert(ACCEPT, HeaderValue::from_static(MANIFESTS));
        if from > 0 {
            call.headers.insert(RANGE, format!("bytes={from}-").parse().map_err(io::Error::other)?);
        }
        self.0.accept(self.0.call(path, &call).await?).await
    }
}
