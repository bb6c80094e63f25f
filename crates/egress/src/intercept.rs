//! Picks out the connections that go to the hosts of a sandbox's secrets, for its [`Interceptor`].
//!
//! The greeting is only peeked at. So any other connection is relayed as if nothing had looked, and it is always safe
//! to give up on a greeting: the sandbox has nothing but placeholders to send.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{RecvFlags, recv};
use rustls::server::Acceptor;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::peers::Pending;
use crate::site::{Site, SitePattern};
use crate::sniff::{HostSniffer, Sniffed};

const LONGEST_GREETING: usize = 32 << 10;
/// Each piece has all the bytes so far parsed again.
const MOST_PIECES: usize = 512;
/// From one piece of a greeting to the next.
const PATIENCE: Duration = Duration::from_secs(10);
const TLS_HANDSHAKE: u8 = 0x16;

pub trait Interceptor: Send + Sync {
    /// Finds out which sites it wants from now on. Gives the certificate, in PEM, that programs must trust for those.
    fn renew(&self) -> Pending<'_, arenite_common::Result<Option<Arc<str>>>>;

    fn sites(&self) -> Pending<'_, Arc<[SitePattern]>>;

    /// The policy permits the connection, and the site's name leads to the address that was dialled.
    fn carry(&self, connection: Intercepted) -> Pending<'_, ()>;
}

pub struct Greeting {
    pub site: Site,
    /// Those that a TLS hello offers by ALPN.
    pub protocols: Vec<Vec<u8>>,
}

/// Nothing has been read from either half, or written to it.
pub struct Intercepted {
    pub greeting: Greeting,
    pub inside: TcpStream,
    pub outside: TcpStream,
    /// Adds a reason to the sandbox's refusals.
    pub refuse: Box<dyn Fn(String) + Send + Sync>,
}

enum Reading {
    Unfinished,
    Other,
    Web(Greeting),
}

/// `None` unless the connection asks for one of `sites`.
pub async fn peek_at_greeting(
    sites: &[SitePattern],
    port: u16,
    inside: &TcpStream,
    outside: &TcpStream,
) -> Option<Greeting> {
    let [wants_tls, wants_plain] = [true, false].map(|tls| sites.iter().any(|it| it.covers_port(port, tls)));
    if !wants_tls && !wants_plain {
        return None;
    }
    let mut first = [0];
    let mut bytes = tokio::select! {
        biased;
        bytes = peek_beyond(inside, 0) => bytes?,
        // On the web, the client speaks first.
        _ = outside.peek(&mut first) => return None,
    };
    for _ in 0..MOST_PIECES {
        let reading = match bytes.as_slice() {
            [TLS_HANDSHAKE, ..] if wants_tls => read_hello(&bytes, port),
            [first, ..] if wants_plain && first.is_ascii_alphabetic() => read_request(&bytes, port),
            _ => Reading::Other,
        };
        match reading {
            Reading::Unfinished => {
                bytes = timeout(PATIENCE, peek_beyond(inside, bytes.len())).await.ok()??
            }
            Reading::Web(greeting) if sites.iter().any(|it| it.fit(&greeting.site).is_some()) => {
                return Some(greeting);
            }
            Reading::Web(_) | Reading::Other => break,
        }
    }
    None
}

/// All the bytes that wait, once there are more than `seen`. `None` if there will be no more.
async fn peek_beyond(stream: &TcpStream, seen: usize) -> Option<Vec<u8>> {
    if seen == LONGEST_GREETING {
        return None;
    }
    loop {
        let has_ended = stream.ready(Interest::READABLE).await.ok()?.is_read_closed();
        let peeked = stream.try_io(Interest::READABLE, || {
            let mut buffer = [0; LONGEST_GREETING];
            let len = recv(stream, &mut buffer[..], RecvFlags::PEEK)?.0;
            if len > seen { Ok(buffer[..len].to_vec()) } else { Err(io::ErrorKind::WouldBlock.into()) }
        });
        match peeked {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && !has_ended => {}
            peeked => return peeked.ok(),
        }
    }
}

fn read_hello(mut bytes: &[u8], port: u16) -> Reading {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        let accepted = match acceptor.read_tls(&mut bytes).ok().and_then(|_| acceptor.accept().ok()) {
            Some(Some(accepted)) => accepted,
            Some(None) => continue,
            None => return Reading::Other,
        };
        let hello = accepted.client_hello();
        let Some(name) = hello.server_name() else { return Reading::Other };
        let protocols: Vec<Vec<u8>> = hello.alpn().into_iter().flatten().map(<[u8]>::to_vec).collect();
        if !protocols.is_empty() && !protocols.iter().any(|it| it == b"h2" || it.starts_with(b"http/")) {
            return Reading::Other;
        }
        let host = name.trim_end_matches('.').to_ascii_lowercase();
        return Reading::Web(Greeting { site: Site { host, port, is_tls: true }, protocols });
    }
    Reading::Unfinished
}

fn read_request(bytes: &[u8], port: u16) -> Reading {
    match HostSniffer::default().add(bytes) {
        Sniffed::Unfinished => Reading::Unfinished,
        Sniffed::Hosts(mut hosts) if !hosts.is_empty() => {
            let site = Site { host: hosts.swap_remove(0), port, is_tls: false };
            Reading::Web(Greeting { site, protocols: Vec::new() })
        }
        Sniffed::Hosts(_) | Sniffed::Unreadable => Reading::Other,
    }
}
