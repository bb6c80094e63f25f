//! Turns the argument parser's complaints into one line.

use anyhow::{Result, anyhow};
use clap::error::ErrorKind;

/// Prints help or the version, or returns the error to print.
pub fn explain(error: &clap::Error) -> Result<u8> {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        let _ = error.print();
        return Ok(if error.use_stderr() { crate::FAILED } else { 0 });
    }
    let text = error.render().to_string();
    let paragraphs = text
        .split("\n\n")
        .filter(|paragraph| !paragraph.starts_with("Usage:") && !paragraph.starts_with("For more"));
    // Passing an unknown option as a value is never what was meant.
    let one_line = |paragraph: &str| {
        let lines = paragraph.lines().filter(|line| !line.contains("as a value, use"));
        Some(lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" "))
            .filter(|line| !line.is_empty())
    };
    let mut message = paragraphs.filter_map(one_line).collect::<Vec<_>>().join("; ").replace("tip: ", "");
    let is_word = message.contains("unexpected argument") && !message.contains("argument '-");
    if is_word && std::env::args_os().nth(1).is_some_and(|verb| verb == "serve") {
        message += "; put `--` before a command";
    }
    // The parsers of values give the fix themselves.
    if error.kind() != ErrorKind::ValueValidation {
        message += "; see --help";
    }
    Err(anyhow!("{}", message.trim_start_matches("error: ")))
}
