//! Quotes and variables in a Dockerfile's arguments, by Docker's rules. No I/O.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

/// Each line can double a variable.
const LONGEST: usize = 128 << 10;
const DEEPEST: usize = 16;

pub struct Words<'a> {
    /// Without them, each variable stands for its own name.
    pub variables: Option<&'a BTreeMap<String, String>>,
    pub escape: char,
}

type Text<'a> = Peekable<Chars<'a>>;

impl Words<'_> {
    /// All of `text` as one word.
    pub fn one(&self, text: &str) -> Result<String, String> {
        self.word(&mut text.trim().chars().peekable(), &|_| false, 0)
    }

    /// Reads `A=1 B="two words" C`. A name alone has no value.
    pub fn assignments(&self, text: &str) -> Result<Vec<(String, Option<String>)>, String> {
        let text = &mut text.trim().chars().peekable();
        let mut all = Vec::new();
        while text.peek().is_some() {
            let name = self.word(text, &|c| c == '=' || c.is_whitespace(), 0)?;
            if name.is_empty() {
                return Err("a name is missing before the =".into());
            }
            let mut value = None;
            if text.next_if_eq(&'=').is_some() {
                value = Some(self.word(text, &char::is_whitespace, 0)?);
            }
            all.push((name, value));
            while text.next_if(|c| c.is_whitespace()).is_some() {}
        }
        Ok(all)
    }

    /// Reads the pairs of ENV or LABEL, which may also be one name and then its value.
    pub fn pairs(&self, text: &str) -> Result<Vec<(String, String)>, String> {
        let old_form =
            text.trim().split_once(char::is_whitespace).filter(|(name, _)| !name.contains(['=', '"', '\'']));
        if let Some((name, value)) = old_form {
            return Ok(vec![(self.one(name)?, self.one(value)?)]);
        }
        let whole = |(name, value): (String, Option<String>)| {
            Ok((name.clone(), value.ok_or(format!("{name:?} has no value; write NAME=VALUE"))?))
        };
        self.assignments(text)?.into_iter().map(whole).collect()
    }

    fn word(&self, text: &mut Text<'_>, ends: &dyn Fn(char) -> bool, depth: usize) -> Result<String, String> {
        let mut word = String::new();
        let mut quote = None;
        while let Some(c) = text.next_if(|c| quote.is_some() || !ends(*c)) {
            match (quote, c) {
                (Some(open), c) if c == open => quote = None,
                (Some('\''), c) => word.push(c),
                (None, '"' | '\'') => quote = Some(c),
                (None, c) if c == self.escape => {
                    if let Some(escaped) = text.next() {
                        word.push(escaped);
                    }
                }
                (_, c) if c == self.escape => {
                    word.push(text.next_if(|next| ['"', '$', c].contains(next)).unwrap_or(c))
                }
                (_, '$') => word += &self.variable(text, depth)?,
                (_, c) => word.push(c),
            }
            if word.len() > LONGEST || c == '\0' {
                return Err("a value has a NUL, or over 128 KiB".into());
            }
        }
        match quote {
            Some(open) => Err(format!("the quote {open} is not closed")),
            None => Ok(word),
        }
    }

    /// What follows a `$`.
    fn variable(&self, text: &mut Text<'_>, depth: usize) -> Result<String, String> {
        let braced = text.next_if_eq(&'{').is_some();
        let name: String =
            std::iter::from_fn(|| text.next_if(|c| c.is_alphanumeric() || *c == '_')).collect();
        let value = match self.variables {
            Some(variables) => variables.get(&name).cloned(),
            None => Some(name.clone()),
        };
        if !braced {
            return Ok(if name.is_empty() { "$".into() } else { value.unwrap_or_default() });
        }
        let unsupported = || {
            format!(
                "this form of ${{{name}…}} is not supported; use ${{X}}, ${{X:-y}}, ${{X:+y}} or ${{X:?y}}"
            )
        };
        if !text.clone().any(|c| c == '}') {
            return Err(format!("a }} is missing after ${{{name}"));
        }
        if depth >= DEEPEST {
            return Err(format!("variables are nested over {DEEPEST} deep"));
        }
        let empty_counts = text.next_if_eq(&':').is_none();
        if name.is_empty() {
            return Err(unsupported());
        }
        let operator = text.next().ok_or_else(unsupported)?;
        let value = value.filter(|value| empty_counts || !value.is_empty());
        if operator == '}' && empty_counts {
            return Ok(value.unwrap_or_default());
        }
        let other = self.word(text, &|c| c == '}', depth + 1)?;
        match (operator, text.next()) {
            ('-', Some(_)) => Ok(value.unwrap_or(other)),
            ('+', Some(_)) => Ok(if value.is_some() { other } else { String::new() }),
            ('?', Some(_)) => value.ok_or_else(|| format!("{name} is not set: {other}")),
            _ => Err(unsupported()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with<T>(read: impl FnOnce(Words<'_>) -> T) -> T {
        read(Words {
            variables: Some(&[("A".into(), "a b".into()), ("E".into(), String::new())].into()),
            escape: '\\',
        })
    }

    #[test]
    fn quotes_and_variables_follow_dockers_rules() {
        for (text, word) in [
            (r#"$A/${A}'$A'"$A"\$A"#, "a b/a b$Aa b$A"),
            ("${E:-x}${E-y}${N-z}${A:+1}${E:+2}${E+3}${N:-${A}}", "xz13a b"),
            (r#""a\"b\n" $ $N"#, r#"a"b\n $ "#),
        ] {
            assert_eq!(with(|words| words.one(text)).unwrap(), word);
        }
        for text in ["'a", "${A", "${}", "${A#x}", "${N:?needed}", &"${N:-".repeat(100)] {
            assert!(with(|words| words.one(text)).is_err(), "{text}");
        }
    }

    #[test]
    fn pairs_come_in_two_forms() {
        let pairs = |text| with(|words| words.pairs(text)).unwrap();
        assert_eq!(
            pairs(r#"X=$A "Y z"=1\ 2 Z="#),
            [("X", "a b"), ("Y z", "1 2"), ("Z", "")].map(|(a, b)| (a.into(), b.into()))
        );
        assert_eq!(pairs("X  one = two"), [("X".into(), "one = two".into())]);
    }
}
