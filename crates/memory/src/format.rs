//! The layout of a memory file: a signature, a [`Manifest`] as one frame, padding to a page, and the saved pages.

use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;

use arenite_protocol::frame;
use arenite_sys::restorer::GeneralRegisters;
use arenite_sys::trace::FLOAT_REGISTERS;
use serde::{Deserialize, Serialize};

use crate::inputs::Inputs;

pub const PAGE: u64 = 4096;

/// The end of the addresses that a process gets without asking for more.
pub const ADDRESS_LIMIT: u64 = 0x7fff_ffff_f000;

/// Where the restorer works. No saved process has anything here.
pub const RESERVED: Range<u64> = 0x4000_0000_0000..0x4000_c000_0000;

/// A file is only ever read by the version that wrote it, since its name has that version.
const SIGNATURE: &[u8; 16] = b"arenite memory 1";

const MAX_MANIFEST_BYTES: usize = 16 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub inputs: Inputs,
    pub process: Process,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Process {
    pub thread: Thread,
    /// Each is the kernel's `struct sigaction`, after the signal's number.
    pub signal_actions: Vec<(u8, [u64; 4])>,
    /// The start and end of the code, the data and the heap, and the start of the stack.
    pub bounds: [u64; 7],
    pub auxiliary_vector: Vec<u8>,
    pub vdso_address: u64,
    /// The address and length of the vDSO, and of each mapping of its data.
    pub vdso_parts: Vec<(u64, u64)>,
    pub files: Vec<PathBuf>,
    pub regions: Vec<Region>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Thread {
    pub instruction_pointer: u64,
    pub stack_pointer: u64,
    pub thread_pointer: u64,
    pub registers: GeneralRegisters,
    pub float_registers: Vec<u8>,
    /// Where the C library keeps the thread's id.
    pub id_address: u64,
    pub rseq: [u64; 3],
    pub blocked_signals: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub address: u64,
    pub len: u64,
    pub protection: u32,
    /// `MAP_GROWSDOWN` and `MAP_NORESERVE`.
    pub flags: u32,
    pub wipes_on_fork: bool,
    pub content: Content,
}

/// The offsets of saved pages count from the first of them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    Zeros,
    /// By its index in [`Process::files`].
    File {
        index: usize,
        offset: u64,
    },
    /// Saved pages that are mapped, so that copies share them until they write.
    Mapped {
        offset: u64,
    },
    /// Saved pages that are read into anonymous memory.
    Copied {
        offset: u64,
    },
}

impl Manifest {
    /// All that comes before the saved pages.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = SIGNATURE.to_vec();
        frame::encode(self, &mut bytes);
        bytes.resize(bytes.len().next_multiple_of(PAGE as usize), 0);
        bytes
    }

    /// Reads the start of a file of `file_len` bytes. Also returns the offset of the saved pages.
    pub fn read(file: impl Read, file_len: u64) -> io::Result<(Self, u64)> {
        let mut file = file.take(file_len);
        let mut signature = [0; SIGNATURE.len()];
        file.read_exact(&mut signature)?;
        if signature != *SIGNATURE {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let manifest: Self = frame::receive(&mut file, MAX_MANIFEST_BYTES)?;
        let pages_at = (file_len - file.limit()).next_multiple_of(PAGE);
        if !manifest.process.is_sound(file_len.saturating_sub(pages_at)) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok((manifest, pages_at))
    }
}

impl Process {
    /// Whether it can be restored from this many bytes of saved pages.
    pub(crate) fn is_sound(&self, saved_bytes: u64) -> bool {
        let has_content = |region: &Region| match region.content {
            Content::Zeros => true,
            Content::File { index, .. } => index < self.files.len(),
            Content::Mapped { offset } | Content::Copied { offset } => {
                offset.checked_add(region.len).is_some_and(|end| end <= saved_bytes)
            }
        };
        self.thread.float_registers.len() == FLOAT_REGISTERS
            && self.vdso_parts.iter().all(|(address, len)| is_usable(*address, *len))
            && self.regions.iter().all(|region| is_usable(region.address, region.len) && has_content(region))
    }
}

fn is_usable(address: u64, len: u64) -> bool {
    let Some(end) = address.checked_add(len) else { return false };
    end <= ADDRESS_LIMIT && (end <= RESERVED.start || address >= RESERVED.end)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn file_with(address: u64) -> Vec<u8> {
        let content = Content::Mapped { offset: 0 };
        let region = Region { address, len: PAGE, protection: 3, flags: 0, wipes_on_fork: false, content };
        let thread = Thread { float_registers: vec![0; FLOAT_REGISTERS], ..Thread::default() };
        let process = Process { thread, regions: vec![region], ..Process::default() };
        [Manifest { inputs: Inputs::default(), process }.encode(), vec![7; PAGE as usize]].concat()
    }

    fn read(file: &[u8]) -> io::Result<(Manifest, u64)> {
        Manifest::read(file, file.len() as u64)
    }

    #[test]
    fn only_a_whole_file_is_read() {
        let file = file_with(PAGE);
        assert_eq!(read(&file).unwrap().1, PAGE);
        for len in 0..file.len() {
            assert!(read(&file[..len]).is_err(), "{len}");
        }
    }

    #[test]
    fn no_region_may_cover_the_restorer() {
        assert!(read(&file_with(RESERVED.start - PAGE)).is_ok());
        for address in [RESERVED.start, RESERVED.end - PAGE, ADDRESS_LIMIT, u64::MAX] {
            assert!(read(&file_with(address)).is_err(), "{address:x}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_changed_manifest_never_points_outside_its_file(changes in prop::collection::vec((0..640usize, any::<u8>()), 1..4)) {
            let mut file = file_with(PAGE);
            for (at, byte) in changes {
                file[at] = byte;
            }
            if let Ok((manifest, pages_at)) = read(&file) {
                for region in manifest.process.regions {
                    if let Content::Mapped { offset } | Content::Copied { offset } = region.content {
                        prop_assert!(pages_at + offset + region.len <= file.len() as u64);
                    }
                }
            }
        }
    }
}
