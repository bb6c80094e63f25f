//! For the patch of a folder that is no project: an empty repository on the host, with that folder's rules.
//!
//! The folder's own repository comes from an image or a sandbox, so git on the host must not see it. Only patterns
//! are copied from it, and its index is read here.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::changes::Change;
use super::ignored::MOST_PATTERN_BYTES;
use super::view::Overlay;
use crate::project::git::command::Git;

const LONGEST_FILE: u64 = 128 << 20;
const LONGEST_NAME: usize = 8192;

/// Fills `folder`, going by the overlay's files at `level`. Returns those of the changed files that git tracks.
pub fn fill(
    folder: &Path,
    overlay: &Overlay,
    level: usize,
    changes: &[Change<'_>],
) -> io::Result<BTreeSet<PathBuf>> {
    let read = |name: &Path| -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        if let Some(file) = overlay.find_path(level, name)?.file {
            file.content()?.take(LONGEST_FILE).read_to_end(&mut content)?;
        }
        Ok(content)
    };
    Git::without_repository(folder, &folder.join(".git"))?;
    let mut patterns = BTreeSet::from([".git/info/exclude", ".git/info/attributes"].map(PathBuf::from));
    for change in changes {
        patterns.extend(change.name.ancestors().skip(1).map(|above| above.join(".gitattributes")));
    }
    let mut copied = 0;
    for name in patterns {
        let content = read(&name)?;
        copied += content.len() as u64;
        if copied > MOST_PATTERN_BYTES {
            return Err(io::Error::other("the .gitattributes files have over 16M in all"));
        }
        if !content.is_empty() {
            fs::create_dir_all(folder.join(&name).with_file_name(""))?;
            fs::write(folder.join(name), content)?;
        }
    }

    let own_config = String::from_utf8_lossy(&read(".git/config".as_ref())?).to_ascii_lowercase();
    let is_sha_256 = own_config.contains("objectformat = sha256");
    let mut config = String::new();
    if is_sha_256 {
        config += "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n";
    }
    if overlay.find_path(level, ".git/lfs".as_ref())?.exists() {
        config += "[filter \"lfs\"]\nclean = git-lfs clean -- %f\n";
    }
    fs::write(folder.join(".git/config"), config)?;

    let changed: BTreeSet<&Path> = changes.iter().map(|change| change.name.as_path()).collect();
    let mut tracked = BTreeSet::new();
    each_name_in_index(&read(".git/index".as_ref())?, if is_sha_256 { 32 } else { 20 }, |name| {
        if changed.contains(name) {
            tracked.insert(name.into());
        }
    });
    Ok(tracked)
}

/// Stops at the first entry that is damaged. See `man gitformat-index`.
fn each_name_in_index(index: &[u8], id_len: usize, mut visit: impl FnMut(&Path)) -> Option<()> {
    let (header, mut rest) = index.strip_prefix(b"DIRC")?.split_first_chunk::<8>()?;
    let shares_starts = header[3] == 4;
    let mut name = Vec::new();
    for _ in 0..u32::from_be_bytes(*header.last_chunk()?) {
        // The file's times and sizes come first, and then its id and its flags.
        let has_more_flags = rest.get(40 + id_len)? & 0x40 != 0;
        let fixed_len = 40 + id_len + if has_more_flags { 4 } else { 2 };
        rest = rest.get(fixed_len..)?;
        let kept = if shares_starts { name.len().checked_sub(take_number(&mut rest)?)? } else { 0 };
        let len = rest.iter().take(LONGEST_NAME.checked_sub(kept)?).position(|byte| *byte == 0)?;
        name.truncate(kept);
        name.extend(&rest[..len]);
        visit(OsStr::from_bytes(&name).as_ref());
        let padded_len =
            if shares_starts { len + 1 } else { (fixed_len + len + 1).next_multiple_of(8) - fixed_len };
        rest = rest.get(padded_len..)?;
    }
    Some(())
}

/// Seven bits to a byte, as git writes a number. A name's length needs two bytes at most.
fn take_number(rest: &mut &[u8]) -> Option<usize> {
    let first = usize::from(*rest.split_off_first()?);
    if first < 0x80 {
        return Some(first);
    }
    Some(((first & 0x7f) + 1) << 7 | usize::from(*rest.split_off_first()?))
}
