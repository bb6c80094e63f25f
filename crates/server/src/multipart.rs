//! Takes the parts out of a `multipart/form-data` body, as it arrives.

use arenite_common::Result;
use axum::body::Bytes;
use futures_util::{Stream, StreamExt, stream};
use memchr::memmem;

use crate::request::invalid;

const LONGEST_HEAD: usize = 64 * 1024;

pub fn boundary(content_type: &str) -> Option<&str> {
    let mut parts = content_type.split(';').map(str::trim);
    if !parts.next()?.eq_ignore_ascii_case("multipart/form-data") {
        return None;
    }
    let (_, value) = parts
        .filter_map(|part| part.split_once('='))
        .find(|(name, _)| name.eq_ignore_ascii_case("boundary"))?;
    Some(value.trim_matches('"')).filter(|boundary| (1..=70).contains(&boundary.len()))
}

/// Where a part's content stops.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    AtBoundary,
    /// For a client that sends one part, and does not choose a boundary that the content lacks.
    AtLastBoundary,
}

pub struct Head {
    pub field: String,
    pub file_name: Option<String>,
}

pub struct Form<S> {
    body: S,
    delimiter: Vec<u8>,
    stop: Stop,
    buffer: Vec<u8>,
    /// Whether `buffer` starts just after a delimiter.
    between_parts: bool,
    begun: bool,
}

impl<S: Stream<Item = Result<Bytes>> + Unpin> Form<S> {
    pub fn new(body: S, boundary: &str, stop: Stop) -> Self {
        let delimiter = format!("\r\n--{boundary}").into_bytes();
        // The first boundary need not follow a line end.
        Self { body, delimiter, stop, buffer: b"\r\n".into(), between_parts: false, begun: false }
    }

    /// Returns whether there was more.
    async fn fill(&mut self) -> Result<bool> {
        let Some(chunk) = self.body.next().await else { return Ok(false) };
        self.buffer.extend_from_slice(&chunk?);
        Ok(true)
    }

    /// Passes over the rest of this part.
    pub async fn next_part(&mut self) -> Result<Option<Head>> {
        while self.chunk().await?.is_some() {}
        loop {
            if self.buffer.starts_with(b"--") {
                return Ok(None);
            }
            if let Some(len) = memmem::find(&self.buffer, b"\r\n\r\n") {
                let head = read_head(&String::from_utf8_lossy(&self.buffer[..len]));
                self.buffer.drain(..len + 4);
                self.between_parts = false;
                self.begun = true;
                return Ok(Some(head));
            }
            if self.buffer.len() > LONGEST_HEAD || !self.fill().await? {
                return Err(invalid("request body", "a part's headers are cut short, or over 64 KiB"));
            }
        }
    }

    /// More of this part's content. A body that is cut short is an error.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        let mut has_more = true;
        while !self.between_parts {
            let end = match self.stop {
                Stop::AtLastBoundary if self.begun && has_more => None,
                Stop::AtLastBoundary if self.begun => memmem::rfind(&self.buffer, &self.delimiter),
                _ => memmem::find(&self.buffer, &self.delimiter),
            };
            let len = end.unwrap_or(self.buffer.len().saturating_sub(self.delimiter.len() + 4));
            if len > 0 || end.is_some() {
                let rest = self.buffer.split_off(len);
                let content = std::mem::replace(&mut self.buffer, rest);
                if end.is_some() {
                    self.between_parts = true;
                    self.buffer.drain(..self.delimiter.len());
                }
                return Ok(Some(content.into()));
            }
            if !has_more {
                return Err(invalid("request body", "it ends before its closing boundary"));
            }
            has_more = self.fill().await?;
        }
        Ok(None)
    }

    /// The content of the first part with this name.
    pub fn only(self, field: &'static str) -> impl Stream<Item = Result<Bytes>> {
        stream::try_unfold((self, false), move |(mut form, mut found)| async move {
            while !found {
                let missing = || invalid("request body", format_args!("it holds no part named {field:?}"));
                found = form.next_part().await?.ok_or_else(missing)?.field == field;
            }
            Ok(form.chunk().await?.map(|chunk| (chunk, (form, true))))
        })
    }
}

fn read_head(headers: &str) -> Head {
    let mut named = headers.split("\r\n").filter_map(|line| line.split_once(':'));
    let disposition = named.find(|(name, _)| name.eq_ignore_ascii_case("content-disposition"));
    let parameters = parameters(disposition.map_or("", |(_, value)| value));
    let value = |wanted: &str| {
        let mut pairs = parameters.iter().filter_map(|parameter| parameter.split_once('='));
        pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted)).map(|(_, value)| unescape(value))
    };
    Head { field: value("name").unwrap_or_default(), file_name: value("filename") }
}

/// Cuts a header at the semicolons that are not in quotes, and takes the quotes away.
fn parameters(header: &str) -> Vec<String> {
    let mut all = Vec::new();
    let mut current = String::new();
    let mut quoted = false;
    let mut text = header.chars().peekable();
    while let Some(c) = text.next() {
        match c {
            '"' => quoted = !quoted,
            ';' if !quoted => all.push(std::mem::take(&mut current)),
            // Some clients double a backslash, and some do not.
            '\\' => current.push(text.next_if_eq(&'\\').unwrap_or(c)),
            c => current.push(c),
        }
    }
    all.push(current);
    all
}

/// Clients escape control characters and quotes, and not the percent sign itself.
fn unescape(value: &str) -> String {
    let escaped = (1..b' ').filter(|byte| *byte != 0x1b).chain([b'"']);
    escaped.fold(value.to_owned(), |value, byte| {
        value.replace(&format!("%{byte:02X}"), &char::from(byte).to_string())
    })
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, TryStreamExt};

    use super::*;

    fn content(body: &str, stop: Stop, step: usize) -> Result<String> {
        let body = stream::iter(body.as_bytes().chunks(step).map(|chunk| Ok(Bytes::copy_from_slice(chunk))));
        let pieces =
            Form::new(body, "b", stop).only("file").try_collect::<Vec<_>>().now_or_never().unwrap()?;
        Ok(String::from_utf8(pieces.concat()).unwrap())
    }

    #[test]
    fn a_file_name_may_hold_what_parts_parameters() {
        let head =
            read_head("\r\ncontent-disposition: form-data; name=file; filename=\"/é; name=%22a%22\\\\b\"");
        assert_eq!((head.field.as_str(), head.file_name.as_deref()), ("file", Some("/é; name=\"a\"\\b")));
    }

    const HEAD: &str = "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"x\"\r\n\r\n";
    const OTHER: &str =
        "--b\r\nContent-Disposition: form-data; name=\"note\"; filename=\"file\"\r\n\r\nhi\r\n";

    #[test]
    fn the_content_is_the_same_however_the_body_is_cut() {
        for step in 1..200 {
            let among_others = format!("{OTHER}{HEAD}a\r\n\r\n{OTHER}--b--\r\n");
            assert_eq!(content(&among_others, Stop::AtBoundary, step).unwrap(), "a\r\n");
            for tricky in ["", "a\r\n--b--\r\nb", "\r\n--b--"] {
                let alone = format!("{HEAD}{tricky}\r\n--b--\r\n");
                assert_eq!(content(&alone, Stop::AtLastBoundary, step).unwrap(), tricky);
            }
            for stop in [Stop::AtBoundary, Stop::AtLastBoundary] {
                assert!(content(&format!("{HEAD}cut short"), stop, step).is_err());
                assert!(content(&format!("{OTHER}--b--\r\n"), stop, step).is_err());
            }
        }
    }
}
