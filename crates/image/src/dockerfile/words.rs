//! Quotes and variables in a Dockerfile's arguments.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use super::pattern::Pattern;

/// Each line can double a variable.
const LONGEST_WORD: usize = 128 << 10;
const LONGEST_PATTERN: usize = 256;
const DEEPEST: usize = 16;

/// What the words of one line, or all the settings of one stage, may add up to.
pub const MOST_BYTES: usize = 4 << 20;
pub const TOO_MUCH: &str = "the variables expand to over 4 MiB";

/// Expands the words of one line.
pub struct Words<'a> {
    /// Without them, each variable stands for its own name.
    variables: Option<&'a BTreeMap<String, String>>,
    escape: char,
    /// Of all the words so far.
    bytes: Cell<usize>,
}

type Text<'a> = Peekable<Chars<'a>>;

/// Where a word stands.
#[derive(Clone, Copy)]
struct Place {
    /// The character that ends it, and is left unread.
    end: Option<char>,
    depth: usize,
    /// In a pattern, the escapes are read later.
    keeps_escapes: bool,
    /// In a here-document, quotes are text.
    is_document: bool,
}

const WHOLE: Place = Place { end: None, depth: 0, keeps_escapes: false, is_document: false };

/// Splits at the spaces that lie outside quotes. The words keep their quotes and escapes.
pub fn split(text: &str, escape: char) -> Vec<&str> {
    let mut words = Vec::new();
    let (mut start, mut quote) = (0, None);
    let mut chars = text.char_indices();
    while let Some((at, c)) = chars.next() {
        match (quote, c) {
            (Some(open), c) if c == open => quote = None,
            (None | Some('"'), c) if c == escape => drop(chars.next()),
            (None, '"' | '\'') => quote = Some(c),
            (None, c) if c.is_whitespace() => {
                words.push(&text[start..at]);
                start = at + c.len_utf8();
            }
            _ => {}
        }
    }
    words.push(&text[start..]);
    words.retain(|word| !word.is_empty());
    words
}

fn read_name(text: &mut Text<'_>) -> String {
    if let Some(special) = text.next_if(|c| "@*#?-$!".contains(*c)) {
        return special.into();
    }
    let is_number = text.peek().is_some_and(char::is_ascii_digit);
    let belongs = |c: &char| if is_number { c.is_ascii_digit() } else { c.is_alphanumeric() || *c == '_' };
    std::iter::from_fn(|| text.next_if(belongs)).collect()
}

fn read_pattern(text: &str) -> Result<Pattern, String> {
    if text.len() > LONGEST_PATTERN {
        return Err(format!("a pattern in ${{…}} has over {LONGEST_PATTERN} bytes"));
    }
    Ok(Pattern::of_variable(text))
}

/// `side` is `#` for the start of the value, and `%` for its end. A pattern that repeats it takes all that it can.
fn trim(value: &str, side: char, pattern: &str) -> Result<String, String> {
    let greedy = pattern.strip_prefix(side);
    let mut pattern = read_pattern(greedy.unwrap_or(pattern))?;
    let mut chars: Vec<char> = value.chars().collect();
    if side == '%' {
        pattern = pattern.reversed();
        chars.reverse();
    }
    let lengths = pattern.prefixes(&chars);
    let cut = if greedy.is_some() { lengths.last() } else { lengths.first() };
    let rest = chars[cut.copied().unwrap_or(0)..].iter();
    Ok(if side == '%' { rest.rev().collect() } else { rest.collect() })
}

fn replace(value: &str, pattern: &str, replacement: &str, everywhere: bool) -> Result<String, String> {
    let pattern = read_pattern(pattern)?;
    let chars: Vec<char> = value.chars().collect();
    let (mut done, mut rest) = (String::new(), chars.as_slice());
    while let Some((start, end)) = pattern.find(rest) {
        done.extend(&rest[..start]);
        done += replacement;
        rest = &rest[end..];
        if !everywhere || rest.is_empty() || start == end || done.len() > LONGEST_WORD {
            break;
        }
    }
    done.extend(rest);
    Ok(done)
}

impl<'a> Words<'a> {
    pub fn new(variables: &'a BTreeMap<String, String>, escape: char) -> Self {
        Self { variables: Some(variables), escape, bytes: Cell::new(0) }
    }

