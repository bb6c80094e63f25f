//! What pulls, imports and builds share: an archive comes in, and progress goes out.

use arenite_api::ImageEvent;
use arenite_builder::images::{Image, ProgressSender, Spool};
use arenite_common::{Error, Result};
use axum::body::Body;
use axum::response::Response;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::mpsc;

use super::lines;
use crate::convert::{image_to_api, progress_to_api};
use crate::rest::error::ApiResult;
use crate::transfer;

/// Streams the work's progress, and then its outcome. The work ends if the client goes.
pub fn events<F>(work: impl FnOnce(ProgressSender) -> F) -> Response
where
    F: Future<Output = Result<Image>> + Send + 'static,
{
    let (progress_sender, mut receiver) = mpsc::channel(64);
    let mut task = tokio::task::JoinSet::new();
    task.spawn(work(progress_sender));
    let last = async move {
        match task.join_next().await {
            Some(Ok(Ok(image))) => ImageEvent::Image(Box::new(image_to_api(image))),
            Some(Ok(Err(Error { message, .. }))) => ImageEvent::Error { message },
            _ => ImageEvent::Error { message: "the work was cut short".into() },
        }
    };
    let events = stream::poll_fn(move |context| receiver.poll_recv(context))
        .map(|progress| ImageEvent::Progress(progress_to_api(progress)))
        .chain(last.into_stream());
    lines::respond(events)
}

/// Reads the whole body even after a failure, or the client would not see the answer.
pub async fn receive<T>(
    request: impl Future<Output = ApiResult<(T, Spool)>>,
    body: Body,
) -> ApiResult<(T, Spool)> {
    let mut body = body.into_data_stream();
    let received = async {
        let (request, mut spool) = request.await?;
        let mut chunks = transfer::chunks(&mut body);
        while let Some(chunk) = chunks.next().await {
            spool.append(&chunk?).await.map_err(|error| error.during("store the upload"))?;
        }
        Ok((request, spool))
    };
    let received = received.await;
    transfer::drain(body).await;
    received
}
