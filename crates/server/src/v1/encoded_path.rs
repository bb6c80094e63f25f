//! Paths that are not UTF-8, as text: `%XX` stands for each byte that does not fit, and `%25` for a percent sign.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use arenite_common::{Error, Result};

/// `None` for a path that is UTF-8.
pub fn encode(path: &Path) -> Option<String> {
    if path.to_str().is_some() {
        return None;
    }
    let mut text = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        text += &chunk.valid().replace('%', "%25");
        text.extend(chunk.invalid().iter().map(|byte| format!("%{byte:02X}")));
    }
    Some(text)
}

/// No escape can stand for a slash, a dot or a NUL, so what was checked of the text holds for the path.
pub fn decode(text: &str) -> Result<PathBuf> {
    let mut parts = text.split('%');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let byte = part.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        let Some(byte @ (b'%' | 0x80..)) = byte else {
            return Err(Error::invalid("in an encoded path, % is followed by 25, or by 80 to FF"));
        };
        bytes.push(byte);
        bytes.extend_from_slice(&part.as_bytes()[2..]);
    }
    Ok(OsString::from_vec(bytes).into())
}
