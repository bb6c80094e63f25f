//! Turns the parts of a tree into a tar stream, in the pax format.

use arenite_protocol::{FileTime, TreeEntry, TreePart};
use tar::{EntryType, Header};

pub(super) const BLOCK: usize = 512;

/// The pax records that say what was left out. Readers expect an entry after any records, so these come with the
/// top folder's.
pub(super) const SKIPPED: &str = "ARENITE.skipped";
pub(super) const ERRNO: &str = "ARENITE.errno";

/// What a header's field for a name holds, and the first number that is too large for a size or a time.
const NAME_FIELD: usize = 100;
const OCTAL_LIMIT: u64 = 1 << 33;

pub struct TarEncoder {
    output: Vec<u8>,
    /// Of the whole stream, in the current block.
    offset: usize,
    top: TreeEntry,
}

impl Default for TarEncoder {
    fn default() -> Self {
        let top =
            TreeEntry { name: Default::default(), mode: 0o755, modified: FileTime { seconds: 0, nanos: 0 } };
        Self { output: Vec::new(), offset: 0, top }
    }
}

impl TarEncoder {
    pub fn encode(&mut self, parts: Vec<TreePart>) -> Vec<u8> {
        for part in parts {
            self.add(part);
        }
        std::mem::take(&mut self.output)
    }

    /// The end of the stream.
    pub fn finish(mut self) -> Vec<u8> {
        self.pad();
        self.write(&[0; 2 * BLOCK]);
        self.output
    }

    fn add(&mut self, part: TreePart) {
        let plain = |name| TreeEntry { name, mode: 0o777, modified: self.top.modified };
        match part {
            TreePart::Folder(entry) => {
                self.add_entry(EntryType::Directory, &entry, 0, b"", Vec::new());
                if entry.name.is_empty() {
                    self.top = entry;
                }
            }
            TreePart::File { entry, size } => {
                self.add_entry(EntryType::Regular, &entry, size, b"", Vec::new())
            }
            TreePart::Data(bytes) => self.write(&bytes),
            TreePart::Link { name, target } => {
                self.add_entry(EntryType::Symlink, &plain(name), 0, &target, Vec::new())
            }
            TreePart::HardLink { name, target } => {
                self.add_entry(EntryType::Link, &plain(name), 0, &target, Vec::new())
            }
            TreePart::Skipped { name, errno } => {
                let mut records = record(SKIPPED, &name);
                if let Some(errno) = errno {
                    records.extend(record(ERRNO, errno.to_string().as_bytes()));
                }
                self.add_entry(EntryType::Directory, &self.top.clone(), 0, b"", records);
            }
        }
    }

    fn add_entry(
        &mut self,
        kind: EntryType,
        entry: &TreeEntry,
        size: u64,
        target: &[u8],
        mut records: Vec<u8>,
    ) {
        let name = if entry.name.is_empty() { b"./" } else { entry.name.as_slice() };
        if name.len() > NAME_FIELD {
            records.extend(record("path", name));
        }
        if target.len() > NAME_FIELD {
            records.extend(record("linkpath", target));
        }
        if size >= OCTAL_LIMIT {
            records.extend(record("size", size.to_string().as_bytes()));
        }
        let seconds = entry.modified.seconds.clamp(0, OCTAL_LIMIT as i64 - 1);
        if entry.modified != (FileTime { seconds, nanos: 0 }) {
            records.extend(record("mtime", decimal(entry.modified).as_bytes()));
        }
        if !records.is_empty() {
            self.add_header(header(EntryType::XHeader, b"pax", b"", records.len() as u64));
            self.write(&records);
        }
        let mut header = header(kind, name, target, size);
        header.set_mode(entry.mode & 0o777);
        header.set_mtime(seconds as u64);
        self.add_header(header);
    }

    fn add_header(&mut self, mut header: Header) {
        header.set_cksum();
        self.pad();
        self.write(header.as_bytes());
    }

    fn pad(&mut self) {
        self.write(&[0; BLOCK][..(BLOCK - self.offset) % BLOCK]);
    }

    fn write(&mut self, bytes: &[u8]) {
        self.output.extend_from_slice(bytes);
        self.offset = (self.offset + bytes.len()) % BLOCK;
    }
}

/// Longer names are cut short.
fn header(kind: EntryType, name: &[u8], target: &[u8], size: u64) -> Header {
    let mut header = Header::new_ustar();
    let fields = header.as_old_mut();
    for (field, text) in [(&mut fields.name, name), (&mut fields.linkname, target)] {
        let len = text.len().min(NAME_FIELD);
        field[..len].copy_from_slice(&text[..len]);
    }
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// A record starts with its own length, which counts the digits of that length too.
fn record(key: &str, value: &[u8]) -> Vec<u8> {
    let rest = key.len() + value.len() + " =\n".len();
    let digits = |number: usize| number.ilog10() as usize + 1;
    let len = rest + digits(rest + digits(rest));
    [format!("{len} {key}=").as_bytes(), value, b"\n"].concat()
}

fn decimal(time: FileTime) -> String {
    let nanos = i128::from(time.seconds) * 1_000_000_000 + i128::from(time.nanos.min(999_999_999));
    let sign = if nanos < 0 { "-" } else { "" };
    format!("{sign}{}.{:09}", nanos.abs() / 1_000_000_000, nanos.abs() % 1_000_000_000)
}
