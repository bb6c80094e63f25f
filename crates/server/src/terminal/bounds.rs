//! Takes out of a program's output what would cost the emulator much, and show nothing.

use memchr::{memchr, memchr_iter, memrchr_iter};

const ESCAPE: u8 = 0x1b;

/// Of an operating system command, such as a title, in bytes.
const LONGEST_STRING: u16 = 1024;

/// Where the output is within a control sequence. The parser repeats work as often as a sequence says, so no count may
/// have over three digits. It also holds a string until its end, so none may be long.
#[derive(Clone, Copy, Default)]
pub enum SequenceFilter {
    #[default]
    Outside,
    AfterEscape,
    Digits(u8),
    InString(u16),
}

impl SequenceFilter {
    pub fn apply(&mut self, bytes: &[u8]) -> Vec<u8> {
        let keep = |byte: &u8| {
            *self = match (*self, *byte) {
                (_, ESCAPE) => Self::AfterEscape,
                (_, 0x18 | 0x1a) | (Self::InString(_), 0x07) => Self::Outside,
                (Self::InString(LONGEST_STRING), _) | (Self::Digits(3), b'0'..=b'9') => return false,
                (Self::InString(len), _) => Self::InString(len + 1),
                (Self::AfterEscape, b']') => Self::InString(0),
                (Self::AfterEscape, b'[') | (Self::Digits(_), b';' | b':') => Self::Digits(0),
                (Self::Digits(count), b'0'..=b'9') => Self::Digits(count + 1),
                // After `?` the numbers are those of modes.
                (_, b'?'..=b'~') | (Self::AfterEscape, b' '..=b'>') => Self::Outside,
                (same, _) => same,
            };
            true
        };
        bytes.iter().copied().filter(keep).collect()
    }
}

/// The parts of `output` that are left without the plain lines that `kept_lines` later ones push out of sight.
pub fn without_lost_lines(output: &[u8], kept_lines: usize) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    let (mut part_start, mut plain_start) = (0, 0);
    for plain_end in memchr_iter(ESCAPE, output).chain([output.len()]) {
        let plain = &output[plain_start..plain_end];
        // The first line stays, since it holds the rest of the sequence.
        if plain.len() > kept_lines
            && let Some(last_lost) = memrchr_iter(b'\n', plain).nth(kept_lines)
            && let Some(first) = memchr(b'\n', plain)
        {
            parts.push(&output[part_start..plain_start + first]);
            part_start = plain_start + last_lost;
        }
        plain_start = plain_end;
    }
    parts.push(&output[part_start..]);
    parts
}
