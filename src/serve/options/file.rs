//! Reads `arenite.toml` in the data folder. Its keys are the options' names.
//!
//! Every option of `serve` is a key. The command line overrides a single value, and adds to a list. A path is
//! relative to the file. The constants below name the exceptions.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use arenite_common::text;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint};
use toml::{Table, Value};

use crate::settings;

const FILE: &str = "arenite.toml";

/// A temporary server ignores these, since it may run beside the main one.
const MAIN_SERVER_ONLY: [&str; 3] = ["listen", "keep-running", "publish-port"];

/// What the command line permits replaces what the file permits. Any option of a group overrides all of it.
const PERMISSIONS: [&[&str]; 2] = [&["net", "allow"], &["mcp-allow"]];

/// For these, a name alone is a program on PATH, or a package.
const NAME_OR_PATH: [&str; 2] = ["python", "with"];

/// The file's settings as command-line arguments, without those that `command_line` overrides.
pub fn arguments(
    data: &Path,
    parser: &Command,
    command_line: &ArgMatches,
    is_temporary: bool,
) -> Result<Vec<String>> {
    let path = data.join(FILE);
    let mut arguments = Vec::new();
    let mut seen = Vec::new();
    for (key, value) in read(&path)? {
        let invalid = |remedy: String| anyhow!("invalid {key} in {path:?}: {remedy}");
        let option = find_option(parser, &key).map_err(invalid)?;
        let words = to_arguments(parser, option, &value, data).map_err(invalid)?;
        let name = settings::name(option);
        let is_repeated = seen.contains(&name) && !is_list(option);
        let is_ignored = is_temporary && MAIN_SERVER_ONLY.contains(&name);
        if !is_repeated && !is_ignored && !is_overridden(option, parser, command_line) {
            arguments.extend(words);
            seen.push(name);
        }
    }
    // An empty list permits nothing.
    if seen.contains(&"allow") && !seen.contains(&"net") {
        arguments.push("--net=none".into());
    }
    Ok(arguments)
}

fn read(path: &Path) -> Result<Table> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Table::new()),
        bytes => bytes.with_context(|| format!("cannot read {path:?}"))?,
    };
    let text = String::from_utf8(text::normalise(bytes))
        .map_err(|_| anyhow!("cannot read {path:?}: save it as UTF-8"))?;
    text.parse::<Table>().map_err(|error| {
        let start = error.span().unwrap_or_default().start;
        let line = text.get(..start).unwrap_or_default().split('\n').count();
        anyhow!("{path:?} is not valid TOML, at line {line}: {}", error.message().trim())
    })
}

fn find_option<'a>(parser: &'a Command, key: &str) -> Result<&'a Arg, String> {
    match settings::find(parser, key) {
        None => Err("there is no such option; `arenite serve --help` lists them".into()),
        Some(option) if settings::name(option) == "data-dir" => {
            Err("this file is read from the data folder; give --data-dir on the command line".into())
        }
        Some(option) => Ok(option),
    }
}

fn is_list(option: &Arg) -> bool {
    matches!(option.get_action(), ArgAction::Append)
}

fn is_overridden(option: &Arg, parser: &Command, command_line: &ArgMatches) -> bool {
    let is_given =
        |option: &Arg| command_line.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine);
    for group in PERMISSIONS {
        if group.contains(&settings::name(option)) {
            return group.iter().any(|name| settings::find(parser, name).is_some_and(is_given));
        }
    }
    !is_list(option) && is_given(option)
}

/// Each value is parsed here, so that an error can name its key.
fn to_arguments(parser: &Command, option: &Arg, value: &Value, folder: &Path) -> Result<Vec<String>, String> {
    if !option.get_action().takes_values() {
        return match value {
            Value::Boolean(true) => Ok(vec![format!("--{}", settings::name(option))]),
            Value::Boolean(false) => Ok(Vec::new()),
            _ => Err("write true or false".into()),
        };
    }
    let values = match value {
        Value::Array(values) if is_list(option) => values.as_slice(),
        single => std::slice::from_ref(single),
    };
    let mut arguments = Vec::new();
    for value in values {
        let mut text = as_text(value)?;
        if is_path(option, &text) {
            text = folder.join(text).display().to_string();
        } else if !option.get_possible_values().is_empty() {
            text = text.trim().into();
        }
        settings::parse(parser, option, &text)?;
        arguments.push(settings::argument(option, &text));
    }
    Ok(arguments)
}

fn is_path(option: &Arg, value: &str) -> bool {
    let name = settings::name(option);
    if NAME_OR_PATH.contains(&name) {
        return value.starts_with('.') || (value.contains('/') && !value.contains("://"));
    }
    // The parser gives this hint to every option whose type is a path.
    option.get_value_hint() == ValueHint::AnyPath || name == "mount"
}

fn as_text(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        _ => Err("write a string or a number".to_owned()),
    }
}