    /// For finding the mistakes that no variable's value could mend.
    pub fn without_values(escape: char) -> Self {
        Self { variables: None, escape, bytes: Cell::new(0) }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    /// All of `text` as one word.
    pub fn one(&self, text: &str) -> Result<String, String> {
        self.count(self.word(&mut text.chars().peekable(), WHOLE)?)
    }

    pub fn each(&self, texts: &[String]) -> Result<Vec<String>, String> {
        texts.iter().map(|text| self.one(text)).collect()
    }

    /// The text of a here-document. Its escape is always the backslash.
    pub fn document(&self, text: &str) -> Result<String, String> {
        let words = Words { variables: self.variables, escape: '\\', bytes: Cell::new(0) };
        self.count(words.word(&mut text.chars().peekable(), Place { is_document: true, ..WHOLE })?)
    }

    fn count(&self, word: String) -> Result<String, String> {
        self.bytes.set(self.bytes.get() + word.len());
        if self.bytes.get() > MOST_BYTES { Err(TOO_MUCH.into()) } else { Ok(word) }
    }

    fn word(&self, text: &mut Text<'_>, place: Place) -> Result<String, String> {
        let mut word = String::new();
        let mut quote = None;
        while let Some(c) = text.next_if(|c| quote.is_some() || Some(*c) != place.end) {
            match (quote, c) {
                (Some(open), c) if c == open => quote = None,
                (Some('\''), c) if c == self.escape && place.keeps_escapes => word.extend([c, c]),
                (Some('\''), c) => word.push(c),
                (None, '"' | '\'') if !place.is_document => quote = Some(c),
                (_, c) if c == self.escape => {
                    let escaped = text.next_if(|next| quote.is_none() || ['"', '$', c].contains(next));
                    if place.keeps_escapes {
                        word.push(c);
                    }
                    match escaped {
                        Some(escaped) => word.push(escaped),
                        None if quote.is_some() => word.push(c),
                        None => {}
                    }
                }
                (_, '$') => word += &self.variable(text, place)?,
                (_, c) => word.push(c),
            }
            if place.is_document && word.len() > MOST_BYTES {
                return Err(TOO_MUCH.into());
            }
            if !place.is_document && (word.len() > LONGEST_WORD || word.ends_with('\0')) {
                return Err("a value has a NUL, or over 128 KiB".into());
            }
        }
        match quote {
            Some(open) => Err(format!("the quote {open} is not closed")),
            None => Ok(word),
        }
    }

    /// What follows a `$`.
    fn variable(&self, text: &mut Text<'_>, place: Place) -> Result<String, String> {
        let is_braced = text.next_if_eq(&'{').is_some();
        let name = read_name(text);
        let mut value = match self.variables {
            Some(variables) => variables.get(&name).cloned(),
            None => Some(name.clone()),
        };
        if !is_braced {
            return Ok(if name.is_empty() { "$".into() } else { value.unwrap_or_default() });
        }
        if place.depth >= DEEPEST {
            return Err(format!("variables are nested over {DEEPEST} deep"));
        }
        let has_colon = text.next_if_eq(&':').is_some();
        if has_colon && value.as_deref() == Some("") {
            value = None;
        }
        let operator = text.next().ok_or_else(|| format!("a }} is missing after ${{{name}"))?;
        let everywhere = operator == '/' && text.next_if_eq(&'/').is_some();
        let mut operand = |end: char, keeps_escapes: bool| {
            let inner = Place { end: Some(end), depth: place.depth + 1, keeps_escapes, ..place };
            let word = self.word(text, inner)?;
            text.next().and(Some(word)).ok_or_else(|| format!("a {end} is missing after ${{{name}"))
        };
        match operator {
            _ if name.is_empty() => Err("a variable's name is missing after ${".into()),
            '-' => Ok(value.unwrap_or(operand('}', false)?)),
            '+' => Ok(value.and(Some(operand('}', false)?)).unwrap_or_default()),
            '?' => {
                let message = operand('}', false)?;
                value.ok_or_else(|| format!("{name} is not set: {message}"))
            }
            '}' if !has_colon => Ok(value.unwrap_or_default()),
            '#' | '%' if !has_colon => trim(&value.unwrap_or_default(), operator, &operand('}', true)?),
            '/' if !has_colon => {
                let pattern = operand('/', true)?;
                replace(&value.unwrap_or_default(), &pattern, &operand('}', true)?, everywhere)
            }
            _ => Err(format!(
                "a Dockerfile has no such form of ${{{name}…}}; it has :- :+ :? - + ? # ## % %% / and //"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(text: &str) -> Result<String, String> {
        let variables = [("A", "a b"), ("E", ""), ("P", "x/y.tar.gz")].map(|(a, b)| (a.into(), b.into()));
        Words::new(&variables.into(), '\\').one(text)
    }

    #[test]
    fn quotes_and_variables_follow_dockers_rules() {
        for (text, word) in [
            (r#"$A/${A}'$A'"$A"\$A"#, "a b/a b$Aa b$A"),
            ("${E:-x}${E-y}${N-z}${A:+1}${E:+2}${E+3}${N:-${A}}", "xz13a b"),
            (r#""a\"b\n" $ $N"#, r#"a"b\n $ "#),
            ("$1a $$ $@x", "a  x"),
            ("${P#*.} ${P##*.} ${P%.*} ${P%%.*} ${P#no}", "tar.gz gz x/y.tar x/y x/y.tar.gz"),
            (r"${P/./-} ${P//./-} ${P/\//_} ${P/y*a/}", "x/y-tar.gz x/y-tar-gz x_y.tar.gz x/r.gz"),
        ] {
            assert_eq!(expand(text).unwrap(), word);
        }
        for text in ["'a", "${A", "${}", "${A:#x}", "${A:1}", "${A/x}", "${N:?needed}", &"${N:-".repeat(100)]
        {
            assert!(expand(text).is_err(), "{text}");
        }
    }

    #[test]
    fn words_keep_their_quotes() {
        assert_eq!(split(r#" X=$A  "Y z"=1\ 2 'a\' b"#, '\\'), ["X=$A", r#""Y z"=1\ 2"#, r"'a\'", "b"]);
    }
}
