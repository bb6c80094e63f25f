//! Frames: a little-endian `u32` length, then that many bytes of `postcard`.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub const HEADER: usize = 4;

/// The largest frame that the agent takes: room for all the arguments that the kernel allows.
pub const MAX_REQUEST: usize = 8 << 20;

/// The largest frame that the host takes from an agent.
pub const MAX_REPLY: usize = 1 << 20;

/// Appends one frame to `buffer`.
pub fn encode(message: &impl Serialize, buffer: &mut Vec<u8>) {
    let start = buffer.len();
    buffer.extend([0; HEADER]);
    postcard::serialize_with_flavor(message, Append(buffer)).expect("messages have known lengths");
    let len = (buffer.len() - start - HEADER) as u32;
    buffer[start..start + HEADER].copy_from_slice(&len.to_le_bytes());
}

/// The start of a frame whose message ends in `len` bytes, which can then be sent without a copy.
/// `empty` is that message with no bytes.
pub fn head(empty: &impl Serialize, len: usize) -> Vec<u8> {
    let mut head = Vec::new();
    encode(empty, &mut head);
    head.pop();
    postcard::serialize_with_flavor(&len, Append(&mut head)).expect("a number has a known length");
    let whole = (head.len() - HEADER + len) as u32;
    head[..HEADER].copy_from_slice(&whole.to_le_bytes());
    head
}

/// Postcard's own way of appending copies a byte at a time unless it is fully optimised.
struct Append<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Decodes the frame at the start of `buffer` and gives its size, or `None` if it is incomplete. A
/// frame longer than `limit` is refused on its header alone.
pub fn decode<T: DeserializeOwned>(buffer: &[u8], limit: usize) -> io::Result<Option<(T, usize)>> {
    let Some(header) = buffer.first_chunk() else { return Ok(None) };
    let end = HEADER + body_len(*header, limit)?;
    let Some(body) = buffer.get(HEADER..end) else { return Ok(None) };
    Ok(Some((parse(body)?, end)))
}

/// Writes one frame to a blocking stream.
pub fn send(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut buffer = Vec::new();
    encode(message, &mut buffer);
    stream.write_all(&buffer)
}

/// Reads one frame from a blocking stream.
pub fn receive<T: DeserializeOwned>(mut stream: impl Read, limit: usize) -> io::Result<T> {
    let mut header = [0; HEADER];
    stream.read_exact(&mut header)?;
    let mut body = vec![0; body_len(header, limit)?];
    stream.read_exact(&mut body)?;
    parse(&body)
}

fn body_len(header: [u8; HEADER], limit: usize) -> io::Result<usize> {
    let len = u32::from_le_bytes(header) as usize;
    if len > limit { Err(io::Error::new(io::ErrorKind::InvalidData, "oversized frame")) } else { Ok(len) }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    postcard::from_bytes(body).map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "malformed frame"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{ByteBuf, Reply};

    #[test]
    fn an_oversized_frame_is_refused_on_its_header() {
        let header = (MAX_REPLY as u32 + 1).to_le_bytes();
        assert_eq!(decode::<Reply>(&header, MAX_REPLY).unwrap_err().to_string(), "oversized frame");
        assert!(decode::<Reply>(&header, MAX_REQUEST).unwrap().is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_frame_decodes_only_when_whole(bytes: Vec<u8>, next: Vec<u8>) {
            let mut buffer = Vec::new();
            encode(&ByteBuf::from(bytes.clone()), &mut buffer);
            let len = buffer.len();
            for cut in 0..len {
                prop_assert!(decode::<ByteBuf>(&buffer[..cut], MAX_REPLY)?.is_none());
            }
            buffer.extend(next);
            prop_assert_eq!(decode(&buffer, MAX_REPLY)?, Some((ByteBuf::from(bytes), len)));
        }

        #[test]
        fn a_head_and_its_bytes_make_a_frame(len in prop_oneof![0..300usize, 16_380..16_390usize]) {
            let (bytes, mut whole) = (vec![7; len], Vec::new());
            encode(&Reply::Data(bytes.clone().into()), &mut whole);
            prop_assert_eq!([head(&Reply::Data(ByteBuf::new()), len), bytes].concat(), whole);
        }

        #[test]
        fn noise_is_a_message_or_an_error(variant in 0u8..12, noise: Vec<u8>) {
            let frame = [&(noise.len() as u32 + 1).to_le_bytes()[..], &[variant], &noise].concat();
            prop_assert!(!matches!(decode::<Reply>(&frame, MAX_REPLY), Ok(None)));
        }
    }
}
