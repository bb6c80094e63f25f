//! Looks a program up on a command's `PATH`.

use std::ffi::CString;

/// Where the program may be, in the order to try.
pub fn candidates(program: &[u8], path: Option<&[u8]>) -> Vec<CString> {
    if program.contains(&b'/') || program.is_empty() {
        return CString::new(program).into_iter().collect();
    }
    let within =
        |folder: &[u8]| CString::new([if folder.is_empty() { b"." } else { folder }, b"/", program].concat());
    path.unwrap_or(b"/usr/bin:/bin").split(|byte| *byte == b':').flat_map(within).collect()
}

/// The first that exists.
#[cfg(target_arch = "x86_64")]
pub fn find(program: &[u8], path: Option<&[u8]>) -> Option<std::path::PathBuf> {
    use std::os::unix::ffi::OsStringExt;
    let mut paths =
        candidates(program, path).into_iter().map(|it| std::ffi::OsString::from_vec(it.into_bytes()));
    paths.find(|path| rustix::fs::access(path, rustix::fs::Access::EXISTS).is_ok()).map(Into::into)
}
