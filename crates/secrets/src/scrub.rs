//! Puts placeholders back where an answer repeats a value, also in a stream that comes in pieces. No I/O.
//!
//! The end of a piece is held back only if a value may begin there. Whether it may is decided by the value's first
//! few bytes alone. Otherwise a sandbox could have a host echo its guesses, see which are held back, and so learn the
//! value byte by byte.

use std::cmp::Reverse;
use std::sync::Arc;

use memchr::memmem::Finder;

/// How many of a value's bytes decide whether it may begin somewhere.
const DECIDING_BYTES: usize = 4;

/// Of two that start at the same byte, the first wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Extent {
    /// The bytes end within the text. This is what tells a value from a shorter one that it begins with.
    Prefix,
    Whole,
    /// The bytes begin as the text does, and end before it would.
    Similar,
}

struct Needle {
    finder: Finder<'static>,
    replacement: Vec<u8>,
    /// Whether it has only the bytes that keys usually have.
    is_token: bool,
}

fn is_token_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_+/=.%".contains(&byte)
}

impl Needle {
    fn text(&self) -> &[u8] {
        self.finder.needle()
    }

    /// The first place at or after `from`.
    fn find(&self, bytes: &[u8], from: usize, more_follows: bool) -> Option<(usize, Extent)> {
        if let Some(offset) = self.finder.find(&bytes[from..]) {
            return Some((from + offset, Extent::Whole));
        }
        if !more_follows {
            return None;
        }
        let text = self.text();
        let could_have =
            |byte: u8| if self.is_token { is_token_byte(byte) } else { !byte.is_ascii_control() };
        let tail = bytes[from..].iter().rev().take(text.len() - 1).take_while(|byte| could_have(**byte));
        let start = (bytes.len() - tail.count()..bytes.len())
            .find(|&start| text.starts_with(&bytes[start..bytes.len().min(start + DECIDING_BYTES)]))?;
        Some((start, if text.starts_with(&bytes[start..]) { Extent::Prefix } else { Extent::Similar }))
    }
}

/// The texts to find, each with what takes its place.
#[derive(Default)]
pub struct Replacements {
    needles: Vec<Needle>,
    /// For a range, or a format that gives the length of each message. A placeholder is then cut, or filled up.
    pub keeps_length: bool,
}

impl Replacements {
    /// A text that is there already keeps its replacement.
    pub fn add(&mut self, text: &[u8], replacement: &[u8]) {
        if text.is_empty() || self.needles.iter().any(|needle| needle.text() == text) {
            return;
        }
        self.needles.push(Needle {
            finder: Finder::new(text).into_owned(),
            replacement: replacement.into(),
            is_token: text.iter().copied().all(is_token_byte),
        });
    }

    pub fn is_empty(&self) -> bool {
        self.needles.is_empty()
    }

    /// The length of the longest text.
    pub fn longest(&self) -> usize {
        self.needles.iter().map(|needle| needle.text().len()).max().unwrap_or(0)
    }

    pub fn apply(&self, bytes: &[u8]) -> Vec<u8> {
        self.replace(bytes, false).0
    }

    /// For a header's name, which has lost its letter case.
    pub fn is_in_any_case_within(&self, name: &[u8]) -> bool {
        let mut texts = self.needles.iter().map(Needle::text);
        // A value of a few letters is in many a header's name by chance.
        texts.any(|text| text.len() > 7 && name.windows(text.len()).any(|it| it.eq_ignore_ascii_case(text)))
    }

    /// Also returns how many of the bytes it has dealt with.
    fn replace(&self, bytes: &[u8], more_follows: bool) -> (Vec<u8>, usize) {
        let mut places: Vec<_> = self.needles.iter().map(|it| it.find(bytes, 0, more_follows)).collect();
        let (mut output, mut done) = (Vec::with_capacity(bytes.len()), 0);
        loop {
            let found =
                places.iter().zip(&self.needles).filter_map(|(place, needle)| Some(((*place)?, needle)));
            let first = found.min_by_key(|(place, needle)| (*place, Reverse(needle.text().len())));
            let Some(((start, extent), needle)) = first else {
                output.extend_from_slice(&bytes[done..]);
                return (output, bytes.len());
            };
            output.extend_from_slice(&bytes[done..start]);
            if extent != Extent::Whole {
                return (output, start);
            }
            let same_length = output.len() + needle.text().len();
            output.extend_from_slice(&needle.replacement);
            if self.keeps_length {
                output.resize(same_length, b'-');
            }
            done = start + needle.text().len();
            for (place, needle) in places.iter_mut().zip(&self.needles) {
                if place.is_some_and(|(start, _)| start < done) {
                    *place = needle.find(bytes, done, more_follows);
                }
            }
        }
    }
}

/// For one stream. If that breaks off, what is held back must be dropped.
pub struct Scrubber {
    pub replacements: Arc<Replacements>,
    held: Vec<u8>,
}

impl Scrubber {
    pub fn new(replacements: Arc<Replacements>) -> Self {
        Self { replacements, held: Vec::new() }
    }

    /// Takes the next piece, and gives all that can be passed on by now.
    pub fn add(&mut self, piece: &[u8], more_follows: bool) -> Vec<u8> {
        let mut joined = std::mem::take(&mut self.held);
        let bytes = if joined.is_empty() {
            piece
        } else {
            joined.extend_from_slice(piece);
            &joined
        };
        let (output, done) = self.replacements.replace(bytes, more_follows);
        self.held = bytes[done..].into();
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scrubber(pairs: &[(&str, &str)]) -> Scrubber {
        let mut replacements = Replacements::default();
        for (text, replacement) in pairs {
            replacements.add(text.as_bytes(), replacement.as_bytes());
        }
        Scrubber::new(replacements.into())
    }

    #[test]
    fn the_result_is_the_same_wherever_the_pieces_end() {
        let text = b"kkey-1 key-12key-key-1key-123 a b c ke";
        for size in 1..=text.len() {
            let mut scrubber = scrubber(&[("key-1", "A"), ("key-123", "B"), ("a b c", "C")]);
            let mut output: Vec<u8> = text.chunks(size).flat_map(|piece| scrubber.add(piece, true)).collect();
            output.extend(scrubber.add(b"", false));
            assert_eq!(String::from_utf8_lossy(&output), "kA A2key-AB C ke", "{size}");
        }
    }

    #[test]
    fn a_right_guess_is_held_back_no_longer_than_a_wrong_one() {
        let passed = |piece: &str| scrubber(&[("sk-abcdefgh", "A")]).add(piece.as_bytes(), true);
        assert_eq!(passed("say sk-abcd"), b"say ");
        assert_eq!(passed("say sk-abcX"), b"say ");
        assert_eq!(passed("say sk-abcd\n"), b"say sk-abcd\n");
        assert_eq!(passed("say more"), b"say more");
    }
}
