//! What git does to a file's line ends, as it reads and writes the work tree. No I/O.

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Text {
    #[default]
    Never,
    /// Unless the file looks binary.
    Auto,
    Always,
}

#[derive(Clone, Copy, Default)]
pub struct LineEnds {
    pub text: Text,
    /// Whether git writes a text's lines with CRLF.
    pub writes_crlf: bool,
}

#[derive(Default)]
pub struct Counts {
    pub crlf: usize,
    pub lone_lf: usize,
    pub lone_cr: usize,
    nul: usize,
    printable: usize,
    unprintable: usize,
}

impl Counts {
    pub fn of(content: &[u8]) -> Self {
        let mut counts = Self::default();
        // DOS ends a text with Ctrl-Z.
        let mut bytes = content.strip_suffix(b"\x1a").unwrap_or(content).iter().peekable();
        while let Some(byte) = bytes.next() {
            match byte {
                b'\r' if bytes.next_if_eq(&&b'\n').is_some() => counts.crlf += 1,
                b'\r' => counts.lone_cr += 1,
                b'\n' => counts.lone_lf += 1,
                0 => counts.nul += 1,
                0x08 | b'\t' | 0x0c | 0x1b => counts.printable += 1,
                1..0x20 | 0x7f => counts.unprintable += 1,
                _ => counts.printable += 1,
            }
        }
        counts
    }

    fn looks_binary(&self) -> bool {
        self.lone_cr > 0 || self.nul > 0 || self.printable / 128 < self.unprintable
    }

    pub fn is_mixed(&self) -> bool {
        self.crlf > 0 && self.lone_lf > 0
    }
}

impl LineEnds {
    /// Turns a file's content into what git reads.
    pub fn normalize(self, content: &mut Vec<u8>) {
        if self.text == Text::Never || (self.text == Text::Auto && Counts::of(content).looks_binary()) {
            return;
        }
        let mut normal = Vec::with_capacity(content.len());
        for line in content.split_inclusive(|byte| *byte == b'\n') {
            match line.strip_suffix(b"\r\n") {
                Some(text) => normal.extend(text.iter().chain(b"\n")),
                None => normal.extend(line),
            }
        }
        *content = normal;
    }

    /// Whether git writes the same file for this content as for its normal form.
    pub fn restores(self, content: &[u8]) -> bool {
        if self.text == Text::Never || !self.writes_crlf {
            return false;
        }
        let counts = Counts::of(content);
        counts.lone_cr == 0 && (self.text == Text::Always || !(counts.is_mixed() || counts.looks_binary()))
    }
}
