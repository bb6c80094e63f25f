//! The end of a command's or a cell's output, in bounded memory however much comes. No I/O.

use std::collections::VecDeque;

use arenite_catalog::Output;
use arenite_sandbox::Stream;
use arenite_sandbox::interpreter::{CellError, CellEvent, CellResult, Formats};
use serde_json::Value;

const MOST_TEXT_BYTES: usize = 32 << 10;
/// Of results and errors.
const MOST_RICH_BYTES: usize = 2 << 20;
const MOST_PIECES: usize = 256;

enum Piece {
    /// It is decoded only when it is read, since most of a flood never is.
    Text {
        is_stderr: bool,
        bytes: Vec<u8>,
    },
    Rich {
        output: Output,
        size: usize,
        display_id: Option<String>,
    },
}

#[derive(Default)]
pub struct Outputs {
    pieces: VecDeque<Piece>,
    text_bytes: usize,
    rich_bytes: usize,
    pub is_cut: bool,
    clears_at_next_output: bool,
}

impl Outputs {
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty() && !self.is_cut
    }

    pub fn size(&self) -> usize {
        self.text_bytes + self.rich_bytes
    }

    pub fn add_text(&mut self, stream: Stream, new: &[u8]) {
        let kept = &new[new.len().saturating_sub(MOST_TEXT_BYTES)..];
        self.is_cut |= kept.len() < new.len();
        self.drop_oldest_text((self.text_bytes + kept.len()).saturating_sub(MOST_TEXT_BYTES));
        self.text_bytes += kept.len();
        let is_stderr = stream == Stream::Stderr;
        match self.pieces.back_mut() {
            Some(Piece::Text { is_stderr: was_stderr, bytes }) if *was_stderr == is_stderr => {
                bytes.extend_from_slice(kept)
            }
            _ => self.push(Piece::Text { is_stderr, bytes: kept.into() }),
        }
    }

    /// Applies it as a notebook would.
    pub fn add_cell_event(&mut self, event: &CellEvent) {
        if self.clears_at_next_output && matches!(event, CellEvent::Output { .. } | CellEvent::Result(_)) {
            *self = Self::default();
        }
        match event {
            CellEvent::Output { stream, text } => self.add_text(*stream, text.as_bytes()),
            CellEvent::Result(result) => self.add_result(result),
            CellEvent::Error(error) => self.add_error(error),
            CellEvent::Clear { wait: true } => self.clears_at_next_output = true,
            CellEvent::Clear { wait: false } => *self = Self::default(),
            CellEvent::Begun { .. } | CellEvent::Ended { .. } => {}
        }
    }

    fn add_result(&mut self, result: &CellResult) {
        let (mut formats, mut size) = (Formats::new(), result.display_id.as_ref().map_or(0, String::len));
        // The smallest first, so that one huge form does not cost the others.
        let mut forms: Vec<_> = result
            .formats
            .iter()
            .map(|(kind, value)| (kind.len() + size_of_json(value), kind, value))
            .collect();
        forms.sort_by_key(|(bytes, ..)| *bytes);
        for (bytes, kind, value) in forms {
            if size + bytes > MOST_RICH_BYTES {
                self.is_cut = true;
                break;
            }
            size += bytes;
            formats.insert(kind.clone(), value.clone());
        }
        if formats.is_empty() {
            return;
        }
        let output = Output::Result { is_main: result.is_main, formats };
        let piece = Piece::Rich { output, size, display_id: result.display_id.clone() };
        let is_replaced = |piece: &Piece| {
            result.is_update
                && matches!(piece, Piece::Rich { display_id, .. } if *display_id == result.display_id)
        };
        self.rich_bytes += size;
        match self.pieces.iter().position(is_replaced) {
            Some(index) => {
                self.remove(index);
                self.pieces.insert(index, piece);
            }
            None => self.push(piece),
        }
        self.drop_oldest_results();
    }

    fn add_error(&mut self, error: &CellError) {
        let start = |text: &str| text[..text.floor_char_boundary(MOST_TEXT_BYTES)].to_owned();
        let from = error.traceback.ceil_char_boundary(error.traceback.len().saturating_sub(MOST_TEXT_BYTES));
        let (name, value, traceback) =
            (start(&error.name), start(&error.value), error.traceback[from..].to_owned());
        self.is_cut |= from > 0 || value.len() < error.value.len();
        let size = name.len() + value.len() + traceback.len();
        self.rich_bytes += size;
        self.push(Piece::Rich { output: Output::Error { name, value, traceback }, size, display_id: None });
        self.drop_oldest_results();
    }

    fn push(&mut self, piece: Piece) {
        self.pieces.push_back(piece);
        if self.pieces.len() > MOST_PIECES {
            self.remove(0);
            self.is_cut = true;
        }
    }

    fn remove(&mut self, index: usize) {
        match self.pieces.remove(index) {
            Some(Piece::Text { bytes, .. }) => self.text_bytes -= bytes.len(),
            Some(Piece::Rich { size, .. }) => self.rich_bytes -= size,
            None => {}
        }
    }

    fn drop_oldest_text(&mut self, mut surplus: usize) {
        if surplus == 0 {
            return;
        }
        self.is_cut = true;
        self.text_bytes -= surplus;
        self.pieces.retain_mut(|piece| {
            let Piece::Text { bytes, .. } = piece else { return true };
            let dropped = surplus.min(bytes.len());
            surplus -= dropped;
            bytes.drain(..dropped);
            !bytes.is_empty()
        });
    }

    fn drop_oldest_results(&mut self) {
        while self.rich_bytes > MOST_RICH_BYTES
            && let Some(index) = self.pieces.iter().position(|piece| matches!(piece, Piece::Rich { .. }))
        {
            self.remove(index);
            self.is_cut = true;
        }
    }

    pub fn to_list(&self) -> Vec<Output> {
        let mut outputs = Vec::new();
        let mut may_start_in_a_character = self.is_cut;
        for piece in &self.pieces {
            match piece {
                Piece::Rich { output, .. } => outputs.push(output.clone()),
                Piece::Text { is_stderr, bytes } => {
                    let mut start = 0;
                    if std::mem::take(&mut may_start_in_a_character) {
                        start = bytes.iter().take(3).take_while(|byte| **byte & 0xc0 == 0x80).count();
                    }
                    let text = String::from_utf8_lossy(&bytes[start..]).into_owned();
                    outputs.push(if *is_stderr { Output::Stderr(text) } else { Output::Stdout(text) });
                }
            }
        }
        outputs
    }
}

/// About what it takes in memory. The parser has bounded its depth.
fn size_of_json(value: &Value) -> usize {
    let inside: usize = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size_of_json).sum(),
        Value::Object(fields) => fields.iter().map(|(name, value)| name.len() + size_of_json(value)).sum(),
        _ => 0,
    };
    size_of::<Value>() + inside
}
