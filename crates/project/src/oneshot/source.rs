//! A program's text: read as people really save it, and matched with its interpreter.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arenite_common::text::{is_utf16, normalise};
use arenite_common::{Error, Result, plain};
use arenite_sandbox::Language;

use super::metadata::ScriptMetadata;

const MAX_SIZE: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Interpreter {
    /// The chosen Python, with these options.
    Python(Vec<OsString>),
    /// A command line, which is empty for a compiled program.
    Other(Vec<OsString>),
}

impl From<Language> for Interpreter {
    fn from(language: Language) -> Self {
        match language {
            Language::Python => Self::Python(Vec::new()),
            Language::JavaScript => Self::Other(vec!["node".into()]),
            Language::Bash => Self::Other(vec!["bash".into()]),
        }
    }
}

#[derive(Clone)]
pub struct Source {
    /// A script's file name, or `None` for code that never had one.
    pub(super) name: Option<PathBuf>,
    /// Where the script lies, if its interpreter can read it as it was saved.
    pub(super) origin: Option<PathBuf>,
    pub(super) text: Vec<u8>,
    pub(super) interpreter: Interpreter,
}

impl Source {
    pub fn code(text: Vec<u8>, language: Language) -> Self {
        Self { name: None, origin: None, text, interpreter: language.into() }
    }

    /// The packages that a Python script asks for.
    pub fn needs(&self) -> Result<ScriptMetadata> {
        if matches!(self.interpreter, Interpreter::Python(_)) {
            ScriptMetadata::of(&self.text)
        } else {
            Ok(ScriptMetadata::default())
        }
    }

    /// Code from a stream. Without a `language` it goes by a shebang, and else is Python.
    pub fn stream(stream: impl Read, language: Option<Language>) -> Result<Self> {
        let text = normalise(
            read_bounded(stream)
                .map_err(|cause| Error::invalid(format!("cannot read the code: {}", plain(&cause))))?,
        );
        let interpreter =
            language.map(Into::into).or_else(|| shebang(&text)).unwrap_or(Language::Python.into());
        Ok(Self { name: None, origin: None, text, interpreter })
    }

    pub fn script(path: &Path, language: Option<Language>) -> Result<Self> {
        let bytes = File::open(path).and_then(read_bounded).map_err(|cause| {
            let fix = match cause.kind() {
                io::ErrorKind::NotFound => "check the path, or put `--` before a program of the sandbox",
                io::ErrorKind::IsADirectory => "name a file in it, and bring the rest along with --copy",
                _ => "name a script that you can read",
            };
            Error::invalid(format!("cannot read the script {path:?}: {}; {fix}", plain(&cause)))
        })?;
        let mut name = PathBuf::from(path.file_name().unwrap_or(OsStr::new("script")));
        if bytes.starts_with(b"\x7fELF") {
            return Ok(Self {
                name: Some(name),
                origin: None,
                text: bytes,
                interpreter: Interpreter::Other(Vec::new()),
            });
        }
        let (saved_len, is_utf8) = (bytes.len(), !is_utf16(&bytes));
        let has_lone_cr = bytes.contains(&b'\r') && !bytes.contains(&b'\n');
        let text = normalise(bytes);
        let extension = name.extension().and_then(OsStr::to_str).map(str::to_ascii_lowercase);
        let by_extension = extension.as_deref().and_then(Language::named);
        if let (Some(Language::JavaScript), Some(extension)) = (by_extension, extension) {
            // Node goes by the extension too, and knows only the lower-case ones.
            name.set_extension(extension);
        }
        let interpreter = language.map(Into::into).or_else(|| shebang(&text)).or(by_extension.map(Into::into)).ok_or_else(|| {
            Error::invalid(format!("cannot tell the language of {path:?}; add a shebang, name it .py, .js or .sh, or pass --lang"))
        })?;
        let is_lenient =
            matches!(interpreter, Interpreter::Python(_)) || interpreter == Language::JavaScript.into();
        let origin = path
            .canonicalize()
            .ok()
            .filter(|_| is_utf8 && (is_lenient || (text.len() == saved_len && !has_lone_cr)));
        Ok(Self { name: Some(name), origin, text, interpreter })
    }
}

fn read_bounded(stream: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.take(MAX_SIZE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_SIZE { Err(io::Error::other("it is larger than 64 MiB")) } else { Ok(bytes) }
}

fn shebang(text: &[u8]) -> Option<Interpreter> {
    let line = text.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    let words: Vec<&OsStr> =
        line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).map(OsStr::from_bytes).collect();
    let is = |word: &OsStr, name| Path::new(word).file_name().is_some_and(|last| last == name);
    let command = match words.as_slice() {
        [env, split, rest @ ..] if is(env, "env") && *split == "-S" => rest,
        [env, rest @ ..] if is(env, "env") => rest,
        all => all,
    };
    let owned = |words: &[&OsStr]| words.iter().map(OsString::from).collect();
    let (program, options) = command.split_first()?;
    Some(match program.as_bytes() {
        // Its block of dependencies is read here too.
        _ if is(program, "uv") && options.first().is_some_and(|verb| *verb == "run") => {
            Language::Python.into()
        }
        _ if is(program, "python") || is(program, "python3") => Interpreter::Python(owned(options)),
        // Options and assignments are for `env` to understand.
        bytes if bytes.starts_with(b"-") || bytes.contains(&b'=') => Interpreter::Other(owned(&words)),
        _ => Interpreter::Other(owned(command)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shebang_names_the_interpreter() {
        let words = |text: &str| text.split_whitespace().map(OsString::from).collect();
        for (line, expected) in [
            ("#!/usr/bin/env python3", Some(Interpreter::Python(vec![]))),
            ("#! /usr/bin/env -S python -O", Some(Interpreter::Python(words("-O")))),
            ("#!/home/me/.venv/bin/python", Some(Interpreter::Python(vec![]))),
            ("#!/usr/bin/env python3.12", Some(Interpreter::Other(words("python3.12")))),
            ("#!/bin/sh -e", Some(Interpreter::Other(words("/bin/sh -e")))),
            ("#!/usr/bin/env -S A=b perl", Some(Interpreter::Other(words("/usr/bin/env -S A=b perl")))),
            ("#!", None),
            ("# python", None),
        ] {
            assert_eq!(shebang(format!("{line}\nrest").as_bytes()), expected, "{line}");
        }
    }
}
