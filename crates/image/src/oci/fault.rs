//! How a request to a registry can fail, what the registry says about it, and when to try again.

use std::io;
use std::time::Duration;

use reqwest::Response;
use serde_json::Value;

use crate::error::refused;

/// A registry that asks for a longer pause is not waited for.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

const LONGEST_ERROR_BODY: usize = 16 << 10;

pub enum Fault {
    /// It may not come again, perhaps after so long.
    Transient(String, Option<Duration>),
    /// The answer is not HTTP, as when a server that speaks TLS is spoken to without.
    NotHttp,
    Permanent(io::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Permanent(error)
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        let host = error.url().and_then(|url| url.host_str()).unwrap_or("the registry").to_owned();
        // The rest of the address may hold a signature.
        let error = error.without_url();
        for cause in causes(&error) {
            if let Some(rustls::Error::InvalidCertificate(refusal)) = cause.downcast_ref() {
                return refused(format!("{host} is not trusted: {}", arenite_tls::explain(refusal))).into();
            }
            if cause.downcast_ref().is_some_and(hyper::Error::is_parse) {
                return Self::NotHttp;
            }
        }
        Self::Transient(causes(&error).last().map(ToString::to_string).unwrap_or_default(), None)
    }
}

type Cause = dyn std::error::Error + 'static;

/// An error and all that led to it. `io::Error::source` would skip the error that it wraps.
fn causes(error: &reqwest::Error) -> impl Iterator<Item = &Cause> {
    std::iter::successors(Some(error as &Cause), |cause| match cause.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as &Cause),
        None => cause.source(),
    })
}

pub struct Tries {
    most: u32,
    pub failures: u32,
}

impl Tries {
    pub fn new(most: u32) -> Self {
        Self { most, failures: 0 }
    }

    /// Counts a failed try, and waits for the next, if there is to be one.
    pub async fn back_off(&mut self, fault: Fault) -> io::Result<()> {
        self.failures += 1;
        let (why, asked) = match fault {
            Fault::Permanent(error) => return Err(error),
            Fault::NotHttp => return Err(refused("the registry's answer is not HTTP")),
            Fault::Transient(why, asked) => (why, asked.unwrap_or_default()),
        };
        let message = if asked > LONGEST_PAUSE {
            format!("the registry asks to wait {} seconds, with: {why}", asked.as_secs())
        } else if self.failures == self.most {
            format!("the registry failed {} times, last with: {why}", self.most)
        } else {
            tokio::time::sleep(asked.max(Duration::from_millis(100 << self.failures))).await;
            return Ok(());
        };
        Err(io::Error::new(io::ErrorKind::TimedOut, message))
    }
}

/// What the body of a refusal says, as one short line.
pub async fn message_of(mut response: Response) -> Option<String> {
    let mut body = Vec::new();
    while body.len() < LONGEST_ERROR_BODY
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend(chunk);
    }
    let message = find_message(String::from_utf8_lossy(&body).trim_start_matches('\u{feff}').trim())?;
    let words: Vec<_> = message.split(|c: char| c.is_whitespace() || c.is_control()).collect();
    let line: String = words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    if line.is_empty() { None } else { Some(line.chars().take(500).collect()) }
}

fn find_message(body: &str) -> Option<String> {
    // Object stores answer in XML, whose other fields repeat the signed address. A web page says nothing of use.
    if body.starts_with('<') {
        return Some(body.split_once("<Message>")?.1.split_once("</Message>")?.0.into());
    }
    let Ok(json) = serde_json::from_str::<Value>(body) else { return Some(body.into()) };
    let Some(errors) = json["errors"].as_array() else {
        let keys = ["message", "details", "error_description", "error"];
        return keys.iter().find_map(|key| json[key].as_str()).map(Into::into);
    };
    let mut parts = Vec::new();
    for error in errors {
        parts.extend(error["message"].as_str().or(error["code"].as_str()));
        parts.extend(error["detail"].as_str());
    }
    Some(parts.join("; "))
}
