//! SHA-256 digests, as lower-case hexadecimal.

use std::io::{self, Read, Write};

use sha2::{Digest, Sha256};

pub fn of(bytes: &[u8]) -> String {
    let mut hasher = Hasher::default();
    hasher.add(bytes);
    hasher.finish()
}

pub fn of_stream(stream: impl Read) -> io::Result<String> {
    let mut hashing = Hashing::new(stream);
    io::copy(&mut io::BufReader::with_capacity(256 << 10, &mut hashing), &mut io::sink())?;
    Ok(hashing.hasher.finish())
}

/// The digits of `sha256:…`. They are safe as a file's name, and in an address.
pub fn parse(text: &str) -> io::Result<&str> {
    let plain = |digits: &&str| {
        digits.len() == 64 && digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    let shown: String = text.chars().take(100).collect();
    text.strip_prefix("sha256:")
        .filter(plain)
        .ok_or_else(|| crate::error::refused(format!("{shown:?} is not a SHA-256 digest")))
}

pub fn check(what: &str, expected: &str, found: &str) -> io::Result<()> {
    if expected == found {
        return Ok(());
    }
    Err(crate::error::refused(format!(
        "{what} is damaged: its digest should be sha256:{expected}, and is sha256:{found}"
    )))
}

#[derive(Default)]
pub struct Hasher(Sha256);

impl Hasher {
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> String {
        self.0.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

/// Hashes all that is read through it.
pub struct Hashing<R> {
    stream: R,
    pub hasher: Hasher,
}

impl<R> Hashing<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, hasher: Hasher::default() }
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.stream.read(buffer)?;
        self.hasher.add(&buffer[..len]);
        Ok(len)
    }
}

/// Hashes and counts all that is written through it.
pub struct HashingWriter<W> {
    pub stream: W,
    pub hasher: Hasher,
    pub bytes: u64,
}

impl<W> HashingWriter<W> {
    pub fn new(stream: W) -> Self {
        Self { stream, hasher: Hasher::default(), bytes: 0 }
    }
}

impl<W: Write> Write for HashingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.stream.write(bytes)?;
        self.hasher.add(&bytes[..len]);
        self.bytes += len as u64;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
