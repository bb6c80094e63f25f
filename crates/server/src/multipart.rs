//! Takes one file out of a `multipart/form-data` body, as it arrives.

use arenite_engine::Result;
use axum::body::Bytes;
use futures_util::{Stream, StreamExt, stream};
use memchr::memmem;

use crate::request::invalid;

/// The most bytes that may come before the file's content.
const LONGEST_HEAD: usize = 64 * 1024;

pub fn boundary(content_type: &str) -> Option<&str> {
    let mut parts = content_type.split(';').map(str::trim);
    parts.next().filter(|kind| kind.eq_ignore_ascii_case("multipart/form-data"))?;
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

pub struct Part {
    field: &'static str,
    delimiter: Vec<u8>,
    stop: Stop,
    held: Vec<u8>,
    begun: bool,
    ended: bool,
}

impl Part {
    pub fn new(field: &'static str, boundary: &str, stop: Stop) -> Self {
        let delimiter = format!("\r\n--{boundary}").into_bytes();
        // The first boundary need not follow a line end.
        Self { field, delimiter, stop, held: b"\r\n".into(), begun: false, ended: false }
    }

    /// The part's content. It ends with an error if the body is cut short.
    pub fn read(self, body: impl Stream<Item = Result<Bytes>> + Unpin) -> impl Stream<Item = Result<Bytes>> {
        stream::try_unfold(Some((self, body)), async |state| {
            let Some((mut part, mut body)) = state else { return Ok(None) };
            Ok(Some(match body.next().await {
                Some(chunk) => (part.add(&chunk?)?.into(), Some((part, body))),
                None => (part.finish()?.into(), None),
            }))
        })
    }

    /// Returns what is now known to be content.
    fn add(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        if self.ended {
            return Ok(Vec::new());
        }
        self.held.extend_from_slice(bytes);
        if !self.begun {
            match self.start() {
                Some(start) => drop(self.held.drain(..start)),
                None if self.held.len() > LONGEST_HEAD => return Err(self.missing()),
                None => return Ok(Vec::new()),
            }
            self.begun = true;
        }
        let end =
            (self.stop == Stop::AtBoundary).then(|| memmem::find(&self.held, &self.delimiter)).flatten();
        self.ended = end.is_some();
        let rest =
            self.held.split_off(end.unwrap_or(self.held.len().saturating_sub(self.delimiter.len() + 4)));
        Ok(std::mem::replace(&mut self.held, rest))
    }

    fn start(&self) -> Option<usize> {
        let names = [
            format!("; name=\"{}\"", self.field),
            format!(";name=\"{}\"", self.field),
            format!("; name={};", self.field),
        ];
        memmem::find_iter(&self.held, &self.delimiter).find_map(|at| {
            let len = memmem::find(&self.held[at..], b"\r\n\r\n")?;
            let headers = String::from_utf8_lossy(&self.held[at..at + len]).to_ascii_lowercase();
            names.iter().any(|name| headers.contains(name)).then_some(at + len + 4)
        })
    }

    fn finish(&self) -> Result<Vec<u8>> {
        let last = self.held.strip_suffix(b"\r\n").unwrap_or(&self.held).strip_suffix(b"--");
        match last.and_then(|last| last.strip_suffix(self.delimiter.as_slice())) {
            _ if self.ended => Ok(Vec::new()),
            _ if !self.begun => Err(self.missing()),
            Some(content) => Ok(content.into()),
            None => Err(invalid("request body", "it ends before its closing boundary")),
        }
    }

    fn missing(&self) -> arenite_engine::Error {
        invalid("request body", format_args!("its first 64 KiB hold no part named {:?}", self.field))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn content(body: &str, stop: Stop, step: usize) -> Result<String> {
        let mut part = Part::new("file", "b", stop);
        let pieces = body.as_bytes().chunks(step).map(|chunk| part.add(chunk)).collect::<Result<Vec<_>>>()?;
        Ok(String::from_utf8([pieces.concat(), part.finish()?].concat()).unwrap())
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
