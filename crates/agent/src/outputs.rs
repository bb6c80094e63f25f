//! Our ends of a command's output pipes: how much of each belongs in the log, and in which order.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use arenite_protocol::Stream;
use rustix::io::Errno;
use rustix::net::RecvFlags;

use crate::output_log::{OutputLog, Pages};

/// The most that one read from a pipe takes.
pub const READ_SIZE: usize = 64 * 1024;

struct Output {
    stream: Stream,
    pipe: OwnedFd,
    /// Once the main process has exited: how much more belongs in the log.
    remaining: Option<usize>,
    /// While the side stream waits: how much of this has to be logged first.
    ahead: Option<usize>,
}

pub struct Outputs(Vec<Output>);

impl Outputs {
    pub fn new(pipes: Vec<(Stream, OwnedFd)>) -> Self {
        Self(
            pipes
                .into_iter()
                .map(|(stream, pipe)| Output { stream, pipe, remaining: None, ahead: None })
                .collect(),
        )
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn pipes(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.iter().map(|output| output.pipe.as_fd())
    }

    pub fn close(&mut self, stream: Stream) {
        self.0.retain(|output| output.stream != stream);
    }

    pub fn remove(&mut self, index: usize) {
        self.0.remove(index);
    }

    /// Keeps a busy stream from starving the other when only one read fits.
    pub fn rotate(&mut self) {
        self.0.rotate_left(1);
    }

    /// The main process has exited: from here on, only what the pipes hold now is logged.
    pub fn note_exit(&mut self, terminal: bool) {
        for output in &mut self.0 {
            // A terminal does not count what it has yet to process, so read it until it runs dry.
            let buffered =
                if terminal { Ok(4 * READ_SIZE as u64) } else { rustix::io::ioctl_fionread(&output.pipe) };
            output.remaining = Some(buffered.unwrap_or(0) as usize);
        }
    }

    /// Whether no more can come that belongs in the log.
    pub fn are_drained(&self) -> bool {
        self.0.iter().all(|output| output.remaining == Some(0))
    }

    /// Returns whether the pipe is still open.
    pub fn read(&mut self, index: usize, log: &mut OutputLog, pages: &mut Pages, scratch: &mut [u8]) -> bool {
        if self.0[index].stream == Stream::Side && !self.side_has_its_turn(index) {
            return true;
        }
        let Output { stream, pipe, remaining, ahead } = &mut self.0[index];
        match rustix::io::read(&*pipe, &mut *scratch) {
            Err(Errno::AGAIN) => {
                *remaining = remaining.and(Some(0));
                *ahead = ahead.and(Some(0));
            }
            Ok(0) | Err(_) => return false,
            Ok(len) => {
                let logged = len.min(remaining.unwrap_or(len));
                *remaining = remaining.map(|remaining| remaining - logged);
                if logged > 0 {
                    log.append(*stream, &scratch[..logged], pages);
                }
                *ahead = ahead.map(|ahead| ahead.saturating_sub(len));
                if *stream == Stream::Side && scratch[len - 1] == b'\n' {
                    let _ = rustix::io::write(&*pipe, b".");
                }
            }
        }
        true
    }

    /// Whether the other pipes have given all that they held when the side stream was seen to have something.
    fn side_has_its_turn(&mut self, side: usize) -> bool {
        let peeked = rustix::net::recv(&self.0[side].pipe, &mut [0], RecvFlags::PEEK);
        if peeked == Err(Errno::AGAIN) {
            self.0[side].remaining = self.0[side].remaining.and(Some(0));
            return false;
        }
        let mut its_turn = true;
        for Output { pipe, ahead, .. } in self.0.iter_mut().filter(|output| output.stream != Stream::Side) {
            its_turn &=
                *ahead.get_or_insert_with(|| rustix::io::ioctl_fionread(&*pipe).unwrap_or(0) as usize) == 0;
        }
        if its_turn {
            for output in &mut self.0 {
                output.ahead = None;
            }
        }
        its_turn
    }
}
