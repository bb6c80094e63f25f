//! `events`: what has happened to sandboxes, and why.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use arenite_api::{RecordedEvent, RecordedEventPage};
use arenite_common::units::parse_duration;
use arenite_sandbox::Stream;
use clap::Args;
use jiff::Timestamp;
use reqwest::{Method, Response};

use super::api::{Api, Route, ServerError, is_not_found};
use super::table;
use crate::streams;

/// How long `--follow` waits for a server to come back.
const PATIENCE: Duration = Duration::from_secs(60);

const HEADINGS: [&str; 5] = ["TIME", "SANDBOX", "EVENT", "CAUSE", "DETAIL"];
const LONGEST_TEXT: usize = 60;

#[derive(Args)]
#[command(after_help = "Examples:\n  arenite events dev\n  arenite events -f --since 10m --json")]
pub struct Events {
    /// Only this sandbox, which may have been deleted
    name: Option<String>,
    /// Go on as more happens, even over a restart of the server
    #[arg(short, long)]
    follow: bool,
    /// A time ago such as 10m, a date or a time such as 2026-01-31T09:00:00Z, or seconds since 1970
    #[arg(long, value_name = "T", value_parser = parse_since)]
    since: Option<Timestamp>,
    /// Print one JSON list, or with --follow one object a line
    #[arg(long)]
    json: bool,
}

fn parse_since(text: &str) -> Result<Timestamp, &'static str> {
    /// As seconds ago, this would be over thirty years.
    const LEAST_UNIX_TIME: f64 = 1e9;
    let text = text.trim();
    let parsed = match (text.parse::<f64>(), parse_duration(text)) {
        (Ok(seconds), _) if seconds >= LEAST_UNIX_TIME => {
            Timestamp::from_microsecond((seconds * 1e6) as i64).ok()
        }
        (Ok(0.0), _) => Some(Timestamp::UNIX_EPOCH),
        (_, Ok(ago)) => Timestamp::now().checked_sub(ago).ok(),
        _ if text.eq_ignore_ascii_case("now") => Some(Timestamp::now()),
        _ => text.parse().ok().or_else(|| in_utc(text)),
    };
    parsed.ok_or("write a time ago such as 10m or 2d, or a time such as 2026-01-31T09:00:00Z")
}

/// For a date or a time that names no zone. Events are shown in UTC too.
fn in_utc(text: &str) -> Option<Timestamp> {
    jiff::tz::TimeZone::UTC.to_timestamp(text.parse().ok()?).ok()
}

impl Events {
    pub async fn run(self, api: &Api) -> Result<u8> {
        if self.follow {
            return self.follow(self.filtered(api.collection("events:stream"))).await;
        }
        let listing = self.filtered(api.collection("events")).with("page_size", 1000);
        let events = listing.all(|page: RecordedEventPage| (page.events, page.next_page_token)).await?;
        if events.is_empty() {
            self.check_name(api).await?;
        }
        table::print(&events, self.json, HEADINGS, row)
    }

    fn filtered(&self, mut route: Route) -> Route {
        if let Some(name) = &self.name {
            route = route.with("sandbox", name);
        }
        if let Some(since) = self.since {
            route = route.with("since", since);
        }
        route
    }

    /// A mistyped name must not look like a sandbox to which nothing has happened.
    async fn check_name(&self, api: &Api) -> Result<()> {
        let Some(name) = &self.name else { return Ok(()) };
        let ever: RecordedEventPage =
            api.collection("events").with("sandbox", name).with("page_size", 1).get().await?;
        if !ever.events.is_empty() {
            return Ok(());
        }
        match api.sandbox(name).get::<serde::de::IgnoredAny>().await {
            Err(error) if is_not_found(&error) => {
                anyhow::bail!(
                    "sandbox not found: {name:?}, and no event names it; `arenite events` lists all"
                )
            }
            found => found.map(drop),
        }
    }

    async fn follow(&self, route: Route) -> Result<u8> {
        let mut response = route.send(Method::GET, |request| request).await?;
        if !self.json {
            streams::print(in_columns(HEADINGS.map(String::from)))?;
        }
        let (mut buffer, mut last) = (Vec::new(), None);
        loop {
            let Ok(Some(chunk)) = response.chunk().await else {
                buffer.clear();
                response = reconnect(&route, last).await?;
                continue;
            };
            buffer.extend_from_slice(&chunk);
            let whole = buffer.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            for line in buffer[..whole].split_inclusive(|byte| *byte == b'\n') {
                let event: RecordedEvent =
                    serde_json::from_slice(line).context("the server sent a malformed event")?;
                last = Some(event.sequence_number);
                let shown = if self.json { line.to_vec() } else { (in_columns(row(&event)) + "\n").into() };
                match streams::write(Stream::Stdout, &shown) {
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(0),
                    written => written?,
                }
            }
            buffer.drain(..whole);
        }
    }
}

async fn reconnect(route: &Route, last: Option<u64>) -> Result<Response> {
    let route = match last {
        Some(last) => route.clone().with("after", last),
        None => route.clone(),
    };
    let give_up = Instant::now() + PATIENCE;
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let error = match route.send(Method::GET, |request| request).await {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        let is_refused =
            error.downcast_ref::<ServerError>().is_some_and(|error| error.status.is_client_error());
        if is_refused || Instant::now() > give_up {
            return Err(error);
        }
    }
}

/// For rows that come one at a time.
fn in_columns(row: [String; 5]) -> String {
    let [time, sandbox, event, cause, detail] = row.map(|cell| streams::printable(&cell));
    format!("{time:<20}   {sandbox:<17}   {event:<13}   {cause:<16}   {detail}").trim_end().into()
}

fn row(event: &RecordedEvent) -> [String; 5] {
    let time = event.time.parse::<Timestamp>().map_or(event.time.clone(), |time| format!("{time:.0}"));
    let cause = match (&event.cause, &event.by) {
        (Some(cause), Some(by)) => format!("{cause} by {by}"),
        (Some(cause), None) => cause.clone(),
        (None, _) => "-".into(),
    };
    let mut details = Vec::new();
    if let Some(text) = &event.text {
        details.push(match text.char_indices().nth(LONGEST_TEXT) {
            Some((cut, _)) => format!("{}…", &text[..cut]),
            None => text.clone(),
        });
    }
    if let Some(token) = &event.token {
        details.push(format!("{token}, of the workspace {}", event.workspace));
    }
    match (&event.status, event.exit_code) {
        (_, Some(code)) => details.push(format!("exit code {code}")),
        (Some(status), None) => details.push(status.clone()),
        (None, None) => {}
    }
    details.extend(event.detail.clone());
    [time, event.sandbox.clone().unwrap_or("-".into()), event.event.clone(), cause, details.join(": ")]
}
