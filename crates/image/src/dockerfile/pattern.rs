//! Wildcards. A Dockerfile has three dialects of them, which differ in small ways.

use std::iter::Peekable;
use std::path::Path;
use std::str::Chars;

#[derive(Clone, Debug, PartialEq)]
enum Token {
    Char(char),
    /// One character that lies in one of the ranges, or if negated in none.
    Class {
        ranges: Vec<(char, char)>,
        is_negated: bool,
    },
    /// Any text without a slash.
    Name,
    Anything,
    /// Nothing, or any text that ends with a slash.
    Folders,
}

impl Token {
    fn any_but(ranges: &[(char, char)]) -> Self {
        Self::Class { ranges: ranges.into(), is_negated: true }
    }

    fn takes(&self, c: char) -> bool {
        match self {
            Self::Char(own) => *own == c,
            Self::Class { ranges, is_negated } => {
                ranges.iter().any(|(low, high)| (*low..=*high).contains(&c)) != *is_negated
            }
            _ => false,
        }
    }

    /// Adds to `ends` each place where it can end, if it begins at one of `starts`. Both are in rising order.
    fn advance(&self, text: &[char], starts: &[usize], ends: &mut Vec<usize>) {
        let Some(&first) = starts.first() else { return };
        match self {
            Self::Anything => ends.extend(first..=text.len()),
            Self::Folders => {
                let fits = |at: &usize| starts.binary_search(at).is_ok() || text[at - 1] == '/';
                ends.extend((first..=text.len()).filter(fits));
            }
            Self::Name => {
                for &start in starts {
                    if ends.last().is_none_or(|last| *last < start) {
                        let len = text[start..].iter().take_while(|c| **c != '/').count();
                        ends.extend(start..=start + len);
                    }
                }
            }
            _ => {
                let fitting = starts.iter().filter(|at| text.get(**at).is_some_and(|c| self.takes(*c)));
                ends.extend(fitting.map(|at| at + 1));
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct Pattern(Vec<Token>);

pub fn has_wildcards(text: &str) -> bool {
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            '*' | '?' | '[' => return true,
            '\\' => drop(chars.next()),
            _ => {}
        }
    }
    false
}

/// The shortest way to write a path, by its text alone.
pub fn clean(path: &str) -> String {
    let is_absolute = path.starts_with('/');
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." if names.last().is_some_and(|last| *last != "..") => drop(names.pop()),
            ".." if is_absolute => {}
            name => names.push(name),
        }
    }
    match names.join("/") {
        joined if is_absolute => format!("/{joined}"),
        joined if joined.is_empty() => ".".into(),
        joined => joined,
    }
}

/// What follows a `[`. Only `^` negates: a `!` is an ordinary member.
fn class(chars: &mut Peekable<Chars<'_>>) -> Option<Token> {
    let member = |chars: &mut Peekable<Chars<'_>>| match chars.next()? {
        '\\' => chars.next(),
        '-' | ']' => None,
        c => Some(c),
    };
    let is_negated = chars.next_if_eq(&'^').is_some();
    let mut ranges = Vec::new();
    loop {
        let low = member(chars)?;
        let high = if chars.next_if_eq(&'-').is_some() { member(chars)? } else { low };
        ranges.push((low, high));
        if chars.next_if_eq(&']').is_some() {
            return Some(Token::Class { ranges, is_negated });
        }
    }
}

fn chars_of(path: &Path) -> Vec<char> {
    path.to_string_lossy().chars().collect()
}

impl Pattern {
    /// A source of COPY, where `**` is no more than `*`.
    pub fn of_source(text: &str) -> Result<Self, String> {
        Self::of_path(text, false)
    }

    /// A line of an ignore file, or the value of `--exclude`, where `**` crosses folders.
    pub fn of_filter(text: &str) -> Result<Self, String> {
        let Self(mut tokens) = Self::of_path(text, true)?;
        // `**.log` fits every path that ends so, but only while the rest is plain text.
        if let Some(rest) = text.strip_prefix("**")
            && !rest.starts_with('/')
            && !rest.contains(['*', '?', '[', ']', '\\'])
        {
            tokens[0] = Token::Anything;
        }
        Ok(Self(tokens))
    }

