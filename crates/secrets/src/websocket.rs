//! Carries a WebSocket, and puts placeholders back into the host's messages.

use std::io;
use std::sync::Arc;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::scrub::{Replacements, Scrubber};

/// A longer frame is passed on as several.
const PIECE: u64 = 256 << 10;

const FINAL: u8 = 0x80;
const EXTENSION_BITS: u8 = 0x70;
const OPCODE_BITS: u8 = 0x0f;
const CONTINUATION: u8 = 0;
/// This and all higher opcodes are for control frames.
const CLOSE: u8 = 8;
const LONGEST_CONTROL: usize = 125;

/// Both halves, once the answer to the upgrade has been passed on.
pub struct WebSocket {
    pub inside: OnUpgrade,
    pub outside: OnUpgrade,
    pub replacements: Replacements,
}

impl WebSocket {
    pub async fn carry(self) -> io::Result<()> {
        let (inside, outside) = tokio::try_join!(self.inside, self.outside).map_err(io::Error::other)?;
        let (mut from_inside, mut to_inside) = tokio::io::split(TokioIo::new(inside));
        let (from_outside, mut to_outside) = tokio::io::split(TokioIo::new(outside));
        let up = async {
            let _ = tokio::io::copy(&mut from_inside, &mut to_outside).await;
            let _ = to_outside.shutdown().await;
        };
        let scrubber = Scrubber::new(Arc::new(self.replacements));
        // A WebSocket says goodbye in its own frames, so it is over once either side's stream ends.
        tokio::select! {
            () = up => {}
            _ = pass_frames(BufReader::new(from_outside), &mut to_inside, scrubber) => {}
        }
        to_inside.shutdown().await
    }
}

/// Only ends with an error.
async fn pass_frames(
    mut from: impl AsyncRead + Unpin,
    to: &mut (impl AsyncWrite + Unpin),
    mut scrubber: Scrubber,
) -> io::Result<()> {
    // That of the next data frame to be sent.
    let mut next_opcode = CONTINUATION;
    loop {
        let (first, mut left) = read_header(&mut from).await?;
        let opcode = first & OPCODE_BITS;
        if opcode >= CLOSE {
            if left > LONGEST_CONTROL as u64 {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let mut payload = scrubber.replacements.apply(&read_payload(&mut from, left).await?);
            if payload.len() > LONGEST_CONTROL {
                // A close keeps its code, since its reason could be cut within a character.
                payload.truncate(if opcode == CLOSE { 2 } else { LONGEST_CONTROL });
            }
            write_frame(to, first, &payload).await?;
            continue;
        }
        if opcode != CONTINUATION {
            next_opcode = opcode;
        }
        loop {
            let piece = read_payload(&mut from, left.min(PIECE)).await?;
            left -= piece.len() as u64;
            let ends_message = left == 0 && first & FINAL != 0;
            let payload = scrubber.add(&piece, !ends_message);
            write_frame(to, if ends_message { FINAL | next_opcode } else { next_opcode }, &payload).await?;
            next_opcode = CONTINUATION;
            if left == 0 {
                break;
            }
        }
    }
}

/// The first byte, and the length. Refuses a frame that is masked or compressed, as it cannot be searched.
async fn read_header(from: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, u64)> {
    let first = from.read_u8().await?;
    if first & EXTENSION_BITS != 0 {
        return Err(io::ErrorKind::InvalidData.into());
    }
    match from.read_u8().await? {
        len @ ..126 => Ok((first, len.into())),
        126 => Ok((first, from.read_u16().await?.into())),
        127 => Ok((first, from.read_u64().await?)),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

async fn read_payload(from: &mut (impl AsyncRead + Unpin), len: u64) -> io::Result<Vec<u8>> {
    let mut payload = vec![0; len as usize];
    from.read_exact(&mut payload).await?;
    Ok(payload)
}

async fn write_frame(to: &mut (impl AsyncWrite + Unpin), first: u8, payload: &[u8]) -> io::Result<()> {
    let mut frame = vec![first];
    match payload.len() {
        len @ ..126 => frame.push(len as u8),
        len @ ..0x1_0000 => {
            frame.push(126);
            frame.extend((len as u16).to_be_bytes());
        }
        len => {
            frame.push(127);
            frame.extend((len as u64).to_be_bytes());
        }
    }
    frame.extend_from_slice(payload);
    to.write_all(&frame).await?;
    to.flush().await
}
