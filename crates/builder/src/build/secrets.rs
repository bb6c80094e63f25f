//! The secrets that a build is given. They stay in memory, and are blanked out in its steps' output.

use std::collections::BTreeMap;

use arenite_common::{Error, Result};

const MOST_BYTES: usize = 256 << 10;
const MOST_SECRETS: usize = 64;
const LONGEST_ID: usize = 256;

/// Blanking out anything shorter would garble the output, and so give it away.
const SHORTEST_HIDDEN: usize = 4;
const BLANK: &[u8] = b"****";

/// By their ids.
#[derive(Clone, Default)]
pub struct Secrets(BTreeMap<String, Vec<u8>>);

impl Secrets {
    /// How much of a file is worth reading.
    pub const READ_LIMIT: u64 = MOST_BYTES as u64 + 1;

    pub fn new(values: BTreeMap<String, Vec<u8>>) -> Result<Self> {
        if values.len() > MOST_SECRETS || values.values().map(Vec::len).sum::<usize>() > MOST_BYTES {
            return Err(Error::invalid(format!(
                "a build takes up to {MOST_SECRETS} secrets, of 256 KiB in all"
            )));
        }
        if values.keys().any(|id| id.is_empty() || id.len() > LONGEST_ID || id.contains(char::is_control)) {
            return Err(Error::invalid(format!("a secret's id has 1 to {LONGEST_ID} bytes of plain text")));
        }
        Ok(Self(values))
    }

    pub fn values(&self) -> &BTreeMap<String, Vec<u8>> {
        &self.0
    }

    pub(super) fn mask(&self) -> Mask<'_> {
        let mut hidden: Vec<_> = self.0.values().map(|value| value.trim_ascii()).collect();
        hidden.retain(|value| value.len() >= SHORTEST_HIDDEN);
        hidden.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Mask { hidden, held: Vec::new() }
    }
}

/// Blanks the secrets out of a stream, also where one is split between two pieces.
pub(super) struct Mask<'a> {
    /// Longest first.
    hidden: Vec<&'a [u8]>,
    /// The end of the stream so far, which may turn out to begin a secret.
    held: Vec<u8>,
}

impl Mask<'_> {
    pub fn add(&mut self, bytes: &[u8]) -> Vec<u8> {
        if self.hidden.is_empty() {
            return bytes.into();
        }
        self.held.extend(bytes);
        self.release(false)
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.release(true)
    }

    fn release(&mut self, is_last: bool) -> Vec<u8> {
        let mut shown = Vec::new();
        let mut rest = self.held.as_slice();
        while let Some(first) = rest.first() {
            let is_unsure = |secret: &&[u8]| secret.len() > rest.len() && secret.starts_with(rest);
            if !is_last && self.hidden.iter().any(is_unsure) {
                break;
            }
            match self.hidden.iter().find(|secret| rest.starts_with(secret)) {
                Some(secret) => {
                    shown.extend(BLANK);
                    rest = &rest[secret.len()..];
                }
                None => {
                    shown.push(*first);
                    rest = &rest[1..];
                }
            }
        }
        self.held = rest.into();
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_blanked_out_wherever_the_stream_is_cut() {
        let values = [("a".into(), b"token\n".into()), ("b".into(), b"token-two".into())];
        let secrets = Secrets::new(values.into()).unwrap();
        let text = b"to token-two token, tok";
        for cut in 0..text.len() {
            let mut mask = secrets.mask();
            let shown = [mask.add(&text[..cut]), mask.add(&text[cut..]), mask.finish()].concat();
            assert_eq!(shown, b"to **** ****, tok");
        }
    }
}
