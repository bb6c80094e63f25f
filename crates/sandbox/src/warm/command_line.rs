//! Reads Python's command line, as far as a warm start needs to.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use arenite_protocol::ImportPath;

/// Options that take no value, and leave both `site` and `PYTHONPATH` in force.
const PLAIN_OPTIONS: &str = "bBOPqsu";

#[derive(Debug, PartialEq)]
pub(super) struct CommandLine<'a> {
    /// The program and its own options.
    pub interpreter: &'a [OsString],
    pub first_import_path: ImportPath,
}

/// Whether it is named as `python`, `python3` or `python3.13` are.
pub fn is_python(program: &OsStr) -> bool {
    let name = Path::new(program).file_name().and_then(OsStr::to_str).unwrap_or_default();
    match name.strip_prefix("python3") {
        Some(version) => {
            version.trim_end_matches('t').bytes().all(|byte| byte == b'.' || byte.is_ascii_digit())
        }
        None => name == "python",
    }
}

/// `None` unless it runs a script, `-c CODE` or `-m MODULE`, after options that a memory file can hold.
pub(super) fn parse(argv: &[OsString]) -> Option<CommandLine<'_>> {
    let mut at = 1;
    loop {
        let word = argv.get(at)?;
        let interpreter = &argv[..at];
        match word.as_encoded_bytes() {
            b"-c" | b"-m" if at + 1 < argv.len() => {
                return Some(CommandLine { interpreter, first_import_path: ImportPath::WorkingFolder });
            }
            b"-W" | b"-X" => at += 2,
            [b'-', b'W' | b'X', ..] => at += 1,
            [b'-', letters @ ..] if !letters.is_empty() && letters.iter().all(is_plain_option) => at += 1,
            [b'-', ..] | [] => return None,
            _ => {
                return Some(CommandLine {
                    interpreter,
                    first_import_path: ImportPath::FolderOf(word.clone()),
                });
            }
        }
    }
}

fn is_plain_option(letter: &u8) -> bool {
    PLAIN_OPTIONS.as_bytes().contains(letter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interpreters_options_end_where_the_program_begins() {
        for (line, expected) in [
            ("python3 a.py -u", Some(1)),
            ("python3 -uB -W error -Xutf8 -c pass", Some(5)),
            ("python3 -X -c -m json", Some(3)),
            ("python3", None),
            ("python3 -", None),
            ("python3 -c", None),
            ("python3 -I a.py", None),
            ("python3 -uc pass", None),
            ("python3 -i a.py", None),
            ("python3 --version", None),
        ] {
            let argv: Vec<OsString> = line.split(' ').map(Into::into).collect();
            assert_eq!(parse(&argv).map(|parsed| parsed.interpreter.len()), expected, "{line}");
        }
    }

    #[test]
    fn only_pythons_own_names_count() {
        for name in ["python", "python3", "/opt/bin/python3.14t"] {
            assert!(is_python(name.as_ref()), "{name}");
        }
        for name in ["python2", "python3-config", "ipython", "python3/x"] {
            assert!(!is_python(name.as_ref()), "{name}");
        }
    }
}
