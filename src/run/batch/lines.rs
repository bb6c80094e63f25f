//! The lines of a batch, as they come, from a file saved in any of the usual ways.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};

pub const LONGEST: usize = 64 << 20;

#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    Utf16(fn([u8; 2]) -> u16),
}

pub struct Line {
    pub number: u64,
    /// `None` if it is too long.
    pub text: Option<Vec<u8>>,
}

pub struct Lines {
    file: File,
    encoding: Option<Encoding>,
    undecoded: Vec<u8>,
    /// `None` once the line has grown too long.
    current: Option<Vec<u8>>,
    after_return: bool,
    count: u64,
    ready: VecDeque<Line>,
    pub has_ended: bool,
}

impl Lines {
    pub fn new(file: File) -> Self {
        let (undecoded, ready) = Default::default();
        Self {
            file,
            encoding: None,
            undecoded,
            current: Some(Vec::new()),
            after_return: false,
            count: 0,
            ready,
            has_ended: false,
        }
    }

    /// The next that is not blank, of those that have been read.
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
        self.undecoded.extend_from_slice(&buffer[..len]);
        self.has_ended = len == 0;
        let text = self.decode();
        for piece in text.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            if std::mem::replace(&mut self.after_return, piece.ends_with(b"\r")) && piece == b"\n" {
                continue;
            }
            self.current.take_if(|current| current.len() + piece.len() > LONGEST + 1);
            self.current.iter_mut().for_each(|current| current.extend_from_slice(piece));
            if piece.ends_with(b"\n") || piece.ends_with(b"\r") {
                self.end_line();
            }
        }
        if self.has_ended {
            self.end_line();
        }
        Ok(())
    }

    fn decode(&mut self) -> Vec<u8> {
        self.encoding = self.encoding.or(match self.undecoded[..] {
            [0xff, 0xfe, ..] | [_, 0, ..] => Some(Encoding::Utf16(u16::from_le_bytes)),
            [0xfe, 0xff, ..] | [0, _, ..] => Some(Encoding::Utf16(u16::from_be_bytes)),
            [_] if !self.has_ended => None,
            _ => Some(Encoding::Utf8),
        });
        match self.encoding {
            None => Vec::new(),
            Some(Encoding::Utf8) => std::mem::take(&mut self.undecoded),
            Some(Encoding::Utf16(unit)) => {
                let mut units: Vec<_> = self.undecoded.as_chunks().0.iter().copied().map(unit).collect();
                // The first half of a pair waits for the second.
                units.pop_if(|last| (0xd800..0xdc00).contains(last) && !self.has_ended);
                self.undecoded.drain(..2 * units.len());
                String::from_utf16_lossy(&units).into_bytes()
            }
        }
    }

    fn end_line(&mut self) {
        self.count += 1;
        // Files that were joined have a mark at the start of each, and DOS put one at the end.
        let clean = |text: Vec<u8>| {
            let text = text.trim_ascii();
            let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
            text.strip_suffix(b"\x1a").unwrap_or(text).trim_ascii().to_vec()
        };
        let text = self.current.replace(Vec::new()).map(clean);
        self.ready.extend(
            text.as_ref().is_none_or(|text| !text.is_empty()).then_some(Line { number: self.count, text }),
        );
    }
}

impl AsFd for Lines {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
