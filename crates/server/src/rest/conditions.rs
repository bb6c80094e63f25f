//! Conditional and partial downloads, as RFC 9110 has them. No I/O.

use std::time::{Duration, SystemTime};

use arenite_common::Result;
use arenite_sandbox::FileInfo;
use axum::http::HeaderMap;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::request::invalid;

/// Each may also come as its usual header.
#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Conditions {
    /// One range, such as `bytes=0-1023`.
    byte_range: Option<String>,
    if_match: Option<String>,
    if_none_match: Option<String>,
    if_modified_since: Option<String>,
    if_unmodified_since: Option<String>,
    if_range: Option<String>,
}

pub struct Version {
    pub size: u64,
    pub tag: String,
    /// In whole seconds, and only if an HTTP date can express it.
    pub modified: Option<SystemTime>,
}

impl Version {
    pub fn of(file: &FileInfo) -> Self {
        const YEAR_10000: u64 = 253_402_300_800;
        let seconds = u64::try_from(file.modified.seconds).ok().filter(|seconds| *seconds < YEAR_10000);
        // The change time moves with every write, whatever is done to the modification time.
        let tag = format!(
            "\"{:x}-{:x}-{:x}.{:x}\"",
            file.inode, file.size, file.changed.seconds, file.changed.nanos
        );
        Self {
            size: file.size,
            tag,
            modified: seconds.map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)),
        }
    }

    fn has_tag(&self, tag: &str) -> bool {
        tag == "*" || tag == self.tag
    }

    /// `None` if either time is missing, or the date is malformed.
    fn changed_since(&self, date: Option<&str>) -> Option<bool> {
        Some(self.modified? > httpdate::parse_http_date(date?).ok()?)
    }
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Whole,
    /// First and last byte.
    Part(u64, u64),
    NotModified,
    Failed(&'static str),
    Unsatisfiable,
}

impl Conditions {
    pub fn with_headers(mut self, headers: &HeaderMap) -> Result<Self> {
        let fields = [
            ("byte_range", "range", &mut self.byte_range),
            ("if_match", "if-match", &mut self.if_match),
            ("if_none_match", "if-none-match", &mut self.if_none_match),
            ("if_modified_since", "if-modified-since", &mut self.if_modified_since),
            ("if_unmodified_since", "if-unmodified-since", &mut self.if_unmodified_since),
            ("if_range", "if-range", &mut self.if_range),
        ];
        for (field, name, value) in fields {
            let lines: Vec<_> =
                headers.get_all(name).iter().map(|line| String::from_utf8_lossy(line.as_bytes())).collect();
            let header = Some(lines.join(", ")).filter(|text| !text.is_empty());
            value.take_if(|text| text.is_empty());
            if value.is_some() && header.is_some() && *value != header {
                return Err(invalid(field, format_args!("it differs from the {name} header; give only one")));
            }
            *value = value.take().or(header);
        }
        Ok(self)
    }

    pub fn answer(&self, version: &Version) -> Result<Answer> {
        if let Some(tags) = &self.if_match {
            if !tags.split(',').any(|tag| version.has_tag(tag.trim())) {
                return Ok(Answer::Failed("if_match"));
            }
        } else if version.changed_since(self.if_unmodified_since.as_deref()) == Some(true) {
            return Ok(Answer::Failed("if_unmodified_since"));
        }
        let is_cached = match &self.if_none_match {
            // Here a weak tag counts too.
            Some(tags) => tags
                .split(',')
                .map(str::trim)
                .any(|tag| version.has_tag(tag) || tag.strip_prefix("W/") == Some(version.tag.as_str())),
            None => version.changed_since(self.if_modified_since.as_deref()) == Some(false),
        };
        if is_cached {
            return Ok(Answer::NotModified);
        }
        self.range(version)
    }

    fn range(&self, version: &Version) -> Result<Answer> {
        let is_current = self.if_range.as_ref().is_none_or(|tag| tag.trim() == version.tag);
        let Some((unit, ranges)) = self.byte_range.as_deref().and_then(|range| range.split_once('=')) else {
            return Ok(Answer::Whole);
        };
        if !is_current || version.size == 0 || !unit.trim().eq_ignore_ascii_case("bytes") {
            return Ok(Answer::Whole);
        }
        if ranges.contains(',') {
            return Err(invalid("byte_range", "ask for one range at a time"));
        }
        Ok(part(ranges.trim(), version.size).unwrap_or(Answer::Whole))
    }
}

/// `None` for a malformed range, which is ignored.
fn part(range: &str, size: u64) -> Option<Answer> {
    let number = |digits: &str| {
        (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
            .then(|| digits.parse().unwrap_or(u64::MAX))
    };
    let (first, last) = match range.split_once('-')? {
        ("", suffix) => (size.saturating_sub(number(suffix)?), u64::MAX),
        (first, "") => (number(first)?, u64::MAX),
        (first, last) => (number(first)?, number(last)?),
    };
    (first <= last)
        .then(|| if first < size { Answer::Part(first, last.min(size - 1)) } else { Answer::Unsatisfiable })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_clamped_refused_or_ignored() {
        let version = Version { size: 10, tag: "\"t\"".into(), modified: None };
        let answer = |range: &str| {
            Conditions { byte_range: Some(range.into()), ..Conditions::default() }.answer(&version).ok()
        };
        for (range, first, last) in [
            ("bytes=0-0", 0, 0),
            ("bytes=4-", 4, 9),
            ("BYTES=-3", 7, 9),
            ("bytes=-99", 0, 9),
            ("bytes=8-99999999999999999999", 8, 9),
        ] {
            assert_eq!(answer(range), Some(Answer::Part(first, last)), "{range}");
        }
        for range in ["bytes=10-", "bytes=-0"] {
            assert_eq!(answer(range), Some(Answer::Unsatisfiable), "{range}");
        }
        for range in ["bytes=5-4", "bytes=-", "bytes=a-b", "lines=1-2", "1-2", "bytes=+1-2"] {
            assert_eq!(answer(range), Some(Answer::Whole), "{range}");
        }
        assert_eq!(answer("bytes=0-1,3-4"), None);
    }
}
