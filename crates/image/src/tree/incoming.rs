//! Reads a layer's archive while it is being downloaded, and decompresses it while its files are being written.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use crate::archive::{self, Extent};

const CHUNK: u64 = 256 << 10;
const CHUNKS_AHEAD: usize = 8;

/// The archive's plain bytes. If it `is_growing`, a read waits for them, so whoever writes the file must end this
/// process if they will never come.
pub fn open(archive: &Extent, is_growing: bool) -> io::Result<impl Read + use<>> {
    let file = archive.open()?;
    let packed: Box<dyn Read + Send> = if is_growing { Box::new(Growing(file)) } else { Box::new(file) };
    ReadAhead::start(archive::decompress(packed)?.0)
}

struct Growing(io::Take<File>);

impl Read for Growing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        let mut pause = Duration::from_micros(500);
        // The first read must have enough to tell how the archive is compressed.
        while filled < buffer.len().min(16) && self.0.limit() > 0 {
            let len = self.0.read(&mut buffer[filled..])?;
            if len == 0 {
                std::thread::sleep(pause);
                pause = (pause * 2).min(Duration::from_millis(20));
            }
            filled += len;
        }
        Ok(filled)
    }
}

/// Reads a stream on a thread of its own.
struct ReadAhead {
    chunks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
}

impl ReadAhead {
    fn start(mut stream: Box<dyn Read + Send>) -> io::Result<Self> {
        let (sender, chunks) = sync_channel(CHUNKS_AHEAD);
        std::thread::Builder::new().spawn(move || {
            loop {
                let mut chunk = Vec::with_capacity(CHUNK as usize);
                let outcome = stream.by_ref().take(CHUNK).read_to_end(&mut chunk);
                if !chunk.is_empty() && sender.send(Ok(chunk)).is_err() {
                    return;
                }
                match outcome {
                    Ok(0) => return,
                    Ok(_) => {}
                    Err(error) => return drop(sender.send(Err(error))),
                }
            }
        })?;
        Ok(Self { chunks, current: Cursor::default() })
    }
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64
            && let Ok(chunk) = self.chunks.recv()
        {
            self.current = Cursor::new(chunk?);
        }
        self.current.read(buffer)
    }
}
