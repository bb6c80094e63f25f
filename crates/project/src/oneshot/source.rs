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
    pub fn metadata(&self) -> Result<ScriptMetadata> {
        if matches!(self.interpreter, Interpreter::Python(_)) {
            ScriptMetadata::of(&self.text)
        } else {
            Ok(ScriptMetadata::default())
        }
    }

    /// Code from a stream. Without a `language` it goes by a shebang, and else is Python.
    pub fn stream(stream: impl Read, language: Option<Language>) -> Result<Self> {
        let bytes = read_bounded(stream)
            .map_err(|cause| Error::invalid(format!("cannot read the code: {}", plain(&cause))))?;
        let text = normalise(bytes);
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
        let text = normalise(bytes.clone());
        let extension = name.extension().and_then(OsStr::to_str).map(str::to_ascii_lowercase);
        let by_extension = extension.as_deref().and_then(Language::named);
        if let (Some(Language::JavaScript), Some(extension)) = (by_extension, extension) {
            // Node goes by the extension too, and knows only the lower-case ones.
            name.set_extension(extension);
        }
        let chosen = language.map(Into::into).or_else(|| shebang(&text)).or(by_extension.map(Into::into));
        let Some(interpreter) = chosen else {
            return Err(Error::invalid(format!(
                "cannot tell the language of {path:?}; add a shebang, name it .py, .js or .sh, or pass --lang"
            )));
        };
        // Python and Node read UTF-8's byte-order mark and any line ends themselves.
        let is_lenient =
            matches!(interpreter, Interpreter::Python(_)) || interpreter == Language::JavaScript.into();
        let runs_as_saved = text == bytes || (is_lenient && !is_utf16(&bytes));
        let origin = if runs_as_saved { path.canonicalize().ok() } else { None };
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
    let command = match words.as_slice() {
        [env, split, rest @ ..] if is_named(env, "env") && *split == "-S" => rest,
        [env, rest @ ..] if is_named(env, "env") => rest,
        all => all,
    };
    let owned = |words: &[&OsStr]| words.iter().map(OsString::from).collect();
    let (program, options) = command.split_first()?;
    if is_named(program, "uv") && options.first().is_some_and(|verb| *verb == "run") {
        // Arenite reads the script's block of dependencies itself.
        return Some(Language::Python.into());
    }
    if is_named(program, "python") || is_named(program, "python3") {
        return Some(Interpreter::Python(owned(options)));
    }
    // Options and assignments are for `env` to understand.
    let needs_env = program.as_bytes().starts_with(b"-") || program.as_bytes().contains(&b'=');
    Some(Interpreter::Other(owned(if needs_env { &words } else { command })))
}

fn is_named(program: &OsStr, name: &str) -> bool {
    Path::new(program).file_name().is_some_and(|last| last == name)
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
