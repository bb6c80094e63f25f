//! Reads a TypeScript cell on stdin, and writes it as JavaScript with every line where it was. It checks no types,
//! and leaves imports and exports to the driver of JavaScript cells, which runs it inside the sandbox.
//!
//! At a syntax error it exits with 1, and writes three lines: the line, the column and the message.

mod classes;
mod edits;
mod enums;
mod eraser;
mod namespaces;
mod visitor;

use std::io::{self, Write};
use std::process::ExitCode;

use oxc_allocator::Allocator;
use oxc_ast_visit::Visit;
use oxc_parser::Parser;
use oxc_span::SourceType;

use crate::eraser::{Eraser, SyntaxError};

fn to_javascript(source: &str) -> Result<String, SyntaxError> {
    let allocator = Allocator::default();
    let parsed = Parser::new(&allocator, source, SourceType::ts().with_module(true)).parse();
    if let Some(error) = parsed.diagnostics.first() {
        let offset = error.labels.first().map_or(0, |label| label.offset());
        return Err(SyntaxError { offset, message: error.message.to_string() });
    }
    let mut eraser = Eraser::new(source);
    eraser.visit_program(&parsed.program);
    eraser.finish()
}

/// Both count from 1, as JavaScript counts them.
fn line_and_column(source: &str, offset: u32) -> (usize, usize) {
    let before = source.get(..offset as usize).unwrap_or(source);
    let last_line = before.rsplit('\n').next().unwrap_or_default();
    (before.matches('\n').count() + 1, last_line.encode_utf16().count() + 1)
}

fn main() -> ExitCode {
    let written = io::read_to_string(io::stdin()).and_then(|source| match to_javascript(&source) {
        Ok(code) => io::stdout().write_all(code.as_bytes()).map(|()| ExitCode::SUCCESS),
        Err(error) => {
            let (line, column) = line_and_column(&source, error.offset);
            write!(io::stdout(), "{line}\n{column}\n{}", error.message).map(|()| ExitCode::from(1))
        }
    });
    written.unwrap_or_else(|error| {
        eprintln!("{error}");
        ExitCode::from(2)
    })
}
