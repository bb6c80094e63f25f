//! Turns a tar stream into the parts of a tree, as its bytes arrive.
//!
//! The `tar` crate reads each header. Its reader of whole archives would block a thread, and holds a long name of
//! any size in memory.

use arenite_common::{Error, Result};
use arenite_protocol::{ByteBuf, FileTime, TREE_CHUNK, TreeEntry, TreePart};
use tar::{EntryType, Header};

use super::names::check_name;
use super::tar_encoder::{BLOCK, ERRNO, SKIPPED};

/// Of the pax records or the long name of one entry.
const LONGEST_EXTENSION: u64 = 1 << 20;

#[derive(Default)]
pub struct TarDecoder {
    state: State,
    /// To pass over first.
    padding: usize,
    /// As much of a header or an extension as has come.
    held: Vec<u8>,
    extensions: Extensions,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Header,
    Extension {
        kind: EntryType,
        len: usize,
    },
    Content {
        left: u64,
        padding: usize,
    },
    Ended,
}

/// What earlier headers have said of the next entry.
#[derive(Default)]
struct Extensions {
    name: Option<Vec<u8>>,
    target: Option<Vec<u8>>,
    size: Option<u64>,
    modified: Option<FileTime>,
    skipped: Option<Vec<u8>>,
    errno: Option<i32>,
}

impl TarDecoder {
    pub fn decode(&mut self, mut bytes: &[u8]) -> Result<Vec<TreePart>> {
        let mut parts = Vec::new();
        loop {
            self.padding -= take(&mut bytes, self.padding).len();
            if bytes.is_empty() {
                return Ok(parts);
            }
            match self.state {
                State::Header => {
                    if let Some(block) = self.collect(&mut bytes, BLOCK) {
                        parts.extend(self.read_header(Header::from_byte_slice(&block))?);
                    }
                }
                State::Extension { kind, len } => {
                    if let Some(content) = self.collect(&mut bytes, len) {
                        self.extensions.read(kind, &content)?;
                        (self.state, self.padding) = (State::Header, padding_after(len as u64));
                    }
                }
                State::Content { left, padding } => {
                    let data = take(&mut bytes, left.min(TREE_CHUNK as u64) as usize);
                    parts.push(TreePart::Data(data.to_vec().into()));
                    match left - data.len() as u64 {
                        0 => (self.state, self.padding) = (State::Header, padding),
                        left => self.state = State::Content { left, padding },
                    }
                }
                State::Ended => return Ok(parts),
            }
        }
    }

    /// For when the stream has ended.
    pub fn finish(self) -> Result<()> {
        if matches!(self.state, State::Ended) { Ok(()) } else { Err(invalid("it is cut short")) }
    }

    /// Gives `len` bytes, once that many have come.
    fn collect(&mut self, bytes: &mut &[u8], len: usize) -> Option<Vec<u8>> {
        self.held.extend_from_slice(take(bytes, len - self.held.len()));
        if self.held.len() == len { Some(std::mem::take(&mut self.held)) } else { None }
    }

    fn read_header(&mut self, header: &Header) -> Result<Option<TreePart>> {
        if header.as_bytes() == &[0; BLOCK] {
            self.state = State::Ended;
            return Ok(None);
        }
        let mut expected = header.clone();
        expected.set_cksum();
        if header.cksum().ok() != expected.cksum().ok() {
            return Err(invalid("a header is damaged, or this is not an uncompressed tar"));
        }
        let kind = header.entry_type();
        let size = header.entry_size().map_err(invalid)?;
        if kind.is_pax_local_extensions()
            || kind.is_pax_global_extensions()
            || kind.is_gnu_longname()
            || kind.is_gnu_longlink()
        {
            if size > LONGEST_EXTENSION {
                return Err(invalid("an entry has over 1 MiB of extended headers"));
            }
            self.state = State::Extension { kind, len: size as usize };
            return Ok(None);
        }
        self.read_entry(header, size).map(Some)
    }

    fn read_entry(&mut self, header: &Header, size: u64) -> Result<TreePart> {
        let extensions = std::mem::take(&mut self.extensions);
        if let Some(name) = extensions.skipped {
            return Ok(TreePart::Skipped { name: plain_name(&name)?, errno: extensions.errno });
        }
        let name = plain_name(&extensions.name.unwrap_or_else(|| header.path_bytes().into()))?;
        let target = extensions.target.unwrap_or_else(|| header.link_name_bytes().unwrap_or_default().into());
        let modified = match extensions.modified {
            Some(time) => time,
            None => FileTime { seconds: header.mtime().map_err(invalid)? as i64, nanos: 0 },
        };
        let entry = TreeEntry { name, mode: header.mode().map_err(invalid)? & 0o777, modified };
        match header.entry_type() {
            EntryType::Directory => Ok(TreePart::Folder(entry)),
            _ if entry.name.is_empty() => Err(invalid("an entry has no name")),
            EntryType::Regular | EntryType::Continuous => {
                let size = extensions.size.unwrap_or(size);
                if size > 0 {
                    self.state = State::Content { left: size, padding: padding_after(size) };
                }
                Ok(TreePart::File { entry, size })
            }
            EntryType::Symlink if target.len() > 4095 => Err(invalid("a link's target is over 4,095 bytes")),
            EntryType::Symlink => Ok(TreePart::Link { name: entry.name, target: target.into() }),
            EntryType::Link => Ok(TreePart::HardLink { name: entry.name, target: plain_name(&target)? }),
            _ => Err(invalid(format_args!(
                "{:?} is not a plain file, a folder or a link",
                String::from_utf8_lossy(&entry.name)
            ))),
        }
    }
}

