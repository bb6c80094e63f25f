//! The host's end of the worker that holds one context still, and sends its memory file.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arenite_common::{Context, Error, ErrorKind, Result, blocking};
use arenite_image::memory::Checksum;
use arenite_protocol::{CHUNK, Reply, frame};
use tokio::task::JoinHandle;

use super::checksums;

/// More than the agent ever sends after the pages.
const MAX_MANIFEST_BYTES: u64 = 17 << 20;

/// A save may take this long, and then as long as its bytes take at the slowest rate.
const PATIENCE: Duration = Duration::from_secs(30);
const SLOWEST_BYTES_A_SECOND: u64 = 4 << 20;

const WRITEBACK_STRIDE: u64 = 16 << 20;

/// When this is dropped, the context goes on.
pub struct Saver {
    socket: Arc<UnixStream>,
    receiving: Option<JoinHandle<io::Result<()>>>,
}

impl Saver {
    /// Begins to write the memory file to `file`. `early` has been read from the socket already.
    pub fn start(
        socket: tokio::net::UnixStream,
        early: Vec<u8>,
        saved_bytes: u64,
        file: File,
        is_durable: bool,
    ) -> io::Result<Self> {
        let socket = Arc::new(socket.into_std()?);
        socket.set_nonblocking(false)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let own = socket.clone();
        let receiving = tokio::task::spawn_blocking(move || {
            receive(early.as_slice().chain(&*own), saved_bytes, file, is_durable)
        });
        Ok(Self { socket, receiving: Some(receiving) })
    }

    pub async fn wait_for_file(&mut self) -> Result<()> {
        let Some(receiving) = self.receiving.take() else { return Ok(()) };
        receiving.await.step("save a context")?.map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::WouldBlock | io::ErrorKind::InvalidData => {
                ErrorKind::Interrupted.error("not all of its memory could be read")
            }
            _ => Error::of_file("save a context", &cause),
        })
    }

    /// Returns once the context could be saved again.
    pub async fn release(self) {
        let socket = self.socket.clone();
        let released = blocking(move || {
            socket.shutdown(Shutdown::Write)?;
            (&*socket).read(&mut [0])
        });
        let _ = released.await;
    }

    /// The context then never runs again. It is killed when the sandbox's programs are ended.
    pub async fn keep_from_running(&self) {
        let socket = self.socket.clone();
        let answered = blocking(move || {
            (&*socket).write_all(&[0])?;
            frame::receive::<Reply>(&*socket, frame::MAX_REPLY)
        });
        let _ = answered.await;
    }
}

impl Drop for Saver {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

fn receive(mut sandbox: impl Read, saved_bytes: u64, mut file: File, is_durable: bool) -> io::Result<()> {
    let deadline = Instant::now() + PATIENCE + Duration::from_secs(saved_bytes / SLOWEST_BYTES_A_SECOND);
    let mut checksum = Checksum::new();
    let mut written = 0;
    let mut write = |bytes: &[u8]| {
        if Instant::now() > deadline || written > saved_bytes + MAX_MANIFEST_BYTES {
            return Err(io::Error::from(io::ErrorKind::InvalidData));
        }
        checksum.update(bytes);
        file.write_all(bytes)?;
        let before = written;
        written += bytes.len() as u64;
        if is_durable && written / WRITEBACK_STRIDE > before / WRITEBACK_STRIDE {
            arenite_sys::disks::start_writeback(file.as_fd())?;
        }
        Ok(())
    };
    let mut buffer = vec![0; CHUNK];
    for start in (0..saved_bytes).step_by(CHUNK) {
        let chunk = &mut buffer[..(saved_bytes - start).min(CHUNK as u64) as usize];
        sandbox.read_exact(chunk)?;
        write(chunk)?;
    }
    loop {
        match frame::receive(&mut sandbox, frame::MAX_REPLY)? {
            Reply::Data(bytes) => write(&bytes)?,
            Reply::Done => break,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
    file.set_permissions(Permissions::from_mode(0o444))?;
    checksums::remember(&file.metadata()?, checksum.sum());
    Ok(())
}
