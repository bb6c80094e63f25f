//! The rules for mounting a folder of the host, which `run` and servers share.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use arenite_common::{Error, ErrorKind, Result, plain};
use arenite_isolation::{Access, Mount, VolumeAccess};

/// Reads `SRC:DST[:rw]`, without looking at the source.
pub fn parse(text: &OsStr) -> Result<Mount> {
    let bytes = text.as_bytes();
    let (paths, access) = match bytes.strip_suffix(b":rw") {
        Some(paths) => (paths, Access::Write),
        None => (bytes.strip_suffix(b":ro").unwrap_or(bytes), Access::Read),
    };
    if let Some(colon) = paths.iter().rposition(|byte| *byte == b':') {
        let source = OsStr::from_bytes(&paths[..colon]);
        let destination = Path::new(OsStr::from_bytes(&paths[colon + 1..]));
        if is_below_root(destination) {
            return Ok(Mount { source: source.into(), destination: destination.into(), access });
        }
    }
    Err(Error::invalid(format!(
        "cannot use --mount {text:?}; write SRC:DST or SRC:DST:rw, where DST is an absolute path below /"
    )))
}

fn is_below_root(path: &Path) -> bool {
    path.is_absolute()
        && path.parent().is_some()
        && path.components().all(|part| part != Component::ParentDir)
        && !path.as_os_str().as_bytes().contains(&0)
}

pub fn check_destination(destination: &Path) -> Result<()> {
    if !is_below_root(destination) {
        return Err(Error::invalid(format!(
            "cannot mount on {destination:?}; choose an absolute path below /, without `..`"
        )));
    }
    let is_reserved =
        ["/proc", "/sys", VolumeAccess::FOR_FILE_CALLS].iter().any(|top| destination.starts_with(top));
    if is_reserved || destination == Path::new("/dev") {
        return Err(Error::invalid(format!(
            "cannot mount on {destination:?}, which the sandbox needs; choose another destination"
        )));
    }
    Ok(())
}

/// Checks a mount that someone has asked for, and follows the links in its source.
pub fn resolve(Mount { source, destination, access }: Mount) -> Result<Mount> {
    check_destination(&destination)?;
    match source.canonicalize() {
        Ok(source) => Ok(Mount { source, destination, access }),
        Err(cause) => Err(Error::invalid(format!(
            "cannot mount {source:?}: {}; check the path given to --mount",
            why_unreachable(&cause)
        ))),
    }
}

/// Fails unless `path` still leads to `real`, as it did when it was chosen. Whoever can write beside it, such as a
/// sandbox, could otherwise choose what is mounted next.
pub fn check_unmoved(path: &Path, real: &Path) -> Result<()> {
    let why = match path.canonicalize() {
        Ok(now) if now == real => return Ok(()),
        Ok(_) => "a link now leads elsewhere from that path".into(),
        Err(cause) => why_unreachable(&cause),
    };
    Err(ErrorKind::WrongState
        .error(format!("cannot use the host's {path:?}: {why}; put it back, and try again")))
}

fn why_unreachable(cause: &io::Error) -> String {
    if cause.kind() == io::ErrorKind::NotFound { "there is no such folder".into() } else { plain(cause) }
}