    fn of_path(text: &str, crosses_folders: bool) -> Result<Self, String> {
        let invalid = || format!("the pattern {text:?} is not valid: check its brackets and backslashes");
        let mut chars = text.chars().peekable();
        let mut tokens = Vec::new();
        while let Some(c) = chars.next() {
            tokens.push(match c {
                '*' if crosses_folders && chars.next_if_eq(&'*').is_some() => {
                    chars.next_if_eq(&'/');
                    if chars.peek().is_none() { Token::Anything } else { Token::Folders }
                }
                '*' => Token::Name,
                '?' => Token::any_but(&[('/', '/')]),
                '[' => class(&mut chars).ok_or_else(invalid)?,
                '\\' => Token::Char(chars.next().ok_or_else(invalid)?),
                c => Token::Char(c),
            });
        }
        Ok(Self(tokens))
    }

    /// As in `${NAME#pattern}`. It has no classes, and a slash is like any other character.
    pub(super) fn of_variable(text: &str) -> Self {
        let mut chars = text.chars();
        let mut tokens = Vec::new();
        while let Some(c) = chars.next() {
            tokens.push(match c {
                '*' => Token::Anything,
                '?' => Token::any_but(&[]),
                '\\' => Token::Char(chars.next().unwrap_or(c)),
                c => Token::Char(c),
            });
        }
        Self(tokens)
    }

    pub(super) fn reversed(mut self) -> Self {
        self.0.reverse();
        self
    }

    /// The length of each start of `text` that fits, shortest first.
    pub(super) fn prefixes(&self, text: &[char]) -> Vec<usize> {
        let (mut places, mut next) = (vec![0], Vec::new());
        for token in &self.0 {
            next.clear();
            token.advance(text, &places, &mut next);
            std::mem::swap(&mut places, &mut next);
            if places.is_empty() {
                break;
            }
        }
        places
    }

    /// For [`Self::of_variable`]: the first part of `text` that fits, as long as it can be.
    pub(super) fn find(&self, text: &[char]) -> Option<(usize, usize)> {
        // If what follows the first star does not fit from here, it fits from no later place.
        let head = self.0.split(|token| *token == Token::Anything).next().unwrap_or_default();
        let fits_at = |start: &usize| head.iter().zip(&text[*start..]).all(|(token, c)| token.takes(*c));
        let start = (0..=text.len().checked_sub(head.len())?).find(fits_at)?;
        Some((start, start + self.prefixes(&text[start..]).last()?))
    }

    pub fn matches(&self, path: &Path) -> bool {
        let text = chars_of(path);
        self.prefixes(&text).last() == Some(&text.len())
    }

    /// False only if nothing in `folder`, at any depth, can fit.
    pub fn may_match_below(&self, folder: &Path) -> bool {
        let mut text = chars_of(folder);
        text.push('/');
        let mut places = vec![0];
        for token in &self.0 {
            let mut next = Vec::new();
            token.advance(&text, &places, &mut next);
            if next.last() == Some(&text.len()) {
                return true;
            }
            places = next;
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_stars_cross_folders_only_in_a_filter() {
        let fits = |pattern, path: &str| Pattern::of_filter(pattern).unwrap().matches(path.as_ref());
        assert!(fits("**/x", "x") && fits("**/x", "a/b/x") && !fits("**/x", "ax"));
        assert!(fits("**.log", "a/b.log") && !fits("**.l?g", "a/b.log") && fits("**.l?g", "a/.log"));
        assert!(fits("a/**", "a/b/c") && !fits("a/**", "a") && fits("a**b", "a/x/b") && !fits("a**b", "axb"));
        assert!(!Pattern::of_source("**/x").unwrap().matches("a/b/x".as_ref()));
    }

    #[test]
    fn a_class_is_negated_by_a_caret_alone() {
        let fits = |pattern, path: &str| Pattern::of_source(pattern).unwrap().matches(path.as_ref());
        assert!(fits("[^a]", "b") && !fits("[^a]", "a") && fits("[!a]", "a") && !fits("[!a]", "b"));
        assert!(fits(r"\[a-c]", "[a-c]") && fits("[a-c]?", "bé"));
        assert!(["[", "[]", "[a-]", "a\\"].iter().all(|text| Pattern::of_source(text).is_err()));
    }

    #[test]
    fn many_stars_take_no_long_search() {
        let pattern = Pattern::of_filter(&"*a".repeat(100)).unwrap();
        assert!(!pattern.matches(("a".repeat(250) + "b").as_ref()));
    }
}
