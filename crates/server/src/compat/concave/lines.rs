//! A command's output as the lines of an event stream. No I/O.

use arenite_sandbox::Stream;

/// A longer line is sent in parts, between which the SDK puts a newline.
const LONGEST_LINE: usize = 16 << 20;

/// The unfinished last line of stdout, and of stderr.
#[derive(Default)]
pub struct Lines([Vec<u8>; 2]);

impl Lines {
    /// Writes an event for each line that `bytes` finish.
    pub fn add(&mut self, stream: Stream, bytes: &[u8], events: &mut Vec<u8>) {
        let line = &mut self.0[usize::from(stream == Stream::Stderr)];
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            line.extend_from_slice(piece);
            if line.pop_if(|last| *last == b'\n').is_some() {
                write_line(stream, &std::mem::take(line), events);
            } else if line.len() > LONGEST_LINE {
                // Before the last character, which may be incomplete.
                let cut =
                    (line.len() - 4..line.len()).rfind(|at| line[*at] & 0xc0 != 0x80).unwrap_or(line.len());
                write_line(stream, &line[..cut], events);
                line.drain(..cut);
            }
        }
    }

    pub fn flush(&mut self, events: &mut Vec<u8>) {
        for (stream, line) in [Stream::Stdout, Stream::Stderr].into_iter().zip(std::mem::take(&mut self.0)) {
            if !line.is_empty() {
                write_line(stream, &line, events);
            }
        }
    }
}

pub fn write_line(stream: Stream, line: &[u8], events: &mut Vec<u8>) {
    let kind = if stream == Stream::Stderr { "stderr" } else { "stdout" };
    let mut data = serde_json::Value::from(String::from_utf8_lossy(line)).to_string();
    // The SDK would split the event at these, and drop both halves.
    if !data.is_ascii() {
        data =
            data.replace('\u{85}', "\\u0085").replace('\u{2028}', "\\u2028").replace('\u{2029}', "\\u2029");
    }
    events.extend([r#"{"type":""#, kind, r#"","data":"#, &data, "}\n"].concat().into_bytes());
}

pub fn write_exit(code: i32, events: &mut Vec<u8>) {
    events.extend(format!("{{\"type\":\"exit\",\"code\":{code}}}\n").into_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_however_the_output_is_cut() {
        let output = "é\r\n\n\u{2028}\nlast".as_bytes();
        let expected = ["é\\r", "", "\\u2028", "last"]
            .map(|data| format!("{{\"type\":\"stdout\",\"data\":\"{data}\"}}\n"));
        for step in 1..output.len() {
            let (mut lines, mut events) = (Lines::default(), Vec::new());
            output.chunks(step).for_each(|chunk| lines.add(Stream::Stdout, chunk, &mut events));
            lines.flush(&mut events);
            assert_eq!(String::from_utf8(events).unwrap(), expected.concat());
        }
    }
}
