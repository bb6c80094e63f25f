//! Answers a request for a range of bytes, which could otherwise fetch a value in parts too short to be found.
//!
//! The host is asked for a margin on both sides. Its answer is searched, and then cut to what the sandbox asked for.

use std::io;

use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, HeaderValue, RANGE};
use hyper::{HeaderMap, Response, StatusCode};

use crate::response::{self, Body, Unreadable};
use crate::scrub::Replacements;

/// Hosts keep an offset in a signed number.
const LAST_OFFSET: u64 = i64::MAX as u64;

/// What the sandbox has asked for.
#[derive(Clone, Copy)]
pub enum Range {
    From(u64),
    /// The first byte and the last.
    Between(u64, u64),
    /// This many bytes at the end.
    Suffix(u64),
}

impl Range {
    fn parse(text: &str) -> Option<Self> {
        match text.strip_prefix("bytes=")?.trim().split_once('-')? {
            ("", len) => Some(Self::Suffix(len.parse().ok()?)),
            (first, "") => Some(Self::From(first.parse().ok()?)),
            (first, last) => {
                let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
                if first <= last { Some(Self::Between(first, last)) } else { None }
            }
        }
    }

    /// Adds the margin to the request's range. If it has several, or one that cannot be read, it asks for everything.
    pub fn widen(headers: &mut HeaderMap, replacements: &Replacements) -> Option<Self> {
        let mut text = String::new();
        for line in headers.get_all(RANGE) {
            text.push_str(&String::from_utf8_lossy(line.as_bytes()).to_ascii_lowercase());
        }
        // Some APIs count the items of a list with this header.
        if !text.contains("bytes") {
            return None;
        }
        headers.remove(RANGE);
        let range = Self::parse(&text)?;
        let margin = replacements.longest() as u64;
        let less = |number: u64| number.saturating_sub(margin);
        let more = |number: u64| number.saturating_add(margin).min(LAST_OFFSET);
        let wider = match range {
            Self::From(first) => format!("bytes={}-", less(first)),
            Self::Between(first, last) => format!("bytes={}-{}", less(first), more(last)),
            Self::Suffix(len) => format!("bytes=-{}", more(len)),
        };
        headers.insert(RANGE, HeaderValue::from_str(&wider).ok()?);
        Some(range)
    }

    /// For the host's partial answer to the widened request.
    pub async fn narrow(
        self,
        response: Response<Incoming>,
        mut replacements: Replacements,
    ) -> Result<Response<Body>, Unreadable> {
        // A part of a compressed body cannot be unpacked.
        if response.headers().get_all(CONTENT_ENCODING).iter().any(|it| it.as_bytes() != b"identity") {
            return Err(Unreadable);
        }
        let (sent_first, sent_last, total) = read_content_range(response.headers()).ok_or(Unreadable)?;
        let (first, last) = match self {
            Self::From(first) => (first, LAST_OFFSET),
            Self::Between(first, last) => (first, last),
            Self::Suffix(len) => (total.saturating_sub(len), LAST_OFFSET),
        };
        if first >= total {
            let mut refusal =
                response::refusal(StatusCode::RANGE_NOT_SATISFIABLE, "the range begins after the end");
            set_content_range(refusal.headers_mut(), &format!("bytes */{total}"))?;
            return Ok(refusal);
        }
        // The host may have sent less than it was asked for.
        let margin = replacements.longest() as u64;
        let safe_first = if sent_first == 0 { 0 } else { sent_first.saturating_add(margin) };
        let safe_end = if sent_last + 1 == total { total } else { (sent_last + 1).saturating_sub(margin) };
        let end = safe_end.min(last.saturating_add(1));
        if first < safe_first || first >= end {
            return Err(Unreadable);
        }

        replacements.keeps_length = true;
        let (mut head, body) = response::scrub(response, replacements, false).await?.into_parts();
        set_content_range(&mut head.headers, &format!("bytes {first}-{}/{total}", end - 1))?;
        head.headers.insert(CONTENT_LENGTH, HeaderValue::from(end - first));
        let part = Part { body, position: sent_first, first, end };
        let frames = stream::unfold(part, |mut part| async move { Some((part.next().await?, part)) });
        Ok(Response::from_parts(head, StreamBody::new(frames).boxed_unsync()))
    }
}

/// The first byte, the last, and the length of the whole.
fn read_content_range(headers: &HeaderMap) -> Option<(u64, u64, u64)> {
    let text = headers.get(CONTENT_RANGE)?.to_str().ok()?.strip_prefix("bytes ")?;
    let (range, total) = text.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    let (first, last, total): (u64, u64, u64) =
        (first.parse().ok()?, last.parse().ok()?, total.parse().ok()?);
    if first <= last && last < total { Some((first, last, total)) } else { None }
}

fn set_content_range(headers: &mut HeaderMap, text: &str) -> Result<(), Unreadable> {
    headers.insert(CONTENT_RANGE, HeaderValue::from_str(text).map_err(|_| Unreadable)?);
    Ok(())
}

/// The bytes of a body from `first` to before `end`.
struct Part {
    body: Body,
    /// Of the body's next byte.
    position: u64,
    first: u64,
    end: u64,
}

impl Part {
    async fn next(&mut self) -> Option<io::Result<Frame<Bytes>>> {
        while self.position < self.end {
            let data: Bytes = match self.body.frame().await? {
                Ok(frame) => frame.into_data().ok()?,
                Err(error) => return Some(Err(error)),
            };
            let (position, len) = (self.position, data.len() as u64);
            let index_of = |offset: u64| offset.saturating_sub(position).min(len) as usize;
            let kept = data.slice(index_of(self.first)..index_of(self.end));
            self.position = position.saturating_add(len);
            if self.position >= self.end {
                // Unless the margin is read, the connection cannot be used again.
                while let Some(Ok(_)) = self.body.frame().await {}
            }
            if !kept.is_empty() {
                return Some(Ok(Frame::data(kept)));
            }
        }
        None
    }
}
