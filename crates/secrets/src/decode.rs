//! Unpacks a compressed answer as it comes, a bounded piece at a time. No I/O.

use std::io;

use flate2::{Decompress, FlushDecompress, Status};
use hyper::body::Bytes;
use zstd::stream::raw::{self, DParameter, Operation};

const PIECE: usize = 64 << 10;
/// 8 MiB, which is the most that HTTP allows.
const ZSTD_WINDOW_BITS: u32 = 23;
const GZIP_WINDOW_BITS: u8 = 15;

enum Format {
    Gzip(Decompress),
    /// Its first byte will tell whether it has zlib's header, which some servers leave out.
    Deflate(Option<Decompress>),
    Zstd(raw::Decoder<'static>),
}

pub struct Decoder {
    format: Format,
    input: Bytes,
    /// Whether the last piece was full, so that more may come without further input.
    may_have_output: bool,
    /// Whether the input so far ends where a compressed stream does.
    is_whole: bool,
}

/// Returns how much it has read and written, and whether the stream has ended.
fn inflate(state: &mut Decompress, input: &[u8], output: &mut [u8]) -> io::Result<(usize, usize, bool)> {
    let (read, written) = (state.total_in(), state.total_out());
    let status = state.decompress(input, output, FlushDecompress::None)?;
    Ok((
        (state.total_in() - read) as usize,
        (state.total_out() - written) as usize,
        status == Status::StreamEnd,
    ))
}

impl Decoder {
    /// `None` for an encoding that it cannot read.
    pub fn new(encoding: &str) -> Option<Self> {
        let format = match encoding {
            "gzip" | "x-gzip" => Format::Gzip(Decompress::new_gzip(GZIP_WINDOW_BITS)),
            "deflate" => Format::Deflate(None),
            "zstd" => {
                let mut state = raw::Decoder::new().ok()?;
                state.set_parameter(DParameter::WindowLogMax(ZSTD_WINDOW_BITS)).ok()?;
                Format::Zstd(state)
            }
            _ => return None,
        };
        Some(Self { format, input: Bytes::new(), may_have_output: false, is_whole: true })
    }

    /// Only once [`Self::next_piece`] has given `None`.
    pub fn add(&mut self, input: Bytes) {
        self.input = input;
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// `None` if it needs more input.
    pub fn next_piece(&mut self) -> io::Result<Option<Bytes>> {
        if self.input.is_empty() && !self.may_have_output {
            return Ok(None);
        }
        let mut output = vec![0; PIECE];
        let (read, written, has_ended) = match &mut self.format {
            Format::Gzip(state) => {
                // A file may have several members.
                if self.is_whole && state.total_in() > 0 {
                    *state = Decompress::new_gzip(GZIP_WINDOW_BITS);
                }
                inflate(state, &self.input, &mut output)?
            }
            Format::Deflate(state) => {
                let has_header = self.input.first().is_some_and(|byte| byte & 0x0f == 8);
                inflate(state.get_or_insert_with(|| Decompress::new(has_header)), &self.input, &mut output)?
            }
            Format::Zstd(state) => {
                let status = state.run_on_buffers(&self.input, &mut output)?;
                (status.bytes_read, status.bytes_written, status.remaining == 0)
            }
        };
        if read == 0 && written == 0 && !self.input.is_empty() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.input = self.input.slice(read..);
        self.is_whole = has_ended;
        self.may_have_output = written == PIECE && !has_ended;
        output.truncate(written);
        Ok(Some(output.into()))
    }
}