impl Extensions {
    fn read(&mut self, kind: EntryType, mut content: &[u8]) -> Result<()> {
        let up_to_nul = || content.split(|byte| *byte == 0).next().map(Vec::from);
        if kind.is_gnu_longname() {
            self.name = up_to_nul();
        } else if kind.is_gnu_longlink() {
            self.target = up_to_nul();
        } else if kind.is_pax_local_extensions() {
            while !content.is_empty() {
                let (key, value) = next_record(&mut content).ok_or_else(damaged_record)?;
                self.set(key, value)?;
            }
        }
        Ok(())
    }

    fn set(&mut self, key: &str, value: &[u8]) -> Result<()> {
        match key {
            "path" => self.name = Some(value.into()),
            "linkpath" => self.target = Some(value.into()),
            "size" => self.size = Some(number(value).ok_or_else(damaged_record)?),
            "mtime" => self.modified = Some(time(value).ok_or_else(damaged_record)?),
            SKIPPED => self.skipped = Some(value.into()),
            ERRNO => self.errno = Some(number(value).ok_or_else(damaged_record)?),
            _ if key.starts_with("GNU.sparse.") => {
                return Err(invalid("it has a sparse file; leave out --sparse"));
            }
            _ => {}
        }
        Ok(())
    }
}

/// Takes `LENGTH KEY=VALUE\n`. The value may have newlines of its own, which the `tar` crate would not allow.
fn next_record<'a>(records: &mut &'a [u8]) -> Option<(&'a str, &'a [u8])> {
    let space = records.iter().position(|byte| *byte == b' ')?;
    let record = records.split_off(..number::<usize>(&records[..space])?)?;
    let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
    let equals = pair.iter().position(|byte| *byte == b'=')?;
    Some((str::from_utf8(&pair[..equals]).unwrap_or_default(), &pair[equals + 1..]))
}

fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Seconds, perhaps with a sign and a fraction.
fn time(text: &[u8]) -> Option<FileTime> {
    let text = str::from_utf8(text).ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanos: i128 = format!("{whole}{fraction:0<9.9}").parse().ok()?;
    let seconds = nanos.div_euclid(1_000_000_000).try_into().ok()?;
    Some(FileTime { seconds, nanos: nanos.rem_euclid(1_000_000_000) as u32 })
}

/// Without `.` and extra slashes.
fn plain_name(name: &[u8]) -> Result<ByteBuf> {
    check_name(name).map_err(invalid)?;
    let parts = name.split(|byte| *byte == b'/').filter(|part| !matches!(*part, b"" | b"."));
    Ok(parts.collect::<Vec<_>>().join(&b'/').into())
}

fn take<'a>(bytes: &mut &'a [u8], most: usize) -> &'a [u8] {
    bytes.split_off(..most.min(bytes.len())).unwrap_or_default()
}

fn padding_after(size: u64) -> usize {
    (BLOCK - (size % BLOCK as u64) as usize) % BLOCK
}

fn damaged_record() -> Error {
    invalid("a pax record is damaged")
}

fn invalid(why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot read the archive: {why}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::copy::tar_encoder::TarEncoder;

    fn encode(parts: Vec<TreePart>) -> Vec<u8> {
        let mut encoder = TarEncoder::default();
        [encoder.encode(parts), encoder.finish()].concat()
    }

    fn file(name: &[u8], seconds: i64, nanos: u32, content: &[u8]) -> Vec<TreePart> {
        let entry =
            TreeEntry { name: name.to_vec().into(), mode: 0o640, modified: FileTime { seconds, nanos } };
        let mut parts = vec![TreePart::File { entry, size: content.len() as u64 }];
        parts.extend(content.iter().map(|byte| TreePart::Data(vec![*byte].into())));
        parts
    }

    #[test]
    fn a_name_that_leaves_the_folder_is_refused() {
        for (name, allowed) in
            [("a/b", true), ("a..", true), ("../a", false), ("a/../../b", false), ("/a", false)]
        {
            let decoded = TarDecoder::default().decode(&encode(file(name.as_bytes(), 0, 0, b"")));
            assert_eq!(decoded.is_ok(), allowed, "{name}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn a_tree_comes_back_the_same_a_byte_at_a_time(
            name in "[a-zé =\n]{1,200}", seconds: i64, nanos in 0..1_000_000_000u32, content: Vec<u8>, errno: Option<i32>
        ) {
            let mut parts = file(name.as_bytes(), seconds, nanos, &content);
            let name = ByteBuf::from(name);
            parts.push(TreePart::Link { name: name.clone(), target: name.clone() });
            parts.push(TreePart::Skipped { name, errno });
            let (mut decoder, mut decoded) = (TarDecoder::default(), Vec::new());
            for byte in encode(parts.clone()) {
                decoded.extend(decoder.decode(&[byte])?);
            }
            decoder.finish()?;
            prop_assert_eq!(decoded, parts);
        }

        #[test]
        fn damage_or_a_cut_causes_no_panic(at in 0..2048usize, byte: u8) {
            let mut stream = encode(file(b"name", 1, 1, b"content"));
            let mut decoder = TarDecoder::default();
            decoder.decode(&stream[..at])?;
            prop_assert!(decoder.finish().is_err());
            stream[at] = byte;
            let _ = TarDecoder::default().decode(&stream);
        }
    }
}
