//! Resolves a forward's host name as a program in the sandbox would: by its `/etc/hosts`, and then by its resolver,
//! which applies the network policy.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use arenite_common::{Error, Result};
use arenite_sandbox::network::RESOLVER;
use arenite_sandbox::{RawStream, SocketAddress};
use hickory_proto::op::{Message, Query};
use hickory_proto::rr::{Name, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::login::UserSession;

const LONGEST_HOSTS_FILE: u64 = 256 << 10;
const LONGEST_ANSWER: u16 = 4096;
const MOST_ADDRESSES: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(15);

/// Empty if the name has none.
pub async fn addresses(inside: &UserSession, host: &str) -> Result<Vec<IpAddr>> {
    if let Ok(address) = host.parse() {
        return Ok(vec![address]);
    }
    if host.eq_ignore_ascii_case("localhost") {
        return Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
    }
    let mut found = in_hosts_file(inside, host).await.unwrap_or_default();
    if found.is_empty() {
        let step = format!("resolve {host:?} in the sandbox");
        let resolver = SocketAddress::Tcp((RESOLVER, 53).into());
        let stream = inside.session.connect(inside.account.clone(), resolver).await;
        let stream = stream.map_err(|_| Error::invalid("it has no network").during(&step))?;
        let answer = tokio::time::timeout(TIMEOUT, ask(stream, host)).await;
        found =
            answer.unwrap_or_else(|late| Err(late.into())).map_err(|cause| Error::of_file(&step, &cause))?;
    }
    found.truncate(MOST_ADDRESSES);
    Ok(found)
}

async fn in_hosts_file(inside: &UserSession, host: &str) -> Result<Vec<IpAddr>> {
    let mut files = inside.session.files().await?;
    files.open("/etc/hosts".as_ref()).await?;
    let content = files.load(LONGEST_HOSTS_FILE).await?.unwrap_or_default();
    let mut found = Vec::new();
    for line in String::from_utf8_lossy(&content).lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        if let Some(Ok(address)) = words.next().map(str::parse)
            && words.any(|name| name.eq_ignore_ascii_case(host))
        {
            found.push(address);
        }
    }
    Ok(found)
}

/// One query over TCP.
async fn ask(mut resolver: RawStream, host: &str) -> io::Result<Vec<IpAddr>> {
    let mut query = Message::query();
    query.metadata.recursion_desired = true;
    query.add_query(Query::query(Name::from_ascii(host).map_err(io::Error::other)?, RecordType::A));
    let query = query.to_vec().map_err(io::Error::other)?;
    resolver.writer.write_all(&[&(query.len() as u16).to_be_bytes(), query.as_slice()].concat()).await?;
    let mut answer = vec![0; resolver.reader.read_u16().await?.min(LONGEST_ANSWER).into()];
    resolver.reader.read_exact(&mut answer).await?;
    let answer = Message::from_vec(&answer).map_err(io::Error::other)?;
    Ok(answer.answers.iter().filter_map(|record| record.data.ip_addr()).collect())
}
