//! `diff`.

use anyhow::{Context, Result};
use arenite_api::{PATCH_COMPLETE_HEADER, PATCH_WARNING_HEADER};
use arenite_sandbox::Stream;
use clap::Args;
use reqwest::Method;

use super::api::Api;
use crate::{exit_code, streams};

#[derive(Args)]
#[command(
    after_help = "The sandbox may be in any state, and stays in it.\nThe exit code is 125 if the patch fails to make one of its changes; a warning says which.\n\nExample:\n  arenite diff dev | git apply"
)]
pub struct Diff {
    /// A sandbox that was created with --project
    name: String,
}

impl Diff {
    pub async fn run(self, api: &Api) -> Result<u8> {
        let mut response = api.sandbox(&self.name).join("diff").send(Method::GET, |request| request).await?;
        let headers = response.headers().clone();
        let mut is_read = true;
        while is_read && let Some(chunk) = response.chunk().await.context("the patch was cut short")? {
            match streams::write(Stream::Stdout, &chunk) {
                Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => is_read = false,
                written => written.context("cannot write the patch")?,
            }
        }
        // They come last, so that a long patch does not scroll them away.
        for warning in headers.get_all(PATCH_WARNING_HEADER) {
            streams::warn(serde_json::from_slice::<String>(warning.as_bytes())?);
        }
        let is_complete = headers.get(PATCH_COMPLETE_HEADER).with_context(|| {
            format!("the patch may be incomplete: a proxy has dropped the header {PATCH_COMPLETE_HEADER}")
        })?;
        Ok(if is_complete == "true" { 0 } else { exit_code::FAILED })
    }
}
