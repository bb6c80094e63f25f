//! The mounts that this process sees.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

pub struct MountEntry {
    /// The folder of the file system that is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    /// The file system's type, and its own options.
    pub kind: String,
    pub options: String,
}

pub fn read() -> Vec<MountEntry> {
    // The file tells no size, and with no room made for it, it would be read in many small pieces.
    let mut table = Vec::with_capacity(16 << 10);
    let _ = File::open("/proc/self/mountinfo").and_then(|mut file| file.read_to_end(&mut table));
    parse(&table)
}

pub fn points() -> BTreeSet<PathBuf> {
    read().into_iter().map(|mount| mount.point).collect()
}

/// Takes the text of `/proc/self/mountinfo`.
pub fn parse(table: &[u8]) -> Vec<MountEntry> {
    table.split(|byte| *byte == b'\n').filter_map(parse_line).collect()
}

fn parse_line(line: &[u8]) -> Option<MountEntry> {
    let text = |field| String::from_utf8_lossy(field).into_owned();
    let mut fields = line.split(|byte| *byte == b' ');
    let root = unescape(fields.nth(3)?);
    let point = unescape(fields.next()?);
    // After the separator come the type, the source and the options.
    fields.find(|field| *field == b"-")?;
    let kind = text(fields.next()?);
    let options = text(fields.nth(1)?);
    Some(MountEntry { root, point, kind, options })
}

/// The kernel writes white space and backslashes as three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::with_capacity(field.len());
    loop {
        field = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                path.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                path.push(*byte);
                rest
            }
            [] => return OsString::from_vec(path).into(),
        };
    }
}
