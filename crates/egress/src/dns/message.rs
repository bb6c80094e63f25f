//! What the resolver and its client of upstream servers share: DNS over TCP, and address records.

use std::io;
use std::net::Ipv4Addr;

use hickory_proto::rr::rdata::A;
use hickory_proto::rr::{Name, RData, Record};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub const PORT: u16 = 53;

/// A program that keeps addresses should soon notice a new policy, or a new server.
pub const LONGEST_TTL: u32 = 30;

pub async fn receive(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub async fn send(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat()).await
}

pub fn address_record(name: &Name, address: Ipv4Addr) -> Record {
    Record::from_rdata(name.clone(), LONGEST_TTL, RData::A(A(address)))
}
