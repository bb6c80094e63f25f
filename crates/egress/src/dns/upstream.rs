//! Looks a name up as the host's C library would: in `/etc/hosts`, then with the servers of `resolv.conf`.
//! Both are read each time, since they change when a laptop changes networks.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use arenite_common::text;
use hickory_proto::op::{Edns, Message, MessageType, Query, ResponseCode};
use hickory_proto::rr::{Record, RecordType};
use tokio::net::{TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::message::{PORT, address_record, receive, send};

/// How long one server has before the next is asked too. Its answer still counts after that.
const HEAD_START: Duration = Duration::from_secs(1);

/// Until a question is first sent again, in case it was lost. Each further wait is twice as long.
const RESEND: Duration = Duration::from_secs(2);

/// For EDNS. It fits any path without being cut in two.
const PAYLOAD: u16 = 1232;

/// What `resolv.conf` says.
struct Settings {
    servers: Vec<SocketAddr>,
    /// For all attempts on all servers together.
    patience: Duration,
    /// Some servers refuse or drop questions that have it, so it is off unless the host uses it.
    edns: bool,
    only_tcp: bool,
}

pub async fn look_up(name: &str, question: &Query) -> Result<Vec<Record>, ResponseCode> {
    let wanted = name.to_owned();
    let by_address = question.query_type == RecordType::A;
    let read_files = move || {
        let read = |path| text::decode(&std::fs::read(path).unwrap_or_default()).into_owned();
        let listed = if by_address { listed(&read("/etc/hosts"), &wanted) } else { Vec::new() };
        (listed, Settings::parse(&read("/etc/resolv.conf")))
    };
    let (listed, settings) =
        tokio::task::spawn_blocking(read_files).await.map_err(|_| ResponseCode::ServFail)?;
    if !listed.is_empty() {
        return Ok(listed.into_iter().map(|address| address_record(&question.name, address)).collect());
    }
    let mut query = Message::query();
    query.metadata.recursion_desired = true;
    query.add_query(question.clone());
    if settings.edns {
        let mut edns = Edns::new();
        edns.set_max_payload(PAYLOAD);
        query.set_edns(edns);
    }
    timeout(settings.patience, ask_servers(&settings, &query)).await.unwrap_or(Err(ResponseCode::ServFail))
}

async fn ask_servers(settings: &Settings, query: &Message) -> Result<Vec<Record>, ResponseCode> {
    // A server that fails gets a second try.
    let mut unasked = settings.servers.iter().cycle().take(settings.servers.len() * 2).copied().enumerate();
    let mut waiting = JoinSet::new();
    loop {
        let mut has_fresh_server = false;
        if let Some((turn, server)) = unasked.next() {
            waiting.spawn(exchange(server, query.clone(), settings.only_tcp));
            has_fresh_server = turn + 1 < settings.servers.len();
        }
        let wait = if has_fresh_server { HEAD_START } else { settings.patience };
        match timeout(wait, waiting.join_next()).await {
            Ok(None) => return Err(ResponseCode::ServFail),
            Ok(Some(Ok(Ok(answer)))) => match answer.metadata.response_code {
                ResponseCode::NoError => return Ok(answer.answers),
                ResponseCode::NXDomain => return Err(ResponseCode::NXDomain),
                _ => {}
            },
            _ => {}
        }
    }
}

async fn exchange(server: SocketAddr, query: Message, only_tcp: bool) -> io::Result<Message> {
    let bytes = query.to_vec().map_err(io::Error::other)?;
    if !only_tcp && let Some(answer) = exchange_datagrams(server, &query, &bytes).await? {
        return Ok(answer);
    }
    let mut stream = TcpStream::connect(server).await?;
    send(&mut stream, &bytes).await?;
    read_answer(&receive(&mut stream).await?, &query).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// `None` if the answer is too long for a datagram.
async fn exchange_datagrams(
    server: SocketAddr,
    query: &Message,
    bytes: &[u8],
) -> io::Result<Option<Message>> {
    let any =
        if server.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(bytes).await?;
    let mut datagram = vec![0; 4096];
    let mut wait = RESEND;
    loop {
        let Ok(received) = timeout(wait, socket.recv(&mut datagram)).await else {
            socket.send(bytes).await?;
            wait *= 2;
            continue;
        };
        let received = &datagram[..received?];
        // A server may have cut its answer in the middle of a record, so look only at the flag.
        if received.get(2).is_some_and(|flags| flags & 2 != 0) {
            return Ok(None);
        }
        if let Some(answer) = read_answer(received, query) {
            return Ok(Some(answer));
        }
    }
}

/// `None` unless the bytes answer `query`.
fn read_answer(bytes: &[u8], query: &Message) -> Option<Message> {
    let answer = Message::from_vec(bytes).ok()?;
    // A server that cannot read the question does not repeat it.
    let is_failure = !matches!(answer.metadata.response_code, ResponseCode::NoError | ResponseCode::NXDomain);
    let fits = answer.metadata.message_type == MessageType::Response
        && answer.metadata.id == query.metadata.id
        && (answer.queries == query.queries || is_failure);
    fits.then_some(answer)
}

fn entries(file: &str) -> impl Iterator<Item = (&str, std::str::SplitWhitespace<'_>)> {
    file.lines().filter_map(|line| {
        let mut words = line.split(['#', ';']).next()?.split_whitespace();
        Some((words.next()?, words))
    })
}

fn listed(hosts: &str, name: &str) -> Vec<Ipv4Addr> {
    let fitting =
        entries(hosts).filter(|(_, names)| names.clone().any(|listed| listed.eq_ignore_ascii_case(name)));
    fitting.filter_map(|(address, _)| address.parse::<IpAddr>().ok()).filter_map(only_v4).collect()
}

fn only_v4(address: IpAddr) -> Option<Ipv4Addr> {
    if let IpAddr::V4(address) = address.to_canonical() { Some(address) } else { None }
}

impl Settings {
    /// With the C library's defaults and bounds.
    fn parse(file: &str) -> Self {
        let options: Vec<_> =
            entries(file).filter(|(key, _)| *key == "options").flat_map(|(_, words)| words).collect();
        let number =
            |name| options.iter().rev().find_map(|option| option.strip_prefix(name)?.parse::<u64>().ok());
        let seconds = number("timeout:").unwrap_or(5).clamp(1, 30);
        let attempts = number("attempts:").unwrap_or(2).clamp(1, 5);
        let servers = servers(file);
        Self {
            patience: Duration::from_secs(seconds * attempts * servers.len() as u64),
            edns: options.contains(&"edns0"),
            only_tcp: options.contains(&"use-vc"),
            servers,
        }
    }
}

/// The first three, or the machine itself, as in the C library.
fn servers(settings: &str) -> Vec<SocketAddr> {
    // An IPv6 server may have an interface after a `%`, which only the C library can read.
    let parse = |server: &str| {
        server.split('%').next()?.parse::<IpAddr>().ok()?;
        std::net::ToSocketAddrs::to_socket_addrs(&(server, PORT)).ok()?.next()
    };
    let named = entries(settings).filter(|(key, _)| *key == "nameserver");
    let servers: Vec<_> = named.filter_map(|(_, mut words)| parse(words.next()?)).take(3).collect();
    if servers.is_empty() { vec![(Ipv4Addr::LOCALHOST, PORT).into()] } else { servers }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_settings_are_read_as_they_are_saved() {
        let hosts = "\u{feff}203.0.113.1\tA.test b.test # c.test\r\n::1 a.test\n#203.0.113.2 a.test\n203.0.113.3 a.test";
        let hosts = &text::decode(hosts.as_bytes());
        assert_eq!(listed(hosts, "a.test"), [Ipv4Addr::new(203, 0, 113, 1), Ipv4Addr::new(203, 0, 113, 3)]);
        assert!(listed(hosts, "c.test").is_empty());
        let found =
            servers("search x\r\nnameserver 203.0.113.1;old\r\nnameserver dns.test\nnameserver fe80::1%1\n");
        assert_eq!(found, ["203.0.113.1:53", "[fe80::1%1]:53"].map(|server| server.parse().unwrap()));
        let settings = Settings::parse("options timeout:1 edns0\r\noptions attempts:9 timeout:3\n");
        assert_eq!((settings.patience.as_secs(), settings.edns, settings.only_tcp), (15, true, false));
    }
}
