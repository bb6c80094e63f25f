//! The log, on stderr. A thread of its own writes it, so that a reader who has stopped holds up no sandbox.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use clap::{Args, ValueEnum};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

const WAITING_LINES: usize = 16_384;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Args)]
pub struct LogOptions {
    /// How the log on stderr is written [default: text]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub log_format: Option<Format>,
    /// error, warn, info (which has the audit lines) or debug [default: info for a server that stays, else warn]
    #[arg(long, value_name = "LEVEL", value_parser = parse_level)]
    pub log_level: Option<Level>,
}

pub fn parse_level(text: &str) -> Result<Level, &'static str> {
    text.trim().parse().or(Err("choose error, warn, info or debug"))
}

enum Order {
    Write(Vec<u8>),
    Answer(SyncSender<()>),
}

#[derive(Clone)]
struct Queue {
    orders: SyncSender<Order>,
    lost: Arc<AtomicU64>,
}

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.orders.try_send(Order::Write(line.into())).is_err() {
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
    /// Starts a thread.
    pub fn start(&self, usual: Level) -> Log {
        let (orders, inbox) = mpsc::sync_channel(WAITING_LINES);
        let queue = Queue { orders, lost: Arc::default() };
        let (writer, lost) = (queue.clone(), queue.lost.clone());
        std::thread::spawn(move || {
            while let Ok(first) = inbox.recv() {
                for order in [first].into_iter().chain(inbox.try_iter()) {
                    let _ = match order {
                        Order::Write(line) => io::stderr().write_all(&line).is_ok(),
                        Order::Answer(done) => done.send(()).is_ok(),
                    };
                }
                if let lines @ 1.. = lost.swap(0, Ordering::Relaxed) {
                    tracing::error!(lines, "some of the log is lost: it was read too slowly");
                }
            }
        });
        // The libraries' own lines could hold what a client has sent.
        let level = self.log_level.unwrap_or(usual);
        let ours = tracing_subscriber::registry().with(Targets::new().with_target("arenite", level));
        let lines = tracing_subscriber::fmt::layer().with_writer(move || writer.clone()).with_target(false);
        match self.log_format {
            Some(Format::Json) => ours.with(lines.json().flatten_event(true)).init(),
            _ => ours.with(lines).init(),
        }
        Log(queue)
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let (done, answer) = mpsc::sync_channel(1);
        if self.0.orders.try_send(Order::Answer(done)).is_ok() {
            let _ = answer.recv_timeout(Duration::from_secs(1));
        }
    }
}
