//! The layout of a memory file: the saved pages, a [`Manifest`] as one frame, the manifest's offset, and a signature.
//!
//! A context's file is part of the data format, and its encoding goes by position. So a change to any type in it
//! needs a new signature.

use std::ffi::OsString;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;

use arenite_protocol::frame;
use arenite_sys::restorer::GeneralRegisters;
use arenite_sys::trace::FLOAT_REGISTERS;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const PAGE: u64 = 4096;

/// The end of the addresses that a process gets without asking for more.
pub const ADDRESS_LIMIT: u64 = 0x7fff_ffff_f000;

/// Where the restorer works. No saved process has anything here.
pub const RESERVED: Range<u64> = 0x4000_0000_0000..0x4000_c000_0000;

const MAX_MANIFEST_BYTES: usize = 16 << 20;
const FOOTER_BYTES: i64 = 24;

/// What one kind of memory file has beside its process.
pub trait Details: Serialize + DeserializeOwned {
    const SIGNATURE: [u8; 16];
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest<T> {
    pub details: T,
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
    pub files: Vec<MappedFile>,
    pub unnamed_files: Vec<UnnamedFile>,
    pub regions: Vec<Region>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MappedFile {
    /// The process cannot write to it, and it must be as it was.
    Fixed {
        path: PathBuf,
        len: u64,
        modified: (i64, i64),
    },
    Writable(PathBuf),
    /// A memory file from which the process was restored. It lies beside this one, under this name.
    Earlier(String),
    /// By its index in [`Process::unnamed_files`].
    Unnamed(usize),
}

/// A file that was deleted or was only in memory. It is made anew from saved pages.
#[derive(Debug, Serialize, Deserialize)]
pub struct UnnamedFile {
    /// Where it lay, if that was on a disk.
    pub folder: Option<OsString>,
    pub len: u64,
    /// Each part of it that has data, and the offset of the saved pages with that data.
    pub extents: Vec<(Range<u64>, u64)>,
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
    /// `MAP_SHARED`, `MAP_GROWSDOWN` and `MAP_NORESERVE`.
    pub flags: u32,
    pub wipes_on_fork: bool,
    pub content: Content,
}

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

impl<T: Details> Manifest<T> {
    /// All that follows `saved_bytes` of pages.
    pub fn encode(&self, saved_bytes: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        frame::encode(self, &mut bytes);
        if bytes.len() > MAX_MANIFEST_BYTES {
            return Err(io::Error::other("it has too many mappings, or too much data in its pipes"));
        }
        bytes.extend(saved_bytes.to_le_bytes());
        bytes.extend(T::SIGNATURE);
        Ok(bytes)
    }

    pub fn read(mut file: impl Read + Seek) -> io::Result<Self> {
        let (mut offset, mut signature) = ([0; 8], [0; 16]);
        file.seek(SeekFrom::End(-FOOTER_BYTES))?;
        file.read_exact(&mut offset)?;
        file.read_exact(&mut signature)?;
        if signature != T::SIGNATURE {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let saved_bytes = file.seek(SeekFrom::Start(u64::from_le_bytes(offset)))?;
        let manifest: Self = frame::receive(&mut file, MAX_MANIFEST_BYTES)?;
        if !manifest.process.is_sound(saved_bytes) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(manifest)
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
    use crate::inputs::Inputs;

    fn file_with(address: u64) -> Vec<u8> {
        let content = Content::Mapped { offset: 0 };
        let region = Region { address, len: PAGE, protection: 3, flags: 0, wipes_on_fork: false, content };
        let thread = Thread { float_registers: vec![0; FLOAT_REGISTERS], ..Thread::default() };
        let process = Process { thread, regions: vec![region], ..Process::default() };
        [vec![7; PAGE as usize], Manifest { details: Inputs::default(), process }.encode(PAGE).unwrap()]
            .concat()
    }

    fn read(file: &[u8]) -> io::Result<Manifest<Inputs>> {
        Manifest::read(io::Cursor::new(file))
    }

    #[test]
    fn only_a_whole_file_is_read() {
        let file = file_with(PAGE);
        assert_eq!(read(&file).unwrap().process.regions.len(), 1);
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
        fn a_changed_manifest_never_points_outside_its_file(changes in prop::collection::vec((0..580usize, any::<u8>()), 1..4)) {
            let mut file = file_with(PAGE);
            for (at, byte) in changes {
                file[PAGE as usize + at] = byte;
            }
            if let Ok(manifest) = read(&file) {
                for region in manifest.process.regions {
                    if let Content::Mapped { offset } | Content::Copied { offset } = region.content {
                        prop_assert!(offset + region.len <= file.len() as u64);
                    }
                }
            }
        }
    }
}
