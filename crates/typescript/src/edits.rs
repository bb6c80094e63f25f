//! Changes to the source text that keep every line where it was, and columns where there is room.

use oxc_span::Span;

pub struct Edits<'a> {
    source: &'a str,
    list: Vec<(Span, String)>,
}

fn is_line_break(character: char) -> bool {
    matches!(character, '\n' | '\r' | '\u{2028}' | '\u{2029}')
}

impl<'a> Edits<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { source, list: Vec::new() }
    }

    pub fn text(&self, span: Span) -> &'a str {
        span.source_text(self.source)
    }

    /// `text` has no line break.
    pub fn replace(&mut self, span: Span, text: impl Into<String>) {
        self.list.push((span, text.into()));
    }

    pub fn erase(&mut self, span: Span) {
        self.replace(span, "");
    }

    /// Insertions at one place come out in the order of these calls.
    pub fn insert(&mut self, at: u32, text: impl Into<String>) {
        self.replace(Span::empty(at), text);
    }

    /// The first word or other character from `at` on that is not a space or a comment. Only for the gaps between
    /// the parser's nodes, which have no literals.
    pub fn token_at(&self, at: u32) -> Span {
        let mut rest = &self.source[at as usize..];
        loop {
            rest = rest.trim_start();
            if rest.starts_with("//") {
                rest = rest.trim_start_matches(|character| !is_line_break(character));
            } else if let Some(comment) = rest.strip_prefix("/*") {
                rest = comment.split_once("*/").map_or("", |(_, after)| after);
            } else {
                break;
            }
        }
        let word =
            rest.len() - rest.trim_start_matches(|character: char| character.is_ascii_alphabetic()).len();
        let length = if word > 0 { word } else { rest.chars().next().map_or(0, char::len_utf8) };
        Span::sized((self.source.len() - rest.len()) as u32, length as u32)
    }

    /// Erases those of the tokens in a gap that are `unwanted`.
    pub fn erase_tokens(&mut self, gap: Span, unwanted: &[&str]) {
        let mut token = self.token_at(gap.start);
        while !token.is_empty() && token.end <= gap.end {
            if unwanted.contains(&self.text(token)) {
                self.erase(token);
            }
            token = self.token_at(token.end);
        }
    }

    /// Erases an item of a list, and the comma after it.
    pub fn erase_item(&mut self, item: Span) {
        let next = self.token_at(item.end);
        self.erase(if self.text(next) == "," { item.merge(next) } else { item });
    }

    pub fn apply(mut self) -> String {
        self.list.sort_by_key(|(span, _)| (span.start, span.end));
        let mut code = String::new();
        let mut done = 0;
        for (span, text) in &self.list {
            // What has been erased as a whole needs no changes within.
            if span.start < done {
                continue;
            }
            code += self.text(Span::new(done, span.start));
            code += text;
            let mut covered = text.len();
            for character in self.text(*span).chars() {
                if is_line_break(character) {
                    code.push(character);
                    covered = 0;
                } else if covered > 0 {
                    covered -= 1;
                } else {
                    code.push(' ');
                }
            }
            done = span.end;
        }
        code + &self.source[done as usize..]
    }
}
