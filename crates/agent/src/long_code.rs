//! Code for `sh -c` or `python -c` that is longer than the kernel allows one argument to be.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;

use rustix::fs::{MemfdFlags, memfd_create};

const MAX_ARGUMENT: usize = 128 * 1024 - 1;

/// Moves such code into a nameless file, and leaves a line in its place that runs that file. The
/// file has to stay open until `exec`.
pub fn spill(argv: &mut [CString]) -> io::Result<Option<File>> {
    let Some(at) = argv.iter().position(|argument| argument.count_bytes() > MAX_ARGUMENT) else {
        return Ok(None);
    };
    let [program, .., flag] = &argv[..at] else { return Ok(None) };
    let name = program.as_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    let is_shell = matches!(name, b"sh" | b"bash" | b"dash" | b"ash" | b"zsh");
    let is_option = |word: &CString| matches!(word.as_bytes(), [b'-' | b'+', ..]);
    let takes_value =
        |word: &CString| is_option(word) && matches!(word.as_bytes(), [.., b'o' | b'O' | b'W' | b'X']);
    let all_options = argv[..at].windows(2).all(|pair| is_option(&pair[1]) || takes_value(&pair[0]));
    if !(is_shell || name.starts_with(b"python")) || !all_options || !flag.as_bytes().ends_with(b"c") {
        return Ok(None);
    }
    let mut file = File::from(memfd_create(c"code", MemfdFlags::empty())?);
    let number = file.as_raw_fd();
    let stand_in = if is_shell {
        // On the code's own first line, so that line numbers stay right.
        write!(file, "exec {number}<&-; ")?;
        format!(". /proc/self/fd/{number}")
    } else {
        format!("exec(compile(open({number}, 'rb').read(), '<string>', 'exec'))")
    };
    file.write_all(std::mem::replace(&mut argv[at], CString::new(stand_in)?).as_bytes())?;
    file.rewind()?;
    Ok(Some(file))
}
