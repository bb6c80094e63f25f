//! Makes a host's answer fit for the sandbox: no value is left in its status line, headers, body or trailers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Empty, Full, StreamBody};
use hyper::body::{Body as _, Bytes, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{
    AsHeaderName, CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, TRANSFER_ENCODING,
};
use hyper::http::response::Parts;
use hyper::{HeaderMap, Response, StatusCode, Version};

use crate::decode::Decoder;
use crate::scrub::{Replacements, Scrubber};

/// A body's length is known only once it has all been searched. One that is this short, and comes this quickly, is
/// passed on with its length. Any other goes without.
const SHORT_BODY: u64 = 256 << 10;
const SHORT_WAIT: Duration = Duration::from_millis(10);

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// The answer is in an encoding that cannot be searched.
pub struct Unreadable;

pub fn refusal(status: StatusCode, reason: &str) -> Response<Body> {
    let text = Full::new(Bytes::from(format!("arenite: {reason}\n")));
    let mut response = Response::new(text.map_err(io::Error::other).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}

/// The items of a header that is a list, in lower case.
fn items(headers: &HeaderMap, name: impl AsHeaderName) -> Vec<String> {
    let mut items = Vec::new();
    for line in headers.get_all(name) {
        let line = String::from_utf8_lossy(line.as_bytes()).to_ascii_lowercase();
        items.extend(line.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from));
    }
    items
}

fn scrub_headers(headers: &mut HeaderMap, replacements: &Replacements) {
    let names = headers.keys().filter(|name| replacements.is_in_any_case_within(name.as_str().as_bytes()));
    for name in names.cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
    for (name, value) in headers.iter_mut() {
        // A value of a few digits would spoil it by chance.
        if name == CONTENT_LENGTH && value.len() < 8 {
            continue;
        }
        let scrubbed = replacements.apply(value.as_bytes());
        if scrubbed != value.as_bytes() {
            *value = HeaderValue::from_bytes(&scrubbed).unwrap_or(HeaderValue::from_static(""));
        }
    }
}

/// The sandbox is answered in HTTP/1.1, which can end a body of unknown length. It must still hear if the host is
/// about to close, or it would send its next request in vain.
fn renew_version(head: &mut Parts, has_body: bool) {
    if head.version >= Version::HTTP_2 {
        return;
    }
    let has_length =
        head.headers.contains_key(CONTENT_LENGTH) || head.headers.contains_key(TRANSFER_ENCODING);
    let stays_open =
        head.version == Version::HTTP_11 || items(&head.headers, CONNECTION).contains(&"keep-alive".into());
    if !stays_open || (has_body && !has_length) {
        head.headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }
    head.version = Version::HTTP_11;
}

fn take_decoder(headers: &mut HeaderMap) -> Result<Option<Decoder>, Unreadable> {
    let mut encodings = items(headers, CONTENT_ENCODING);
    encodings.extend(items(headers, TRANSFER_ENCODING));
    encodings.retain(|encoding| encoding != "identity" && encoding != "chunked");
    if items(headers, "grpc-encoding").iter().any(|encoding| encoding != "identity") {
        return Err(Unreadable);
    }
    headers.remove(CONTENT_ENCODING);
    headers.remove(TRANSFER_ENCODING);
    match encodings.as_slice() {
        [] => Ok(None),
        [encoding] => Ok(Some(Decoder::new(encoding).ok_or(Unreadable)?)),
        _ => Err(Unreadable),
    }
}

/// For an answer that has no body.
pub fn scrub_head(mut head: Parts, replacements: &Replacements) -> Response<Body> {
    head.extensions.remove::<ReasonPhrase>();
    renew_version(&mut head, false);
    scrub_headers(&mut head.headers, replacements);
    Response::from_parts(head, Empty::new().map_err(io::Error::other).boxed_unsync())
}

pub async fn scrub(
    response: Response<Incoming>,
    mut replacements: Replacements,
    is_to_head: bool,
) -> Result<Response<Body>, Unreadable> {
    let (mut head, body) = response.into_parts();
    if is_to_head || body.is_end_stream() {
        return Ok(scrub_head(head, &replacements));
    }
    renew_version(&mut head, true);
    if replacements.is_empty() {
        return Ok(Response::from_parts(head, body.map_err(io::Error::other).boxed_unsync()));
    }
    head.extensions.remove::<ReasonPhrase>();
    let decoder = take_decoder(&mut head.headers)?;
    let is_short = decoder.is_none() && body.size_hint().exact().is_some_and(|len| len <= SHORT_BODY);
    head.headers.remove(CONTENT_LENGTH);
    scrub_headers(&mut head.headers, &replacements);
    replacements.keeps_length |=
        items(&head.headers, CONTENT_TYPE).iter().any(|kind| kind.starts_with("application/grpc"));

    let scrubber = Scrubber::new(Arc::new(replacements));
    let mut body = ScrubbedBody { body, decoder, scrubber, trailers: None, has_ended: false };
    let mut early = Vec::new();
    if is_short {
        let gather = async {
            while let Some(frame) = body.next().await {
                early.push(frame);
            }
        };
        let has_ended = tokio::time::timeout(SHORT_WAIT, gather).await.is_ok();
        let len: Option<usize> = early.iter().map(|frame| Some(frame.as_ref().ok()?.data_ref()?.len())).sum();
        if has_ended && let Some(len) = len {
            head.headers.insert(CONTENT_LENGTH, len.into());
        }
    }
    let rest = stream::unfold(body, |mut body| async move { Some((body.next().await?, body)) });
    Ok(Response::from_parts(head, StreamBody::new(stream::iter(early).chain(rest)).boxed_unsync()))
}

struct ScrubbedBody {
    body: Incoming,
    decoder: Option<Decoder>,
    scrubber: Scrubber,
    trailers: Option<HeaderMap>,
    has_ended: bool,
}

impl ScrubbedBody {
    /// Nothing is lost if this is cancelled.
    async fn next(&mut self) -> Option<io::Result<Frame<Bytes>>> {
        while !self.has_ended {
            let output = match self.next_piece().await {
                Ok(Some(piece)) => self.scrubber.add(&piece, true),
                Ok(None) => {
                    self.has_ended = true;
                    self.scrubber.add(&[], false)
                }
                Err(error) => {
                    (self.has_ended, self.trailers) = (true, None);
                    return Some(Err(error));
                }
            };
            if !output.is_empty() {
                return Some(Ok(Frame::data(output.into())));
            }
        }
        let mut trailers = self.trailers.take()?;
        scrub_headers(&mut trailers, &self.scrubber.replacements);
        Some(Ok(Frame::trailers(trailers)))
    }

    async fn next_piece(&mut self) -> io::Result<Option<Bytes>> {
        loop {
            // A little input can unpack to much work.
            tokio::task::consume_budget().await;
            if let Some(decoder) = &mut self.decoder
                && let Some(piece) = decoder.next_piece()?
            {
                return Ok(Some(piece));
            }
            let Some(frame) = self.body.frame().await else { break };
            match (frame.map_err(io::Error::other)?.into_data(), &mut self.decoder) {
                (Ok(data), Some(decoder)) => decoder.add(data),
                (Ok(data), None) => return Ok(Some(data)),
                (Err(other), _) => {
                    self.trailers = other.into_trailers().ok();
                    break;
                }
            }
        }
        if self.decoder.as_ref().is_some_and(|decoder| !decoder.is_whole()) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(None)
    }
}
