//! The few IPv4 packets that the capture reads and writes. No I/O.

use std::net::{Ipv4Addr, SocketAddrV4};

const ICMP: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;
const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const ACK: u8 = 0x10;

/// The flags that tell a connection's first segment from the others, and their value in it.
pub const OPENING: (u8, u8) = (SYN | ACK | RST, SYN);

/// One packet from the sandbox: a connection's first segment, or a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attempt {
    pub from: SocketAddrV4,
    pub to: SocketAddrV4,
    /// A retransmission has the same one. A datagram has none.
    sequence: Option<u32>,
}

#[derive(Clone, Copy)]
pub enum Rejection {
    Refused,
    Unreachable,
}

impl Attempt {
    /// Also gives a datagram's content.
    pub(super) fn read(packet: &[u8]) -> Option<(Self, &[u8])> {
        let header: &[u8; 20] = packet.first_chunk()?;
        let body = packet.get(usize::from(header[0] & 0xf) * 4..)?;
        let (start, content) = body.split_first_chunk::<8>()?;
        let end = |address: usize, port: usize| {
            let address = Ipv4Addr::from(std::array::from_fn::<u8, 4, _>(|at| header[address + at]));
            SocketAddrV4::new(address, u16::from_be_bytes([start[port], start[port + 1]]))
        };
        let (sequence, content) = match header[9] {
            TCP if body.get(13)? & OPENING.0 == OPENING.1 => {
                (Some(u32::from_be_bytes(*start.last_chunk()?)), &[][..])
            }
            UDP => (None, content),
            _ => return None,
        };
        Some((Self { from: end(12, 0), to: end(16, 2), sequence }, content))
    }

    pub fn is_connection(&self) -> bool {
        self.sequence.is_some()
    }

    pub(super) fn reply(&self, content: &[u8]) -> Vec<u8> {
        let len = (content.len() as u16).saturating_add(8);
        // Over IPv4 a datagram may go without a checksum.
        let header = [self.to.port(), self.from.port(), len, 0].map(u16::to_be_bytes);
        packet(UDP, self.to, self.from, &[header.as_flattened(), content].concat())
    }

    pub(super) fn rejection(&self, why: Rejection) -> Vec<u8> {
        match (why, self.sequence) {
            // Unlike an ICMP error, a reset is not ignored while `connect` still holds its socket.
            (Rejection::Refused, Some(sequence)) => self.reset(sequence),
            (Rejection::Refused, None) => self.destination_unreachable(3),
            (Rejection::Unreachable, _) => self.destination_unreachable(1),
        }
    }

    fn reset(&self, sequence: u32) -> Vec<u8> {
        let mut segment = ports(self.to, self.from);
        segment.extend([0, sequence.wrapping_add(1)].into_iter().flat_map(u32::to_be_bytes));
        segment.extend([5 << 4, RST | ACK, 0, 0, 0, 0, 0, 0]);
        let pseudo_header = [self.to.ip().octets(), self.from.ip().octets(), [0, TCP, 0, 20]];
        let sum = checksum(&[pseudo_header.as_flattened(), &segment].concat());
        segment[16..18].copy_from_slice(&sum);
        packet(TCP, self.to, self.from, &segment)
    }

    fn destination_unreachable(&self, code: u8) -> Vec<u8> {
        let start = [ports(self.from, self.to), self.sequence.unwrap_or(0).to_be_bytes().into()].concat();
        let quoted = packet(if self.is_connection() { TCP } else { UDP }, self.from, self.to, &start);
        let mut message = [&[3, code, 0, 0, 0, 0, 0, 0][..], &quoted].concat();
        let sum = checksum(&message);
        message[2..4].copy_from_slice(&sum);
        packet(ICMP, self.to, self.from, &message)
    }
}

fn ports(from: SocketAddrV4, to: SocketAddrV4) -> Vec<u8> {
    [from.port().to_be_bytes(), to.port().to_be_bytes()].concat()
}

/// The kernel fills in the length and the header's checksum.
fn packet(protocol: u8, from: SocketAddrV4, to: SocketAddrV4, body: &[u8]) -> Vec<u8> {
    [&[0x45, 0, 0, 0, 0, 0, 0, 0, 64, protocol, 0, 0][..], &from.ip().octets(), &to.ip().octets(), body]
        .concat()
}

/// For an even number of bytes.
fn checksum(bytes: &[u8]) -> [u8; 2] {
    let sum: u32 = bytes.as_chunks().0.iter().map(|pair| u32::from(u16::from_be_bytes(*pair))).sum();
    let folded = (sum & 0xffff) + (sum >> 16);
    (!((folded + (folded >> 16)) as u16)).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_reads_back_with_its_ends_swapped_and_no_cut_of_it_panics() {
        let (from, to) = ("192.0.0.2:40000".parse().unwrap(), "192.0.0.1:53".parse().unwrap());
        let reply = Attempt { from, to, sequence: None }.reply(b"answer");
        assert_eq!(
            Attempt::read(&reply),
            Some((Attempt { from: to, to: from, sequence: None }, &b"answer"[..]))
        );
        assert!((0..28).all(|len| Attempt::read(&reply[..len]).is_none()));
    }

    #[test]
    fn only_a_first_segment_is_an_attempt() {
        let (from, to) = ("192.0.0.2:40000".parse().unwrap(), "203.0.113.1:80".parse().unwrap());
        let mut segment = Attempt { from, to, sequence: Some(u32::MAX) }.rejection(Rejection::Refused);
        assert_eq!(Attempt::read(&segment), None);
        segment[33] = SYN;
        assert_eq!(Attempt::read(&segment).unwrap().0, Attempt { from: to, to: from, sequence: Some(0) });
    }
}
