//! The outer form of a backup: a first line, and then blocks.
//!
//! A block is a byte for its kind, the length of its content in four bytes, that content, and a SHA-256 in 64
//! hexadecimal digits. The digest is of the one before it, and of the block's other parts. So nothing that is damaged,
//! out of order or from another backup is ever decoded.

use std::io::{self, Read, Write};

use arenite_image::digest::Hasher;

use super::item::Summary;

const FIRST_LINE: &[u8] = b"arenite backup 1\n";
const ANY_VERSION: &[u8] = b"arenite backup ";

/// A piece of the stream of items, compressed with zstd.
const DATA: u8 = b'D';
/// The last block of a whole backup: its summary, as JSON.
const END: u8 = b'E';
/// The last block of one that has failed: the reason.
const FAILURE: u8 = b'F';

const PIECE_BYTES: usize = 1 << 20;
const LONGEST_CONTENT: usize = 4 * PIECE_BYTES;
const HEAD_BYTES: usize = 5;
const DIGEST_BYTES: usize = 64;
const ZSTD_LEVEL: i32 = 1;

fn refused(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

fn next_digest(last: &str, head: &[u8], content: &[u8]) -> String {
    let mut hasher = Hasher::default();
    for part in [last.as_bytes(), head, content] {
        hasher.add(part);
    }
    hasher.finish()
}

pub struct BlockWriter<W> {
    to: W,
    piece: Vec<u8>,
    digest: String,
}

impl<W: Write> BlockWriter<W> {
    pub fn new(mut to: W) -> io::Result<Self> {
        to.write_all(FIRST_LINE)?;
        Ok(Self { to, piece: Vec::with_capacity(PIECE_BYTES), digest: String::new() })
    }

    fn write_block(&mut self, kind: u8, content: &[u8]) -> io::Result<()> {
        let head = [[kind].as_slice(), &(content.len() as u32).to_le_bytes()].concat();
        self.digest = next_digest(&self.digest, &head, content);
        self.to.write_all(&[head.as_slice(), content, self.digest.as_bytes()].concat())
    }

    pub fn end(mut self, summary: &Summary) -> io::Result<()> {
        self.flush()?;
        self.write_block(END, &serde_json::to_vec(summary)?)
    }

    pub fn fail(mut self, why: &str) -> io::Result<()> {
        self.write_block(FAILURE, why.as_bytes())
    }
}

impl<W: Write> Write for BlockWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.piece.len() == PIECE_BYTES {
            self.flush()?;
        }
        let taken = bytes.len().min(PIECE_BYTES - self.piece.len());
        self.piece.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.piece.is_empty() {
            return Ok(());
        }
        let compressed = zstd::bulk::compress(&self.piece, ZSTD_LEVEL)?;
        self.piece.clear();
        self.write_block(DATA, &compressed)
    }
}

/// Checks a backup as its bytes pass by.
#[derive(Default)]
pub struct Verifier {
    /// The bytes that are not yet part of a whole block.
    pending: Vec<u8>,
    /// How many came before those.
    position: u64,
    digest: String,
    summary: Option<Summary>,
}

impl Verifier {
    pub fn add(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.pending.extend_from_slice(bytes);
        while self.next_data()?.is_some() {}
        Ok(())
    }

    /// Fails unless the backup is whole.
    pub fn finish(self) -> io::Result<Summary> {
        match self.summary {
            Some(summary) => Ok(summary),
            None if self.position == 0 => Err(refused("it is not a backup of arenite")),
            None => Err(refused(format!(
                "it is cut short, after {} bytes",
                self.position + self.pending.len() as u64
            ))),
        }
    }

    fn consume(&mut self, length: usize) {
        self.pending.drain(..length);
        self.position += length as u64;
    }

    /// The content of the next block of data, if all of that has come.
    fn next_data(&mut self) -> io::Result<Option<Vec<u8>>> {
        if self.position == 0 {
            match self.pending.get(..FIRST_LINE.len()) {
                None => return Ok(None),
                Some(FIRST_LINE) => self.consume(FIRST_LINE.len()),
                Some(line) if line.starts_with(ANY_VERSION) => {
                    return Err(refused("it is damaged, or was written by a newer arenite"));
                }
                Some(_) => return Err(refused("it is not a backup of arenite")),
            }
        }
        let position = self.position;
        let damaged = || refused(format!("it is damaged, in the block at byte {position}"));
        if self.summary.is_some() && !self.pending.is_empty() {
            return Err(refused(format!("it is damaged: more follows its end, at byte {position}")));
        }
        let Some((head @ [kind, length @ ..], rest)) = self.pending.split_first_chunk::<HEAD_BYTES>() else {
            return Ok(None);
        };
        let length = u32::from_le_bytes(*length) as usize;
        if length > LONGEST_CONTENT {
            return Err(damaged());
        }
        let Some(stored) = rest.get(length..length + DIGEST_BYTES) else { return Ok(None) };
        let (kind, content) = (*kind, rest[..length].to_vec());
        let digest = next_digest(&self.digest, head, &content);
        if digest.as_bytes() != stored {
            return Err(damaged());
        }
        self.digest = digest;
        self.consume(HEAD_BYTES + length + DIGEST_BYTES);
        match kind {
            DATA => Ok(Some(content)),
            END => {
                self.summary = Some(serde_json::from_slice(&content).map_err(|_| damaged())?);
                self.next_data()
            }
            FAILURE => {
                Err(refused(format!("the backup failed: {:.2000}", String::from_utf8_lossy(&content))))
            }
            _ => Err(damaged()),
        }
    }
}

/// Gives the stream of items. That ends only where a whole backup does.
pub struct BlockReader<R> {
    from: R,
    verifier: Verifier,
    piece: io::Cursor<Vec<u8>>,
}

impl<R: Read> BlockReader<R> {
    pub fn new(from: R) -> Self {
        Self { from, verifier: Verifier::default(), piece: io::Cursor::default() }
    }

    /// Returns false at the end.
    fn next_piece(&mut self) -> io::Result<bool> {
        loop {
            if let Some(compressed) = self.verifier.next_data()? {
                let piece = zstd::bulk::decompress(&compressed, PIECE_BYTES);
                self.piece = io::Cursor::new(piece.map_err(|_| refused("a block cannot be decompressed"))?);
                return Ok(true);
            }
            if self.from.by_ref().take(256 << 10).read_to_end(&mut self.verifier.pending)? == 0 {
                if self.verifier.summary.is_none() {
                    std::mem::take(&mut self.verifier).finish()?;
                }
                return Ok(false);
            }
        }
    }

    pub fn finish(self) -> io::Result<Summary> {
        self.verifier.finish()
    }
}

impl<R: Read> Read for BlockReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.piece.read(buffer)?;
            if length > 0 || buffer.is_empty() || !self.next_piece()? {
                return Ok(length);
            }
        }
    }
}
