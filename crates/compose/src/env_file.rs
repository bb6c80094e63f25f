//! Reads a `.env` file, or a service's `env_file`.

use std::collections::BTreeMap;

use crate::inputs::Scope;
use crate::substitution::substitute;

type Variables = BTreeMap<String, String>;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// With quotes, comments after a value, and substitution.
    Usual,
    /// A value is the rest of its line, as it is.
    Raw,
}

/// Adds the variables of the file at `path` to `variables`. No error shows a value, since that may be a secret.
pub fn read(
    path: &str,
    text: &str,
    format: Format,
    scope: &Scope,
    variables: &mut Variables,
) -> Result<(), String> {
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        rest = match statement(rest, format, scope, variables) {
            Ok(rest) => rest.trim_start(),
            Err(why) => {
                let line = 1 + text[..text.len() - rest.len()].matches('\n').count();
                return Err(format!("cannot use {path:?}: line {line}: {why}"));
            }
        };
    }
    Ok(())
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// Returns what follows the first statement.
fn statement<'t>(
    text: &'t str,
    format: Format,
    scope: &Scope,
    variables: &mut Variables,
) -> Result<&'t str, String> {
    if text.starts_with('#') {
        return Ok(split_line(text).1);
    }
    let text = text.strip_prefix("export ").unwrap_or(text);
    let (name, rest) = text.split_at(text.find(['=', ':', '\n']).unwrap_or(text.len()));
    let name = name.trim();
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "_.-[]".contains(c)) {
        return Err("write NAME=VALUE, with no space in the name".into());
    }
    let (value, rest) = match rest.strip_prefix(['=', ':']) {
        None => (scope.get(name).map(String::from), rest),
        Some(rest) if format == Format::Raw => (Some(split_line(rest).0.into()), split_line(rest).1),
        Some(rest) => {
            let (value, rest) = value(rest, scope, variables)?;
            (Some(value), rest)
        }
    };
    if let Some(value) = value {
        scope.inputs.budget.spend(name.len() + value.len())?;
        variables.insert(name.into(), value);
    }
    Ok(rest)
}

fn value<'t>(text: &'t str, scope: &Scope, earlier: &Variables) -> Result<(String, &'t str), String> {
    let start = text.trim_start_matches([' ', '\t']);
    if let Some(text) = start.strip_prefix('\'') {
        return quoted(text, '\'');
    }
    if let Some(text) = start.strip_prefix('"') {
        let (value, rest) = quoted(text, '"')?;
        return Ok((substitute(&value, scope, earlier)?, rest));
    }
    let (line, rest) = split_line(text);
    let value = line.split_once(" #").map_or(line, |(value, _comment)| value);
    Ok((substitute(value.trim(), scope, earlier)?, rest))
}

/// `text` follows the opening quote. The value may have several lines.
fn quoted(text: &str, quote: char) -> Result<(String, &str), String> {
    let (mut value, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        if character == quote {
            return Ok((value, characters.as_str()));
        }
        if character != '\\' {
            value.push(character);
            continue;
        }
        match (characters.next(), quote) {
            (Some(escaped), _) if escaped == quote => value.push(quote),
            (Some('n'), '"') => value.push('\n'),
            (Some('r'), '"') => value.push('\r'),
            (Some('t'), '"') => value.push('\t'),
            (Some('\\'), '"') => value.push('\\'),
            (Some('$'), '"') => value.push_str("$$"),
            (Some(other), _) => value.extend(['\\', other]),
            (None, _) => break,
        }
    }
    Err("a quote is not closed".into())
}
