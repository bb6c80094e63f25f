//! Passes bytes between the two halves of a connection, along with half-closes and resets.
//!
//! A connection has no buffer of its own. Bytes are peeked at, written, and taken only as far as the
//! other side took them, so an idle or a stalled connection costs this process no memory.

use std::cell::RefCell;
use std::io;
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::net::{RecvFlags, recv};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::Interest;
use tokio::net::TcpStream;

const ROUND: usize = 256 * 1024;

/// Finds a peer that has gone silently, which would hold its slot for ever.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(15));

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; ROUND]);
}

struct End {
    stream: TcpStream,
    /// A write that meets a reset uses the error up, and a read would then see an orderly end.
    was_reset: AtomicBool,
}

/// For both halves of any connection, whoever carries it.
pub fn set_options(inside: &TcpStream, outside: &TcpStream) -> io::Result<()> {
    // The kernel would let this grow to megabytes, which no limit of the sandbox counts.
    SockRef::from(inside).set_recv_buffer_size(ROUND)?;
    for socket in [SockRef::from(inside), SockRef::from(outside)] {
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&KEEPALIVE)?;
        socket.set_tcp_notsent_lowat(ROUND as u32)?;
    }
    Ok(())
}

impl End {
    fn new(stream: TcpStream) -> io::Result<Self> {
        // Were this process to die, a cut-off stream must not look whole.
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        Ok(Self { stream, was_reset: false.into() })
    }
}

/// `inspect` sees what `inside` sends before it leaves, each byte once and then none for the
/// end, until it returns false.
/// `sending` is dropped when `inside` has no more to send.
pub async fn join(
    inside: TcpStream,
    outside: TcpStream,
    inspect: impl FnMut(&[u8]) -> io::Result<bool>,
    sending: impl Sized,
) -> io::Result<()> {
    set_options(&inside, &outside)?;
    let inside = End::new(inside)?;
    let outside = End::new(outside)?;
    let up = async {
        let _sending = sending;
        pump(&inside, &outside, inspect).await
    };
    let down = pump(&outside, &inside, |_| Ok(false));
    tokio::pin!(up, down);
    // Once an end has finished sending, no read would notice if it went away.
    tokio::select! {
        done = &mut up => {
            done?;
            unless_gone(&inside, down).await
        }
        done = &mut down => {
            done?;
            unless_gone(&outside, up).await
        }
    }
}

async fn unless_gone(end: &End, rest: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    tokio::select! {
        biased;
        done = rest => done,
        _ = end.stream.ready(Interest::ERROR) => Err(io::ErrorKind::ConnectionReset.into()),
    }
}

/// A failed write ends only this direction: an answer may still wait to be read in the other.
async fn pump(from: &End, to: &End, mut inspect: impl FnMut(&[u8]) -> io::Result<bool>) -> io::Result<()> {
    // How many of the waiting bytes have been inspected, while that goes on.
    let mut inspected = Some(0);
    loop {
        from.stream.readable().await?;
        to.stream.writable().await?;
        let round: io::Result<_> = BUFFER.with_borrow_mut(|buffer| {
            let peek = || Ok(recv(&from.stream, &mut buffer[..], RecvFlags::PEEK)?.0);
            let len = from.stream.try_io(Interest::READABLE, peek)?;
            if let Some(seen) = inspected
                && (seen < len || len == 0)
            {
                let wants_more = inspect(&buffer[seen.min(len)..len])?;
                inspected = if wants_more { Some(len) } else { None };
            }
            if len == 0 {
                finish(from, to)?;
                return Ok(None);
            }
            let sent = match to.stream.try_write(&buffer[..len]) {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                    to.was_reset.store(error.kind() != io::ErrorKind::BrokenPipe, Ordering::Relaxed);
                    return Ok(None);
                }
                sent => sent?,
            };
            inspected = inspected.map(|seen| seen - sent);
            // With this flag TCP discards the bytes, and copies nothing.
            recv(&from.stream, &mut buffer[..sent], RecvFlags::TRUNC)?;
            Ok(Some(sent))
        });
        match round {
            Ok(None) => return Ok(()),
            Ok(Some(sent)) if sent > ROUND / 4 => tokio::task::yield_now().await,
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            _ => tokio::task::consume_budget().await,
        }
    }
}

fn finish(from: &End, to: &End) -> io::Result<()> {
    if from.was_reset.load(Ordering::Relaxed) {
        return Err(io::ErrorKind::ConnectionReset.into());
    }
    let socket = SockRef::from(&to.stream);
    socket.set_linger(None)?;
    // If it has been reset, the other direction finds out.
    let _ = socket.shutdown(Shutdown::Write);
    Ok(())
}
