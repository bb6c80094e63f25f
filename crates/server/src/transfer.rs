//! Files between HTTP bodies and a sandbox, for any dialect.

use std::io::Write;
use std::path::PathBuf;

use arenite_common::Result;
use arenite_node::{Sandbox, Session};
use arenite_sandbox::{CHUNK, Files, WriteOptions, paths};
use axum::body::{Body, BodyDataStream, Bytes};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_ENCODING;
use flate2::write::MultiGzDecoder;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};

use crate::request::{header, invalid};

/// Files in /proc claim to be empty, and those in /sys to fill a page, whatever they hold.
const NOMINAL_SIZES: [u64; 2] = [0, 4096];

/// The most that is read of such a file.
const UNSIZED_LIMIT: u64 = 4 << 20;

pub fn absolute(field: &str, path: Option<String>) -> Result<PathBuf> {
    let path = path.unwrap_or_default();
    if !path.starts_with('/') {
        return Err(invalid(field, "give an absolute path, such as /tmp/notes.txt"));
    }
    paths::check(&path).map_err(|error| invalid(field, error))?;
    Ok(path.into())
}

/// The session keeps the sandbox from counting as idle.
pub async fn open(sandbox: &Sandbox) -> Result<(Files, Session)> {
    let session = sandbox.enter().await?;
    Ok((session.files().await?, session))
}

pub fn chunks(body: &mut BodyDataStream) -> impl Stream<Item = Result<Bytes>> {
    body.map(|chunk| chunk.map_err(|cause| invalid("request body", cause)))
}

/// As [`chunks`], with the request's `Content-Encoding` undone.
pub fn decoded<'a>(
    headers: &HeaderMap,
    body: &'a mut BodyDataStream,
) -> Result<BoxStream<'a, Result<Bytes>>> {
    match header(headers, CONTENT_ENCODING.as_str()).to_ascii_lowercase().as_str() {
        "" | "identity" => Ok(chunks(body).boxed()),
        "gzip" => Ok(gunzip(chunks(body)).boxed()),
        _ => Err(invalid("Content-Encoding", "only gzip is supported")),
    }
}

/// Reads the rest of a failed upload. A client that is cut off while it sends sees no answer.
pub async fn drain(mut body: BodyDataStream) {
    while body.next().await.is_some_and(|chunk| chunk.is_ok()) {}
}

/// Writes a file, whole or not at all. Returns whether it replaced one.
pub async fn store(
    sandbox: &Sandbox,
    path: Option<String>,
    options: WriteOptions,
    content: impl Stream<Item = Result<Bytes>>,
) -> Result<bool> {
    check_file_name(path.as_deref().unwrap_or_default())?;
    let path = absolute("path", path)?;
    let (mut files, _session) = open(sandbox).await?;
    files.create(&path, options).await?;
    fill(&mut files, content).await
}

pub fn check_file_name(path: &str) -> Result<()> {
    if ["/", "/.", "/.."].iter().any(|end| path.ends_with(end)) {
        return Err(invalid("path", "it must end with the file's name"));
    }
    Ok(())
}

/// Writes the content of the file that has been begun, and puts it in place. Returns whether it replaced one.
pub async fn fill(files: &mut Files, content: impl Stream<Item = Result<Bytes>>) -> Result<bool> {
    tokio::pin!(content);
    while let Some(chunk) = content.next().await {
        files.append(&chunk?).await?;
    }
    files.commit().await
}

/// All of the open file, which says that it has `size` bytes, and its true length.
pub async fn whole(mut files: Files, session: impl Send + 'static, size: u64) -> Result<(u64, Body)> {
    if !NOMINAL_SIZES.contains(&size) {
        return Ok((size, part(files, session, 0, size).await?));
    }
    let too_long =
        || invalid("path", "the file has no size, and over 4 MiB of content; read it with a command");
    let content = files.load(UNSIZED_LIMIT).await?.ok_or_else(too_long)?;
    Ok((content.len() as u64, content.into()))
}

/// If the file shrinks meanwhile, the body falls short of its stated length, which the client sees.
pub async fn part<S: Send + 'static>(mut files: Files, session: S, offset: u64, len: u64) -> Result<Body> {
    files.read(offset, len).await?;
    let next = async |(mut files, session): (Files, S)| {
        files.next_chunk().await.map(|chunk| Some((chunk?, (files, session))))
    };
    Ok(Body::from_stream(stream::try_unfold((files, session), next)))
}

/// Undoes gzip, a little at a time, since a little can become much.
pub fn gunzip(packed: impl Stream<Item = Result<Bytes>> + Unpin) -> impl Stream<Item = Result<Bytes>> {
    let start = Some((packed, Bytes::new(), MultiGzDecoder::new(Vec::new())));
    stream::try_unfold(start, async |state| {
        let Some((mut packed, mut held, mut decoder)) = state else { return Ok(None) };
        let damaged = |cause| invalid("request body", format_args!("it is not whole gzip: {cause}"));
        if held.is_empty() {
            match packed.next().await {
                Some(chunk) => held = chunk?,
                None => return Ok(Some((decoder.finish().map_err(damaged)?.into(), None))),
            }
        }
        while !held.is_empty() && decoder.get_ref().len() < CHUNK {
            decoder.write_all(&held.split_to(held.len().min(1024))).map_err(damaged)?;
        }
        Ok(Some((std::mem::take(decoder.get_mut()).into(), Some((packed, held, decoder)))))
    })
}
