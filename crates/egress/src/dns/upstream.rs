//! Looks a name up as the host would: in its `/etc/hosts`, then with the servers of its `resolv.conf`.
//! Both are read each time, since they change when a laptop changes networks.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use arenite_common::text;
use hickory_proto::op::{Edns, Message, MessageType, Query, ResponseCode};
use hickory_proto::rr::{Record, RecordType};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use super::message::{PORT, address_record, receive, send};

/// For one server. The C library inside waits five seconds for us.
const TIMEOUT: Duration = Duration::from_secs(2);

/// Fits any path without being cut in two.
const PAYLOAD: u16 = 1232;

pub async fn look_up(name: &str, question: &Query) -> Result<Vec<Record>, ResponseCode> {
    let wanted = name.to_owned();
    let by_address = question.query_type == RecordType::A;
    let settings = move || {
        let read = |path| text::decode(&std::fs::read(path).unwrap_or_default()).into_owned();
        let listed = if by_address { listed(&read("/etc/hosts"), &wanted) } else { Vec::new() };
        (listed, servers(&read("/etc/resolv.conf")))
    };
    let (listed, servers) =
        tokio::task::spawn_blocking(settings).await.map_err(|_| ResponseCode::ServFail)?;
    if !listed.is_empty() {
        return Ok(listed.into_iter().map(|address| address_record(&question.name, address)).collect());
    }
    let mut query = Message::query();
    query.metadata.recursion_desired = true;
    let mut edns = Edns::new();
    edns.set_max_payload(PAYLOAD);
    query.add_query(question.clone()).set_edns(edns);
    for server in servers.iter().cycle().take(servers.len().max(2)) {
        let Ok(Ok(answer)) = timeout(TIMEOUT, exchange(*server, &query)).await else { continue };
        match answer.metadata.response_code {
            ResponseCode::NoError => return Ok(answer.answers),
            ResponseCode::NXDomain => return Err(ResponseCode::NXDomain),
            _ => {}
        }
    }
    Err(ResponseCode::ServFail)
}

async fn exchange(server: SocketAddr, query: &Message) -> io::Result<Message> {
    let bytes = query.to_vec().map_err(io::Error::other)?;
    let read = |bytes: &[u8]| {
        Message::from_vec(bytes).ok().filter(|answer| {
            answer.metadata.message_type == MessageType::Response
                && (answer.metadata.id, &answer.queries) == (query.metadata.id, &query.queries)
        })
    };
    let any =
        if server.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(&bytes).await?;
    let mut datagram = vec![0; 4096];
    loop {
        let len = socket.recv(&mut datagram).await?;
        // A server may have cut its answer in the middle of a record, so look only at the flag.
        if datagram[..len].get(2).is_some_and(|flags| flags & 2 != 0) {
            break;
        }
        if let Some(answer) = read(&datagram[..len]) {
            return Ok(answer);
        }
    }
    let mut stream = TcpStream::connect(server).await?;
    send(&mut stream, &bytes).await?;
    read(&receive(&mut stream).await?).ok_or_else(|| io::ErrorKind::InvalidData.into())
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
    }
}
