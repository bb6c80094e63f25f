//! The lines of a batch, as they come, from a file saved in any of the usual ways.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};

use arenite_common::text::{self, Decoder};

pub const LONGEST: usize = 64 << 20;

enum Encoding {
    /// Fewer than two bytes have arrived.
    Unknown(Vec<u8>),
    /// Passed on as it is, so that the JSON parser refuses a line that is not valid.
    Utf8,
    Utf16(Decoder),
}

impl Encoding {
    /// JSON starts with an ASCII character, so in UTF-16 one of its first two bytes is zero.
    fn of(start: &[u8]) -> Self {
        match start {
            [_, 0, ..] => Self::Utf16(Decoder::utf16(false)),
            [0, _, ..] => Self::Utf16(Decoder::utf16(true)),
            _ if text::is_utf16(start) => Self::Utf16(Decoder::utf16(false)),
            _ => Self::Utf8,
        }
    }

    /// No bytes mean the end of the file.
    fn convert(&mut self, bytes: &[u8]) -> Vec<u8> {
        match self {
            Self::Utf8 => bytes.to_vec(),
            Self::Utf16(decoder) => decoder.add(bytes).into_bytes(),
            Self::Unknown(start) => {
                start.extend_from_slice(bytes);
                if start.len() < 2 && !bytes.is_empty() {
                    return Vec::new();
                }
                let start = std::mem::take(start);
                *self = Self::of(&start);
                self.convert(&start)
            }
        }
    }
}

pub struct Line {
    pub number: u64,
    /// `None` if it is too long.
    pub text: Option<Vec<u8>>,
}

pub struct Lines {
    file: File,
    encoding: Encoding,
    /// `None` once the line has grown too long.
    current: Option<Vec<u8>>,
    after_return: bool,
    count: u64,
    ready: VecDeque<Line>,
    pub has_ended: bool,
}

impl Lines {
    pub fn new(file: File) -> Self {
        Self {
            file,
            encoding: Encoding::Unknown(Vec::new()),
            current: Some(Vec::new()),
            after_return: false,
            count: 0,
            ready: VecDeque::new(),
            has_ended: false,
        }
    }

    /// The next line that is not blank, of those that have been read.
    pub fn take(&mut self) -> Option<Line> {
        self.ready.pop_front()
    }

    /// Reads once.
    pub fn fill(&mut self) -> io::Result<()> {
        let mut buffer = [0; 64 << 10];
        let len = match self.file.read(&mut buffer) {
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                return Ok(());
            }
            len => len?,
        };
        self.has_ended = len == 0;
        let text = self.encoding.convert(&buffer[..len]);
        for piece in text.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            let completes_crlf = self.after_return && piece == b"\n";
            self.after_return = piece.ends_with(b"\r");
            if completes_crlf {
                continue;
            }
            match &mut self.current {
                Some(current) if current.len() + piece.len() <= LONGEST + 1 => {
                    current.extend_from_slice(piece)
                }
                _ => self.current = None,
            }
            if piece.ends_with(b"\n") || piece.ends_with(b"\r") {
                self.end_line();
            }
        }
        if self.has_ended {
            self.end_line();
        }
        Ok(())
    }

    fn end_line(&mut self) {
        self.count += 1;
        let Some(line) = self.current.replace(Vec::new()) else {
            self.ready.push_back(Line { number: self.count, text: None });
            return;
        };
        // Files that were joined have a byte-order mark at the start of each, and DOS put Ctrl-Z at the end.
        let line = text::without_bom(line.trim_ascii());
        let line = line.strip_suffix(b"\x1a").unwrap_or(&line).trim_ascii();
        if !line.is_empty() {
            self.ready.push_back(Line { number: self.count, text: Some(line.to_vec()) });
        }
    }
}

impl AsFd for Lines {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
