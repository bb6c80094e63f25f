//! A build's progress, as the bounded list of lines that the SDKs poll. No I/O.

use std::time::SystemTime;

use arenite_builder::images::{Progress, Stage};

const LONGEST_LOG: usize = 4 << 20;
const LONGEST_LINE: usize = 4096;

/// What a line weighs beside its text.
const OVERHEAD: usize = 64;

#[derive(Default)]
pub struct BuildLog {
    lines: Vec<(SystemTime, String)>,
    weight: usize,
    /// The start of a line of output.
    unfinished: String,
}

impl BuildLog {
    pub fn lines(&self) -> &[(SystemTime, String)] {
        &self.lines
    }

    pub fn say(&mut self, line: String) {
        if self.weight > LONGEST_LOG {
            return;
        }
        self.weight += line.len() + OVERHEAD;
        let line = if self.weight > LONGEST_LOG { "the log is cut here, at 4 MiB".into() } else { line };
        self.lines.push((SystemTime::now(), line));
    }

    pub fn hear(&mut self, progress: Progress) {
        if !matches!(progress, Progress::Output(_)) {
            self.flush();
        }
        match progress {
            Progress::Output(text) => self.add_output(&text),
            Progress::Step { number, of, text, cached } => {
                self.say(format!("{}[{number}/{of}] {text}", if cached { "CACHED " } else { "" }))
            }
            Progress::Layer { id, stage: Stage::Done, .. } => self.say(format!("pulled the layer {id:.12}")),
            Progress::Layer { .. } => {}
            Progress::Note(note) => self.say(note),
        }
    }

    /// Takes output that has no line end for a whole line.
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
        self.say(line);
    }
}
