//! The smallest shared object that glibc's loader will load and initialise.

use elf::abi;

use crate::format::PAGE;

/// Where in the file its initialiser begins. That has to end within the first page.
pub const CODE_OFFSET: u64 = 512;

const HEADER_BYTES: u16 = 64;
const SEGMENT_HEADER_BYTES: u16 = 56;
const DYNAMIC_OFFSET: u64 = 320;
const DYNAMIC_BYTES: u64 = 64;
/// Zeros, which serve as an empty table of symbols and of strings.
const EMPTY_OFFSET: u64 = 448;

/// The bytes before [`CODE_OFFSET`].
pub fn headers() -> Vec<u8> {
    // Each has a type, flags, an offset, an address and a size. The loader writes to the dynamic section, so the first
    // page is mapped a second time for that.
    let segments = [
        (abi::PT_LOAD, abi::PF_R | abi::PF_X, 0, 0, PAGE),
        (abi::PT_LOAD, abi::PF_R | abi::PF_W, 0, PAGE, PAGE),
        (abi::PT_DYNAMIC, abi::PF_R | abi::PF_W, DYNAMIC_OFFSET, PAGE + DYNAMIC_OFFSET, DYNAMIC_BYTES),
        (abi::PT_GNU_STACK, abi::PF_R | abi::PF_W, 0, 0, 0),
    ];
    let mut bytes = abi::ELFMAGIC.to_vec();
    bytes.extend([abi::ELFCLASS64, abi::ELFDATA2LSB, abi::EV_CURRENT]);
    bytes.resize(abi::EI_NIDENT, 0);
    bytes.extend([abi::ET_DYN, abi::EM_X86_64].map(u16::to_le_bytes).as_flattened());
    bytes.extend(u32::from(abi::EV_CURRENT).to_le_bytes());
    // It has no entry point, no sections and no flags.
    bytes.extend([0, HEADER_BYTES.into(), 0].map(u64::to_le_bytes).as_flattened());
    bytes.extend(0u32.to_le_bytes());
    let sizes = [HEADER_BYTES, SEGMENT_HEADER_BYTES, segments.len() as u16, 0, 0, 0];
    bytes.extend(sizes.map(u16::to_le_bytes).as_flattened());
    for (kind, flags, offset, address, size) in segments {
        bytes.extend([kind, flags].map(u32::to_le_bytes).as_flattened());
        bytes.extend([offset, address, address, size, size, PAGE].map(u64::to_le_bytes).as_flattened());
    }
    bytes.resize(DYNAMIC_OFFSET as usize, 0);
    for (tag, value) in
        [(abi::DT_INIT, CODE_OFFSET), (abi::DT_SYMTAB, EMPTY_OFFSET), (abi::DT_STRTAB, EMPTY_OFFSET)]
    {
        bytes.extend([tag as u64, value].map(u64::to_le_bytes).as_flattened());
    }
    bytes.resize(CODE_OFFSET as usize, 0);
    bytes
}
