//! Shows how a pull, a push or a build is getting on: with bars on a terminal, and else a line for each result.

use std::collections::HashMap;
use std::io::Write;

use arenite_api::{LayerStage, Progress};
use arenite_common::units::show_size;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use crate::streams;

#[derive(Default)]
pub struct Display {
    bars: MultiProgress,
    layers: HashMap<String, ProgressBar>,
    /// Whether a step's output has left its last line open.
    within_line: bool,
}

impl Display {
    pub fn show(&mut self, progress: Progress) {
        match progress {
            Progress::Layer { id, stage, bytes, total_bytes } => self.layer(&id, stage, bytes, total_bytes),
            Progress::Step { number, of, text, cached } => {
                self.say(format!("step {number}/{of}{}: {text}", if cached { " (cached)" } else { "" }))
            }
            Progress::Note(note) => self.say(format!("warning: {note}")),
            Progress::Output(text) => {
                self.within_line = !text.ends_with('\n');
                let _ = std::io::stderr().write_all(text.as_bytes());
            }
        }
    }

    fn end_line(&mut self) {
        if std::mem::take(&mut self.within_line) {
            let _ = std::io::stderr().write_all(b"\n");
        }
    }

    fn say(&mut self, message: String) {
        self.end_line();
        self.bars.suspend(|| streams::say(message));
    }

    fn layer(&mut self, id: &str, stage: LayerStage, bytes: u64, total: u64) {
        let doing = match stage {
            LayerStage::Downloading => "downloading",
            LayerStage::Unpacking => "unpacking",
            LayerStage::Uploading => "uploading",
            LayerStage::AlreadyStored | LayerStage::Done => {
                self.layers.remove(id);
                let outcome = if stage == LayerStage::Done { "stored" } else { "already stored" };
                return self.say(format!("layer {id} ({}): {outcome}", show_size(total)));
            }
        };
        let bar = self.layers.entry(id.into()).or_insert_with(|| {
            let style = ProgressStyle::with_template(
                "{prefix} {msg:11} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}",
            );
            let bar =
                ProgressBar::new(total).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
            self.bars.add(bar.with_prefix(streams::printable(id)).with_finish(ProgressFinish::AndClear))
        });
        bar.set_position(bytes);
        bar.set_message(doing);
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.end_line();
    }
}
