//! Reads options that are given by name: the keys of `arenite.toml`, and the fields of a batch's job.
//!
//! Each becomes a `--name=value` argument for the command line's own parser, so an option is declared once.

use std::error::Error;

use clap::error::ContextKind;
use clap::{Arg, ArgMatches, Args, Command};

/// Parses the options of `T`, with no program name before them.
pub fn parser<T: Args>() -> Command {
    T::augment_args(Command::new("arenite").no_binary_name(true).disable_help_flag(true))
}

/// The name may be in any letter case, and have `_` for `-`.
pub fn find<'a>(parser: &'a Command, name: &str) -> Option<&'a Arg> {
    let name = name.to_ascii_lowercase().replace('_', "-");
    parser.get_arguments().find(|option| option.get_long() == Some(&name))
}

pub fn name(option: &Arg) -> &str {
    option.get_long().unwrap_or_default()
}

pub fn argument(option: &Arg, value: &str) -> String {
    format!("--{}={value}", name(option))
}

/// Parses one value of one option. The error says what to write in its place.
pub fn parse(parser: &Command, option: &Arg, value: &str) -> Result<ArgMatches, String> {
    parser
        .clone()
        .try_get_matches_from([argument(option, value)])
        .map_err(|error| remedy(option, value, &error))
}

fn remedy(option: &Arg, value: &str, error: &clap::Error) -> String {
    let choices: Vec<_> = option.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
    let remedy = match error.source() {
        Some(cause) => cause.to_string(),
        None if value.is_empty() && choices.is_empty() => "it is empty; give it a value".into(),
        None if choices.is_empty() => error.kind().to_string(),
        None => format!("write {}", choices.join(" or ")),
    };
    if option.get_value_delimiter().is_some()
        && let Some(entry) = error.get(ContextKind::InvalidValue)
    {
        return format!("{:?}: {remedy}", entry.to_string());
    }
    remedy
}
