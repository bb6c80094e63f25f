//! What a name, a value and a rule's header may be. No error repeats any part of them, since a slip of the hand can
//! put a value in any field.

use arenite_common::{Error, Result};
use hyper::header::HeaderName;

pub const LONGEST_VALUE: usize = 8 << 10;
const LONGEST_NAME: usize = 128;

pub fn check_name(name: &str) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if !(1..=LONGEST_NAME).contains(&name.len()) || !name.bytes().all(is_plain) || name.starts_with('-') {
        return Err(Error::invalid(format!(
            "invalid name for a secret: use 1 to {LONGEST_NAME} letters, digits, underscores and hyphens"
        )));
    }
    Ok(())
}

/// It has to stay one header's text, and a host has to see it as it is here.
pub fn check_value(value: &str) -> Result<()> {
    let problem = if value.is_empty() {
        "it is empty"
    } else if value.len() > LONGEST_VALUE {
        "it is over 8 KiB"
    } else if value.chars().any(char::is_control) {
        "it has a line break or another control character, which no header can carry"
    } else if value.trim() != value {
        "it begins or ends with a space"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("invalid value for a secret: {problem}")))
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

pub(crate) fn check_variable(name: &str) -> Result<()> {
    if !is_variable(name) || name.len() > LONGEST_NAME {
        return Err(Error::invalid(format!(
            "invalid variable: use up to {LONGEST_NAME} letters, digits and underscores, and no digit first"
        )));
    }
    Ok(())
}

/// The name itself if a shell takes that. `github-token` gives `GITHUB_TOKEN`.
pub(crate) fn default_variable(name: &str) -> String {
    if is_variable(name) {
        return name.into();
    }
    let upper = name.to_ascii_uppercase().replace('-', "_");
    if is_variable(&upper) { upper } else { format!("_{upper}") }
}

/// Whether the header says where a request goes, or how it or its answer is carried.
pub(crate) fn is_about_transport(name: &HeaderName) -> bool {
    const NAMES: [&str; 7] =
        ["host", "connection", "content-length", "transfer-encoding", "te", "upgrade", "accept-encoding"];
    NAMES.contains(&name.as_str()) || name.as_str().starts_with("sec-websocket-ext")
}

/// Whether the header carries no key, and ordinary hosts repeat it in pieces or in another form.
pub(crate) fn is_taken_apart(name: &HeaderName) -> bool {
    const NAMES: [&str; 6] = ["accept", "expect", "forwarded", "origin", "range", "referer"];
    const STARTS: [&str; 7] = [
        "accept-",
        "access-control-",
        "content-",
        "if-",
        "x-forwarded-for",
        "x-forwarded-host",
        "x-forwarded-proto",
    ];
    NAMES.contains(&name.as_str()) || STARTS.iter().any(|start| name.as_str().starts_with(*start))
}

/// For a rule. The error is advice.
pub fn check_header(name: &str, value: &str) -> Result<(), &'static str> {
    let Ok(name) = HeaderName::from_bytes(name.as_bytes()) else {
        return Err("a header's name has letters, digits and hyphens");
    };
    if is_about_transport(&name) {
        return Err("no rule may set Host, or a header that says how a request or its answer is carried");
    }
    if value.chars().any(|it| it.is_control() && it != '\t') {
        return Err("a header's value has no line break or other control character");
    }
    Ok(())
}
