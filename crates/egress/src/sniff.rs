//! Reads which host a connection asks for, from a TLS hello or a first HTTP request. No I/O.
//!
//! Many hosts share an address, so a rule about a name would mean little without this. A server acts
//! on a hello or a request only once it is whole, so nothing is held back but the bytes that complete it.

use std::net::IpAddr;

use rustls::server::Acceptor;

const LONGEST: usize = 64 * 1024;

/// Each piece has all the bytes so far parsed again.
const MOST_PIECES: usize = 512;

#[derive(Debug, PartialEq)]
pub enum Sniffed {
    Unfinished,
    /// There are none in another protocol, or where the host is given by its address.
    Hosts(Vec<String>),
    /// It is TLS or HTTP, and a server might find a name in it where we cannot.
    Unreadable,
}

#[derive(Default)]
pub struct HostSniffer {
    bytes: Vec<u8>,
    pieces: usize,
}

impl HostSniffer {
    /// No bytes stand for the end of the stream, which some servers take for the end of a request.
    pub fn add(&mut self, bytes: &[u8]) -> Sniffed {
        let bytes = if bytes.is_empty() { b"\n\n" } else { bytes };
        self.bytes.extend(&bytes[..bytes.len().min(LONGEST - self.bytes.len())]);
        self.pieces += 1;
        let give_up = self.bytes.len() == LONGEST || self.pieces == MOST_PIECES;
        let (reading, certain) = match self.bytes.as_slice() {
            [0x16] => (Sniffed::Unfinished, false),
            [0x16, 3, ..] => (tls(&self.bytes), true),
            _ => http(&self.bytes),
        };
        let reading = match reading {
            Sniffed::Unfinished if !give_up => return Sniffed::Unfinished,
            Sniffed::Unfinished | Sniffed::Unreadable if certain => Sniffed::Unreadable,
            Sniffed::Unfinished | Sniffed::Unreadable => Sniffed::Hosts(Vec::new()),
            names => names,
        };
        self.bytes = Vec::new();
        reading
    }
}

fn tls(mut bytes: &[u8]) -> Sniffed {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        match acceptor.read_tls(&mut bytes).ok().and_then(|_| acceptor.accept().ok()) {
            Some(Some(hello)) => return host_names(hello.client_hello().server_name()),
            Some(None) => {}
            None => return Sniffed::Unreadable,
        }
    }
    Sniffed::Unfinished
}

/// Also says whether the bytes are HTTP for certain. It is as lenient as the most lenient server,
/// which a strict parser is not.
fn http(bytes: &[u8]) -> (Sniffed, bool) {
    const METHODS: [&str; 9] =
        ["GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PATCH", "TRACE", "CONNECT"];
    let text = String::from_utf8_lossy(bytes.trim_ascii_start());
    let mut lines = text.split_inclusive('\n').take_while(|line| line.ends_with('\n'));
    let Some(first) = lines.next() else {
        let is_certain = match text.split_whitespace().next() {
            Some(word) => METHODS.contains(&word),
            None => bytes.len() > 256,
        };
        return (Sniffed::Unfinished, is_certain);
    };
    let words: Vec<_> = first.split_whitespace().collect();
    let (method, target) = match words[..] {
        [method, target, ..] if first.to_ascii_uppercase().contains("HTTP/1") => (method, target),
        _ => return (Sniffed::Hosts(Vec::new()), false),
    };
    let mut authorities = Vec::new();
    if !target.starts_with('/')
        && let Some((_, rest)) = target.split_once("://")
    {
        authorities.push(rest.split(['/', '?']).next().unwrap_or(rest));
    } else if method.eq_ignore_ascii_case("connect") {
        authorities.push(target);
    }
    let mut after_host = false;
    for line in lines {
        if ["\n", "\r\n"].contains(&line) {
            return (host_names(authorities.into_iter().map(without_port)), true);
        }
        if (after_host && line.starts_with([' ', '\t'])) || line.trim_end().contains('\r') {
            return (Sniffed::Unreadable, true);
        }
        after_host = false;
        if let Some((name, value)) = line.split_once(':')
            && name.trim().eq_ignore_ascii_case("host")
        {
            after_host = true;
            authorities.push(value.trim());
        }
    }
    (Sniffed::Unfinished, true)
}

fn without_port(authority: &str) -> &str {
    match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => authority,
    }
}

fn host_names<'a>(hosts: impl IntoIterator<Item = &'a str>) -> Sniffed {
    let is_name = |host: &&str| !host.is_empty() && host.trim_matches(['[', ']']).parse::<IpAddr>().is_err();
    let names: Vec<_> = hosts
        .into_iter()
        .filter(is_name)
        .map(|host| host.trim_end_matches('.').to_ascii_lowercase())
        .collect();
    if names.iter().all(|name| crate::rule::is_host_name(name)) {
        Sniffed::Hosts(names)
    } else {
        Sniffed::Unreadable
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    /// Gives the bytes one at a time, and says after how many the reading came.
    fn trickle(bytes: &[u8]) -> (Sniffed, usize) {
        let mut sniffer = HostSniffer::default();
        let mut readings = bytes.iter().map(|byte| sniffer.add(&[*byte])).zip(1..);
        readings
            .find(|(reading, _)| *reading != Sniffed::Unfinished)
            .unwrap_or((Sniffed::Unfinished, bytes.len()))
    }

    fn names(names: &[&str]) -> Sniffed {
        Sniffed::Hosts(names.iter().map(|name| name.to_string()).collect())
    }

    #[test]
    #[allow(deprecated, reason = "it is the provider that this project builds")]
    fn a_hello_in_many_records_gives_its_name_with_its_last_byte() {
        let mut config =
            rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_root_certificates(rustls::RootCertStore::empty())
                .with_no_client_auth();
        config.max_fragment_size = Some(64);
        let mut client =
            rustls::ClientConnection::new(Arc::new(config), "A.test".try_into().unwrap()).unwrap();
        let mut hello = Vec::new();
        while client.wants_write() {
            client.write_tls(&mut hello).unwrap();
        }
        assert_eq!(trickle(&hello), (names(&["a.test"]), hello.len()));
    }

    #[test]
    fn every_host_that_a_request_names_counts() {
        let request = b"GET http://c.test/x HTTP/1.1\r\nhOST: A.test.:80\r\nHost: b.test\r\nHost: 203.0.113.1:80\r\n\r\n";
        assert_eq!(trickle(request), (names(&["c.test", "a.test", "b.test"]), request.len()));
    }

    #[test]
    fn other_protocols_pass_and_crooked_http_or_tls_does_not() {
        for other in [&b"SSH-2.0-OpenSSH\r\n"[..], b"GET key\r\n", &[0; 600], &[b'x'; 600]] {
            assert_eq!(trickle(other).0, names(&[]));
        }
        for crooked in [
            &b"GET / HTTP/1.1\r\nHost:\r\n a.test\r\n\r\n"[..],
            b"GET / HTTP/1.1\r\nHost: evil.test/.a.test\r\n\r\n",
            b"\x16\x03\x01\x00\x04\x01\0\0\0",
        ] {
            assert_eq!(trickle(crooked).0, Sniffed::Unreadable);
        }
    }
}
