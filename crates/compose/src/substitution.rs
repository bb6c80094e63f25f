//! Replaces `$NAME` and `${NAME}` in a value, with the forms `:-`, `-`, `:?`, `?`, `:+` and `+`. `$$` is a `$`.

use std::collections::BTreeMap;

use crate::inputs::Scope;
use crate::yaml::Value;

const DEEPEST: usize = 32;

/// Keys are left as they are.
pub fn substitute_all(value: &mut Value, scope: &Scope) -> Result<(), String> {
    match value {
        Value::Null => {}
        Value::Text(text) => *text = substitute(text, scope, &BTreeMap::new())?,
        Value::List(items) => {
            for item in items {
                substitute_all(item, scope)?;
            }
        }
        Value::Map(map) => {
            for value in map.values_mut() {
                substitute_all(value, scope)?;
            }
        }
    }
    Ok(())
}

/// `earlier` has the variables that count where `scope` has none.
pub fn substitute(text: &str, scope: &Scope, earlier: &BTreeMap<String, String>) -> Result<String, String> {
    Substitution { scope, earlier }.expand(text, 0)
}

struct Substitution<'a> {
    scope: &'a Scope<'a>,
    earlier: &'a BTreeMap<String, String>,
}

/// The name that `text` begins with, which may be empty, and the rest.
fn split_name(text: &str) -> (&str, &str) {
    if text.starts_with(|first: char| first.is_ascii_digit()) {
        return ("", text);
    }
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()))
}

/// `text` follows an opening brace. Gives what lies before the closing one, and what lies after.
fn split_braces(text: &str) -> Option<(&str, &str)> {
    let mut open = 1;
    for (at, character) in text.char_indices() {
        match character {
            '{' => open += 1,
            '}' if open == 1 => return Some((&text[..at], &text[at + 1..])),
            '}' => open -= 1,
            _ => {}
        }
    }
    None
}

impl Substitution<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.scope.get(name).or(self.earlier.get(name).map(String::as_str))
    }

    fn value_or_nothing(&self, name: &str) -> String {
        let value = self.get(name);
        if value.is_none() {
            self.scope
                .inputs
                .report
                .warn(format!("the variable {name} is not set, so it stands for nothing"));
        }
        value.unwrap_or_default().into()
    }

    fn expand(&self, mut text: &str, depth: usize) -> Result<String, String> {
        if depth > DEEPEST {
            return Err(format!("variables are nested over {DEEPEST} deep"));
        }
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once('$') {
            let (value, rest) = if let Some(rest) = after.strip_prefix('$') {
                ("$".into(), rest)
            } else if let Some(rest) = after.strip_prefix('{') {
                let (inside, rest) =
                    split_braces(rest).ok_or("a `${` has no `}`; write `$$` for a plain `$`")?;
                (self.expand_braces(inside, depth)?, rest)
            } else {
                match split_name(after) {
                    ("", rest) => ("$".into(), rest),
                    (name, rest) => (self.value_or_nothing(name), rest),
                }
            };
            self.scope.inputs.budget.spend(value.len())?;
            expanded += before;
            expanded += &value;
            text = rest;
        }
        Ok(expanded + text)
    }

    fn expand_braces(&self, inside: &str, depth: usize) -> Result<String, String> {
        let invalid = || format!("`${{{inside}}}` is not a substitution; write `$$` for a plain `$`");
        let (name, rest) = split_name(inside);
        if name.is_empty() {
            return Err(invalid());
        }
        if rest.is_empty() {
            return Ok(self.value_or_nothing(name));
        }
        let mut value = self.get(name);
        // After a colon, an empty variable counts as one that is not set.
        if rest.starts_with(':') && value == Some("") {
            value = None;
        }
        let (operator, word) =
            rest.strip_prefix(':').unwrap_or(rest).split_at_checked(1).ok_or_else(invalid)?;
        match (operator, value) {
            ("-" | "?", Some(value)) => Ok(value.into()),
            ("-", None) | ("+", Some(_)) => self.expand(word, depth + 1),
            ("+", None) => Ok(String::new()),
            ("?", None) if word.is_empty() => Err(format!("the variable {name} needs a value")),
            ("?", None) => {
                Err(format!("the variable {name} needs a value: {}", self.expand(word, depth + 1)?))
            }
            _ => Err(invalid()),
        }
    }
}
