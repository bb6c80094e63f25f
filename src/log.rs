//! The log, on stderr. A thread of its own writes it, so that a reader who has stopped holds up no sandbox.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use clap::{Args, ValueEnum};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

const WAITING_LINES: usize = 16_384;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Args)]
pub struct LogOptions {
    /// How the log on stderr is written [default: text]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    log_format: Option<Format>,
    /// error, warn, info (which has the audit lines) or debug [default: info for a server that stays, else warn]
    #[arg(long, value_name = "LEVEL", value_parser = parse_level)]
    log_level: Option<Level>,
}

fn parse_level(text: &str) -> Result<Level, &'static str> {
    text.trim().parse().or(Err("choose error, warn, info or debug"))
}

enum Message {
    Write(Vec<u8>),
    Flush(SyncSender<()>),
}

#[derive(Clone)]
struct Queue {
    messages: SyncSender<Message>,
    lost: Arc<AtomicU64>,
}

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.messages.try_send(Message::Write(line.into())).is_err() {
            self.lost.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// When dropped, it waits a moment for the last lines to be written.
pub struct Log(Queue);

impl LogOptions {
    pub fn is_json(&self) -> bool {
        self.log_format == Some(Format::Json)
    }

    /// Starts a thread.
    pub fn start(&self, default_level: Level) -> Log {
        let (messages, inbox) = mpsc::sync_channel(WAITING_LINES);
        let queue = Queue { messages, lost: Arc::default() };
        let writer = queue.clone();
        let lost = queue.lost.clone();
        std::thread::spawn(move || write_messages(&inbox, &lost));
        // The libraries' own lines could hold what a client has sent.
        let level = self.log_level.unwrap_or(default_level);
        let ours = tracing_subscriber::registry().with(Targets::new().with_target("arenite", level));
        let lines = tracing_subscriber::fmt::layer().with_writer(move || writer.clone()).with_target(false);
        if self.is_json() {
            ours.with(lines.json().flatten_event(true)).init();
        } else {
            ours.with(lines).init();
        }
        Log(queue)
    }
}

fn write_messages(inbox: &Receiver<Message>, lost: &AtomicU64) {
    while let Ok(first) = inbox.recv() {
        for message in [first].into_iter().chain(inbox.try_iter()) {
            match message {
                Message::Write(line) => _ = io::stderr().write_all(&line),
                Message::Flush(done) => _ = done.send(()),
            }
        }
        let lines = lost.swap(0, Ordering::Relaxed);
        if lines > 0 {
            tracing::error!(lines, "some of the log is lost: it was read too slowly");
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let (done, answer) = mpsc::sync_channel(1);
        if self.0.messages.try_send(Message::Flush(done)).is_ok() {
            let _ = answer.recv_timeout(Duration::from_secs(1));
        }
    }
}
