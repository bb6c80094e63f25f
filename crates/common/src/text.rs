//! Bytes as text: files as people really save them, and output as it comes.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// Decodes UTF-8, or the encoding that a byte-order mark names. What is not valid becomes U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    UTF_8.decode(bytes).0
}

/// Whether the bytes start with a byte-order mark of UTF-16.
pub fn is_utf16(bytes: &[u8]) -> bool {
    Encoding::for_bom(bytes).is_some_and(|(encoding, _)| encoding != UTF_8)
}

/// For bytes that a parser or an interpreter reads next. Removes a byte-order mark and converts UTF-16.
/// All other bytes are kept, since a script may declare its own encoding or carry a binary payload.
pub fn without_bom(bytes: &[u8]) -> Cow<'_, [u8]> {
    match Encoding::for_bom(bytes) {
        None => bytes.into(),
        Some((encoding, length)) if encoding == UTF_8 => bytes[length..].into(),
        Some(_) => decode(bytes).into_owned().into_bytes().into(),
    }
}

/// Undoes what editors add: a byte-order mark, UTF-16, and CRLF or CR line ends.
pub fn normalise(bytes: Vec<u8>) -> Vec<u8> {
    let text = without_bom(&bytes);
    // An archive or a binary payload must stay as it is.
    if !text.contains(&b'\r') || text.contains(&0) {
        return text.into_owned();
    }
    if !text.contains(&b'\n') {
        return text.iter().map(|&byte| if byte == b'\r' { b'\n' } else { byte }).collect();
    }
    if !has_crlf_line_ends(&text) {
        return text.into_owned();
    }
    let mut clean = Vec::with_capacity(text.len());
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        if let Some(content) = line.strip_suffix(b"\r\n") {
            clean.extend_from_slice(content);
            clean.push(b'\n');
        } else {
            clean.extend_from_slice(line);
        }
    }
    clean
}

/// Whether the first line, or at least half of all lines, end in CRLF. A stray CR in a file that is
/// otherwise clean was put there on purpose.
fn has_crlf_line_ends(text: &[u8]) -> bool {
    let lines = || text.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
    let is_crlf = |line: &&[u8]| line.ends_with(b"\r\n");
    lines().next().is_some_and(|first| is_crlf(&first))
        || 2 * lines().filter(is_crlf).count() >= lines().count()
}

/// Decodes text that arrives in pieces, as UTF-8 by default. What is not valid becomes U+FFFD.
pub struct Decoder(encoding_rs::Decoder);

impl Default for Decoder {
    fn default() -> Self {
        Self(UTF_8.new_decoder_without_bom_handling())
    }
}

impl Decoder {
    /// For UTF-16 in the given byte order, unless a byte-order mark says otherwise.
    pub fn utf16(big_endian: bool) -> Self {
        let encoding = if big_endian { UTF_16BE } else { UTF_16LE };
        Self(encoding.new_decoder())
    }

    pub fn add(&mut self, bytes: &[u8]) -> String {
        self.decode(bytes, false)
    }

    pub fn finish(mut self) -> String {
        self.decode(&[], true)
    }

    fn decode(&mut self, bytes: &[u8], is_last: bool) -> String {
        // With this much room, one call takes all of the bytes.
        let mut text = String::with_capacity(self.0.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        let _ = self.0.decode_to_string(bytes, &mut text, is_last);
        text.shrink_to_fit();
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_is_the_same_text_however_it_is_cut() {
        let bytes = ["aé😀".as_bytes(), b"\xff\xe2\x82", "€".as_bytes(), b"\xf0\x9f"].concat();
        for step in 1..bytes.len() {
            let mut decoder = Decoder::default();
            let text: String = bytes.chunks(step).map(|piece| decoder.add(piece)).collect();
            assert_eq!(text + &decoder.finish(), String::from_utf8_lossy(&bytes));
        }
    }

    #[test]
    fn text_is_cleaned_however_it_was_saved() {
        let clean = "#!/bin/sh\necho é\n";
        let windows = clean.replace('\n', "\r\n");
        let utf16 = |unit: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{windows}").encode_utf16().flat_map(unit).collect::<Vec<_>>()
        };
        let forms = [
            format!("\u{feff}{windows}").into(),
            clean.replace('\n', "\r").into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        for saved in forms.into_iter().chain([b"#!/bin/sh\necho \xc3\xa9\r\n".to_vec()]) {
            assert_eq!(String::from_utf8(normalise(saved)).unwrap(), clean);
        }
        for deliberate in [&b"a\nb\nprintf 'x\r\n'\n"[..], b"a\r\n\0\r\n"] {
            assert_eq!(normalise(deliberate.to_vec()), deliberate);
        }
    }

    #[test]
    fn a_payload_is_kept_with_or_without_a_byte_order_mark() {
        let script = b"exit\n\x1f\x8b\0\xe9\r\n";
        assert_eq!(normalise(script.to_vec()), script);
        assert_eq!(normalise(["\u{feff}".as_bytes(), script].concat()), script);
    }
}
