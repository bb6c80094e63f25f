//! An emulator that follows a command, and any number of clients that watch it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use arenite_api::Frame;
use arenite_common::{Result, lock};
use arenite_sandbox::{Event, Execution, Instance, TerminalSize, Update};
use futures_util::{Stream, stream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::bounds::without_lost_lines;
use super::emulator::{Emulator, HISTORY};
use super::viewer::Viewer;

/// A batch of output ends at a pause, after a time, or at a size.
const BATCH_PAUSE: Duration = Duration::from_millis(1);
const BATCH_TIME: Duration = Duration::from_millis(20);
const BATCH_BYTES: usize = 1 << 20;

/// The emulator takes this many bytes at a time. Each few may fill the whole screen.
const PIECE: usize = 64;

/// The server's CPU is not within the sandbox's limit. So after this much work the emulator rests, and the command
/// waits for it.
const WORK_TIME: Duration = Duration::from_millis(4);

/// Of the answers to one batch. A program that asks for more, or reads none for so long, is not waiting for them.
const MOST_ANSWER_BYTES: usize = 4096;
const ANSWER_TIME: Duration = Duration::from_secs(5);

/// The least time between two frames, and what each span adds to it, so that a client keeps up with any flood.
const FRAME_TIME: Duration = Duration::from_millis(12);
const SPAN_TIME: Duration = Duration::from_micros(100);
const LONGEST_FRAME_TIME: Duration = Duration::from_millis(500);

/// Which of a program's queries get an answer.
#[derive(Clone, Copy, PartialEq)]
pub enum Answers {
    /// Another terminal answers them.
    Never,
    /// Earlier ones have had their answers.
    FromNow,
    FromStart,
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Following,
    /// The command has ended.
    Ended,
    /// The command may go on, but this emulator does not follow it.
    Closed,
}

pub struct Terminal {
    emulator: Mutex<Emulator>,
    /// It is also sent whenever the screen changes.
    status: watch::Sender<Status>,
}

impl Terminal {
    pub fn new(size: TerminalSize) -> Arc<Self> {
        let status = watch::Sender::new(Status::Following);
        Arc::new(Self { emulator: Mutex::new(Emulator::new(size)), status })
    }

    pub fn resize(&self, size: TerminalSize) {
        lock(&self.emulator).resize(size);
        self.announce();
    }

    /// Ends the streams of frames.
    pub fn close(&self) {
        self.status.send_replace(Status::Closed);
    }

    pub fn has_ended(&self) -> bool {
        *self.status.borrow() == Status::Ended
    }

    /// Returns once there is no stream of frames.
    pub async fn unwatched(&self) {
        self.status.closed().await;
    }

    fn announce(&self) {
        self.status.send_modify(|_| {});
    }

    /// Returns when the command ends, or cannot be reached.
    pub async fn follow(&self, instance: Instance, command: String, answers: Answers) {
        let mut follower =
            Follower { terminal: self, instance, command, last_event: 0, ended: false, work: Duration::ZERO };
        let followed = follower.run(answers).await;
        self.status.send_replace(if followed.is_ok() && follower.ended {
            Status::Ended
        } else {
            Status::Closed
        });
    }

    /// The first frame comes at once.
    pub fn frames(self: Arc<Self>, with_history: bool) -> impl Stream<Item = Frame> + Send + 'static {
        let mut changes = self.status.subscribe();
        changes.mark_changed();
        let start = (self, changes, Viewer::new(with_history), Duration::ZERO);
        stream::unfold(Some(start), async |state| {
            let (terminal, mut changes, mut viewer, pause) = state?;
            sleep(pause).await;
            changes.changed().await.ok()?;
            let status = *changes.borrow_and_update();
            let frame = viewer.frame(&lock(&terminal.emulator), status == Status::Ended);
            let spans: usize = frame.lines.iter().map(|line| line.spans.len().max(1)).sum();
            let pause = LONGEST_FRAME_TIME.min(FRAME_TIME + SPAN_TIME * spans as u32);
            Some((frame, (status == Status::Following).then_some((terminal, changes, viewer, pause))))
        })
    }
}

struct Follower<'a> {
    terminal: &'a Terminal,
    instance: Instance,
    command: String,
    last_event: u64,
    ended: bool,
    /// Since the last rest.
    work: Duration,
}

impl Follower<'_> {
    async fn run(&mut self, answers: Answers) -> Result<()> {
        if answers == Answers::FromNow {
            let so_far = self.instance.attach(&self.command, 0, false).await?;
            self.read(so_far, false).await?;
        }
        if !self.ended {
            let rest = self.instance.attach(&self.command, self.last_event, true).await?;
            self.read(rest, answers != Answers::Never).await?;
        }
        Ok(())
    }

    async fn read(&mut self, mut execution: Execution, sends_answers: bool) -> Result<()> {
        loop {
            let mut batch = Vec::new();
            let has_more = self.collect(&mut execution, &mut batch).await?;
            let answers = self.emulate(&batch).await;
            if !has_more {
                return Ok(());
            }
            if sends_answers && !answers.is_empty() {
                // The command may have ended meanwhile, which the next batch says.
                let _ = timeout(ANSWER_TIME, self.send(&answers)).await;
            }
        }
    }

    /// Returns whether `execution` has more.
    async fn collect(&mut self, execution: &mut Execution, batch: &mut Vec<u8>) -> Result<bool> {
        let mut next = execution.next().await?;
        let began = Instant::now();
        while let Some(update) = next {
            if let Update::Event { number, event } = update {
                self.last_event = number;
                match event {
                    Event::Output { bytes, .. } => batch.extend_from_slice(&bytes),
                    Event::Ended(_) => self.ended = true,
                    Event::Started { .. } => {}
                }
            }
            if self.ended {
                break;
            }
            if batch.len() >= BATCH_BYTES || began.elapsed() >= BATCH_TIME {
                return Ok(true);
            }
            let Ok(soon) = timeout(BATCH_PAUSE, execution.next()).await else { return Ok(true) };
            next = soon?;
        }
        Ok(false)
    }

    /// Returns the answers to its queries.
    async fn emulate(&mut self, batch: &[u8]) -> String {
        let mut answers = String::new();
        // Enough for the history and the tallest screen.
        for part in without_lost_lines(batch, 2 * HISTORY) {
            for piece in part.chunks(PIECE) {
                let began = Instant::now();
                let answer = lock(&self.terminal.emulator).feed(piece);
                if answers.len() < MOST_ANSWER_BYTES {
                    answers += &answer;
                }
                self.work += began.elapsed();
                if self.work >= WORK_TIME {
                    self.rest().await;
                }
            }
        }
        self.terminal.announce();
        answers
    }

    /// A terminal takes at most half of a core, and a tenth while nobody watches.
    async fn rest(&mut self) {
        let work = std::mem::take(&mut self.work);
        let is_watched = self.terminal.status.receiver_count() > 0;
        self.terminal.announce();
        sleep(if is_watched { work } else { work * 9 }).await;
    }

    async fn send(&self, answers: &str) -> Result<()> {
        let mut input = self.instance.input(&self.command).await?;
        input.write(answers.as_bytes()).await?;
        input.flush().await
    }
}
