//! A build's progress, as a bounded list of lines. No I/O.

use std::time::SystemTime;

use crate::images::{Progress, Stage};

const LONGEST_LOG: usize = 4 << 20;
const LONGEST_LINE: usize = 4096;

/// The memory that a line takes beside its text.
const OVERHEAD: usize = 64;

#[derive(Clone)]
pub struct LogLine {
    pub time: SystemTime,
    pub text: String,
}

#[derive(Default)]
pub struct BuildLog {
    lines: Vec<LogLine>,
    bytes: usize,
    /// The start of a line of output.
    unfinished: String,
}

impl BuildLog {
    pub fn lines(&self) -> &[LogLine] {
        &self.lines
    }

    pub fn add_line(&mut self, line: String) {
        if self.bytes > LONGEST_LOG {
            return;
        }
        self.bytes += line.len() + OVERHEAD;
        let line = if self.bytes > LONGEST_LOG { "the log is cut here, at 4 MiB".into() } else { line };
        self.lines.push(LogLine { time: SystemTime::now(), text: line });
    }

    pub fn add(&mut self, progress: Progress) {
        if !matches!(progress, Progress::Output(_)) {
            self.flush();
        }
        match progress {
            Progress::Output(text) => self.add_output(&text),
            Progress::Step { number, of, text, cached } => {
                self.add_line(format!("{}[{number}/{of}] {text}", if cached { "CACHED " } else { "" }))
            }
            Progress::Layer { id, stage: Stage::Done, .. } => {
                self.add_line(format!("pulled the layer {id:.12}"))
            }
            Progress::Layer { .. } => {}
            Progress::Warning(note) => self.add_line(note),
        }
    }

    /// Ends the last line of output, if it has no line end.
    pub fn flush(&mut self) {
        if !self.unfinished.is_empty() {
            self.end_line();
        }
    }

    fn add_output(&mut self, text: &str) {
        for piece in text.split_inclusive('\n') {
            self.unfinished.push_str(piece.trim_end_matches(['\n', '\r']));
            if piece.ends_with('\n') || self.unfinished.len() > LONGEST_LINE {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.unfinished);
        self.add_line(line);
    }
}
