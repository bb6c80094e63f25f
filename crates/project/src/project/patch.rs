//! Writes a project's changes in the form that `git apply` takes.

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use sha1::{Digest, Sha1};
use similar::{Algorithm, DiffTag};

use super::changes::{Change, Entry};

const CONTEXT_LINES: usize = 3;
/// After this long on one file, the search for the shortest diff ends, and a longer one is written.
const DIFF_TIMEOUT: Duration = Duration::from_secs(2);
const BASE_85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

struct Side {
    mode: u32,
    content: Vec<u8>,
}

impl Side {
    fn of(entry: &Entry<'_>) -> io::Result<Self> {
        let mut content = Vec::new();
        entry.content()?.read_to_end(&mut content)?;
        Ok(Self { mode: entry.git_mode().unwrap_or_default(), content })
    }
}

/// `name` is the file's path from the top of the work tree.
pub fn write(patch: &mut impl Write, name: &Path, change: &Change<'_>, sha_256: bool) -> io::Result<()> {
    let old = change.old.as_ref().map(Side::of).transpose()?;
    let new = change.new.as_ref().map(Side::of).transpose()?;
    match (&old, &new) {
        // A file cannot turn into a link in one step.
        (Some(old), Some(new)) if old.mode >> 12 != new.mode >> 12 => {
            section(patch, name, Some(old), None, sha_256)?;
            section(patch, name, None, Some(new), sha_256)
        }
        _ => section(patch, name, old.as_ref(), new.as_ref(), sha_256),
    }
}

fn section(
    patch: &mut impl Write,
    name: &Path,
    old: Option<&Side>,
    new: Option<&Side>,
    sha_256: bool,
) -> io::Result<()> {
    let (a, b) = (quoted("a/", name), quoted("b/", name));
    writeln!(patch, "diff --git {a} {b}")?;
    let mut same_mode = String::new();
    match (old.map(|side| side.mode), new.map(|side| side.mode)) {
        (Some(old), Some(new)) if old == new => same_mode = format!(" {old:o}"),
        (Some(old), Some(new)) => writeln!(patch, "old mode {old:o}\nnew mode {new:o}")?,
        (Some(old), None) => writeln!(patch, "deleted file mode {old:o}")?,
        (None, new) => writeln!(patch, "new file mode {:o}", new.unwrap_or_default())?,
    }
    let [before, after] = [old, new].map(|side| side.map(|side| side.content.as_slice()));
    if before == after {
        return Ok(());
    }
    writeln!(patch, "index {}..{}{same_mode}", object_id(before, sha_256), object_id(after, sha_256))?;
    let (from, to) = (before.unwrap_or_default(), after.unwrap_or_default());
    if from.contains(&0) || to.contains(&0) {
        writeln!(patch, "GIT binary patch")?;
        // The second lets it be applied in reverse.
        binary_hunk(patch, to)?;
        binary_hunk(patch, from)
    } else if from != to {
        writeln!(patch, "--- {}", if old.is_some() { &a } else { "/dev/null" })?;
        writeln!(patch, "+++ {}", if new.is_some() { &b } else { "/dev/null" })?;
        hunks(patch, from, to)
    } else {
        Ok(())
    }
}

fn quoted(prefix: &str, name: &Path) -> String {
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(*byte)),
        b' '..=b'~' => char::from(*byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    let text: String = name.as_os_str().as_bytes().iter().map(escape).collect();
    if text.contains([' ', '\\']) { format!("\"{prefix}{text}\"") } else { format!("{prefix}{text}") }
}

fn object_id(content: Option<&[u8]>, sha_256: bool) -> String {
    let Some(content) = content else { return "0".repeat(if sha_256 { 64 } else { 40 }) };
    let head = format!("blob {}\0", content.len());
    if sha_256 {
        return arenite_image::digest::of_stream(head.as_bytes().chain(content)).unwrap_or_default();
    }
    Sha1::new()
        .chain_update(head)
        .chain_update(content)
        .finalize()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

fn hunks(patch: &mut impl Write, from: &[u8], to: &[u8]) -> io::Result<()> {
    let [old, new] = [from, to].map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
    let steps = similar::capture_diff_slices_deadline(
        Algorithm::Myers,
        &old,
        &new,
        Some(Instant::now() + DIFF_TIMEOUT),
    );
    for hunk in similar::group_diff_ops(steps, CONTEXT_LINES) {
        let Some(first) = hunk.first() else { continue };
        let old_len: usize = hunk.iter().map(|step| step.old_range().len()).sum();
        let new_len: usize = hunk.iter().map(|step| step.new_range().len()).sum();
        // An empty range is named by the line before it.
        let start = |at: usize, len: usize| at + usize::from(len > 0);
        let (old_start, new_start) =
            (start(first.old_range().start, old_len), start(first.new_range().start, new_len));
        writeln!(patch, "@@ -{old_start},{old_len} +{new_start},{new_len} @@")?;
        for (tag, in_old, in_new) in hunk.iter().map(|step| step.as_tag_tuple()) {
            if tag == DiffTag::Equal {
                write_lines(patch, b' ', &old[in_old])?;
            } else {
                write_lines(patch, b'-', &old[in_old])?;
                write_lines(patch, b'+', &new[in_new])?;
            }
        }
    }
    Ok(())
}

fn write_lines(patch: &mut impl Write, sign: u8, lines: &[&[u8]]) -> io::Result<()> {
    for line in lines {
        patch.write_all(&[sign])?;
        patch.write_all(line)?;
        if !line.ends_with(b"\n") {
            patch.write_all(b"\n\\ No newline at end of file\n")?;
        }
    }
    Ok(())
}

/// Deflated, in lines of base 85 that each begin with a letter for their length.
fn binary_hunk(patch: &mut impl Write, content: &[u8]) -> io::Result<()> {
    let mut deflated = Vec::new();
    flate2::read::ZlibEncoder::new(content, flate2::Compression::fast()).read_to_end(&mut deflated)?;
    writeln!(patch, "literal {}", content.len())?;
    for chunk in deflated.chunks(52) {
        let len = chunk.len() as u8;
        let mut line = vec![if len <= 26 { b'A' + len - 1 } else { b'a' + len - 27 }];
        for group in chunk.chunks(4) {
            let mut padded = [0; 4];
            padded[..group.len()].copy_from_slice(group);
            let number = u32::from_be_bytes(padded);
            line.extend((0..5).rev().map(|place| BASE_85[(number / 85_u32.pow(place) % 85) as usize]));
        }
        line.push(b'\n');
        patch.write_all(&line)?;
    }
    writeln!(patch)
}
