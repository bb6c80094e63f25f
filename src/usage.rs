//! Turns the argument parser's errors into one line.

use anyhow::{Result, anyhow};
use clap::error::{ContextKind, ContextValue, ErrorKind};

/// Prints help or the version, or returns the error to print.
pub fn explain(mut error: clap::Error, parser: clap::Command) -> Result<u8> {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        let _ = error.print();
        return Ok(if error.use_stderr() { crate::exit_code::FAILED } else { 0 });
    }
    let unknown = match error.get(ContextKind::InvalidArg) {
        Some(ContextValue::String(word)) if error.kind() == ErrorKind::UnknownArgument => Some(word.clone()),
        _ => None,
    };
    error.remove(ContextKind::Usage);
    if unknown.is_some() && !expects_subcommand(parser) {
        // The parser suggests passing an unknown option as a value, which is never what was meant.
        error.remove(ContextKind::Suggested);
    }
    // For a command without `--help`, the parser adds no pointer to it.
    let error = error.with_cmd(&clap::Command::new("arenite").disable_help_flag(true));
    let mut message = one_line(&error.render().to_string());
    let is_serve = std::env::args_os().nth(1).is_some_and(|verb| verb == "serve");
    if is_serve && unknown.is_some_and(|word| !word.starts_with('-')) {
        message += "; put `--` before a command";
    }
    // The parsers of values give the fix themselves.
    if error.kind() != ErrorKind::ValueValidation {
        message += "; see --help";
    }
    Err(anyhow!(message))
}

/// Whether the words before the first option stop short of a whole command, as `image` does.
fn expects_subcommand(mut parser: clap::Command) -> bool {
    parser.build();
    let mut command = &parser;
    for word in std::env::args_os().skip(1) {
        let Some(subcommand) = command.find_subcommand(word) else { break };
        command = subcommand;
    }
    command.has_subcommands()
}

/// Joins the paragraphs, and drops their labels.
fn one_line(text: &str) -> String {
    let mut parts = Vec::new();
    for paragraph in text.trim().trim_start_matches("error: ").split("\n\n") {
        parts.push(paragraph.split_whitespace().collect::<Vec<_>>().join(" "));
    }
    parts.join("; ").replace("tip: ", "")
}
