//! Writes one file's change in the form that `git apply` takes.

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Instant;

use similar::{Algorithm, DiffTag};

use super::merge::{DIFF_TIMEOUT, lines};
use crate::project::git::objects::ObjectFormat;
use crate::project::tree::Version;

const CONTEXT_LINES: usize = 3;
const BASE_85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Hunks,
    /// One hunk, with every line.
    WholeFile,
    Binary,
}

/// `name` is the file's path from the top of the work tree. Both sides are files, or both are links.
pub fn write(
    patch: &mut impl Write,
    name: &Path,
    old: Option<&Version>,
    new: Option<&Version>,
    form: Form,
    format: ObjectFormat,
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
    let [old_id, new_id] = [before, after].map(|side| side.map_or(format.no_id(), |side| format.id_of(side)));
    writeln!(patch, "index {old_id}..{new_id}{same_mode}")?;
    let (from, to) = (before.unwrap_or_default(), after.unwrap_or_default());
    if form == Form::Binary {
        writeln!(patch, "GIT binary patch")?;
        // The second lets it be applied in reverse.
        binary_hunk(patch, to)?;
        binary_hunk(patch, from)
    } else if from != to {
        writeln!(patch, "--- {}", if old.is_some() { &a } else { "/dev/null" })?;
        writeln!(patch, "+++ {}", if new.is_some() { &b } else { "/dev/null" })?;
        hunks(patch, from, to, if form == Form::WholeFile { from.len() } else { CONTEXT_LINES })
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

fn hunks(patch: &mut impl Write, from: &[u8], to: &[u8], context: usize) -> io::Result<()> {
    let [old, new] = [from, to].map(lines);
    let steps = similar::capture_diff_slices_deadline(
        Algorithm::Myers,
        &old,
        &new,
        Some(Instant::now() + DIFF_TIMEOUT),
    );
    for hunk in similar::group_diff_ops(steps, context) {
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
