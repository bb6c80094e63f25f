//! Bytes as text: files as people really save them, and output as it comes.

/// Undoes what editors add: a byte-order mark, UTF-16, and CRLF or CR line ends.
pub fn normalise(bytes: Vec<u8>) -> Vec<u8> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
            .into_bytes()
    };
    let mut text = match bytes.as_slice() {
        [0xef, 0xbb, 0xbf, rest @ ..] => rest.to_vec(),
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => bytes,
    };
    // An archive or a binary payload must stay as it is.
    if !text.contains(&b'\r') || text.contains(&0) {
        return text;
    }
    let lines = || text.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
    let crlf = |line: &&[u8]| line.ends_with(b"\r\n");
    // A stray CR in a file that is otherwise clean was put there on purpose.
    if lines().next().is_some_and(|first| crlf(&first))
        || 2 * lines().filter(crlf).count() >= lines().count().max(1)
    {
        let followers = text.iter().skip(1).chain(&[0]);
        text = text
            .iter()
            .zip(followers)
            .filter(|pair| *pair != (&b'\r', &b'\n'))
            .map(|(byte, _)| *byte)
            .collect();
    } else if lines().next().is_none() {
        text.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    }
    text
}

/// Decodes UTF-8 that arrives in pieces. What is not valid becomes U+FFFD.
#[derive(Default)]
pub struct Decoder(Vec<u8>);

impl Decoder {
    pub fn add(&mut self, bytes: &[u8]) -> String {
        self.0.extend_from_slice(bytes);
        let last = self.0.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_go_on = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
        let rest = self.0.split_off(self.0.len() - if may_go_on { last.len() } else { 0 });
        Self(std::mem::replace(&mut self.0, rest)).finish()
    }

    pub fn finish(self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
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
}
