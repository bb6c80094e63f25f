//! Cuts a Dockerfile into statements: joins continued lines, drops comments, and gathers here-documents.

use std::collections::HashMap;

use super::words;

pub struct Statement<'a> {
    /// In capitals.
    pub keyword: String,
    /// Each `--option` before the arguments, without its dashes and quotes.
    pub options: Vec<String>,
    pub arguments: &'a str,
}

#[derive(Clone)]
pub struct HereDocument {
    pub name: String,
    /// As it was written.
    pub body: String,
    /// False if the name is quoted.
    pub expands: bool,
    /// For `<<-`.
    pub strips_tabs: bool,
}

/// A line with its continuations.
pub struct JoinedLine {
    pub number: usize,
    pub text: String,
    pub documents: Vec<HereDocument>,
}

pub fn at_line(number: usize, why: impl std::fmt::Display) -> String {
    format!("line {number} of the Dockerfile: {why}")
}

impl HereDocument {
    /// Reads a word such as `<<EOF` or `3<<-'EOF'`. The result has no body yet.
    pub fn opened_by(word: &str) -> Option<Self> {
        let rest = word.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("<<")?;
        let strips_tabs = rest.starts_with('-');
        let written = rest[usize::from(strips_tabs)..].trim_start();
        if written.contains('<') || words::split(written, '\\').len() != 1 {
            return None;
        }
        let name = written.replace(['"', '\'', '\\'], "");
        Some(Self { name, body: String::new(), expands: !written.contains(['"', '\'']), strips_tabs })
    }

    pub fn text(&self) -> String {
        if !self.strips_tabs {
            return self.body.clone();
        }
        self.body.split_inclusive('\n').map(|line| line.trim_start_matches('\t')).collect()
    }
}

/// `line`, and then each document with the line that ends it.
pub fn with_documents(line: &str, documents: &[HereDocument]) -> String {
    let mut text = line.to_owned();
    for HereDocument { name, body, .. } in documents {
        text += &format!("\n{body}{name}");
    }
    text
}

/// The words of a JSON list, or `None` if `text` is none.
pub fn json_list(text: &str) -> Result<Option<Vec<String>>, String> {
    if serde_json::from_str::<Vec<serde::de::IgnoredAny>>(text).is_err() {
        return Ok(None);
    }
    serde_json::from_str(text).map(Some).map_err(|_| "a JSON list here may have only strings".into())
}

impl<'a> Statement<'a> {
    pub fn read(line: &'a str, escape: char) -> Self {
        let (keyword, rest) = line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), ""));
        let mut arguments = rest.trim_start();
        let mut options = Vec::new();
        while let Some(rest) = arguments.strip_prefix("--") {
            let (option, rest) = read_option(rest, escape);
            arguments = rest.trim_start();
            if option.is_empty() {
                break;
            }
            options.push(option);
        }
        Self { keyword: keyword.to_ascii_uppercase(), options, arguments }
    }

    fn can_have_documents(&self, escape: char) -> bool {
        let takes_them = |statement: &Statement<'_>| {
            matches!(statement.keyword.as_str(), "ADD" | "COPY" | "RUN")
                && json_list(statement.arguments) == Ok(None)
        };
        takes_them(self)
            || (self.keyword == "ONBUILD" && takes_them(&Statement::read(self.arguments, escape)))
    }
}

/// Also gives the text after it.
fn read_option(text: &str, escape: char) -> (String, &str) {
    let mut option = String::new();
    let mut quote = None;
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (Some(open), c) if c == open => quote = None,
            (_, c) if c == escape => option.extend(chars.next()),
            (None, '"' | '\'') => quote = Some(c),
            (None, c) if c.is_whitespace() => break,
            (_, c) => option.push(c),
        }
    }
    (option, chars.as_str())
}

/// Directives are comments such as `# escape=X`, which count only before all else.
fn read_escape(lines: &[&str]) -> Result<char, String> {
    let mut escape = '\\';
    for (line, number) in lines.iter().zip(1..) {
        let Some((name, value)) = line.trim().strip_prefix('#').and_then(|rest| rest.split_once('=')) else {
            break;
        };
        match (name.trim().to_ascii_lowercase().as_str(), value.trim()) {
            (_, "") => break,
            ("escape", "`") => escape = '`',
            ("escape", "\\") | ("syntax" | "check", _) => {}
            ("escape", _) => return Err(at_line(number, "the escape character is either \\ or `")),
            _ => break,
        }
    }
    Ok(escape)
}

/// The line without its last character, if that continues it. Two escapes in a row do not.
fn continued(line: &str, escape: char) -> Option<&str> {
    line.trim_end_matches([' ', '\t']).strip_suffix(escape).filter(|start| !start.ends_with(escape))
}

/// `is_closed` says whether a later line has only that name.
fn documents_opened_by(line: &str, is_closed: impl Fn(&str) -> bool) -> Vec<HereDocument> {
    let words = words::split(line, '\\');
    let mut documents = Vec::new();
    for (index, word) in words.iter().enumerate() {
        if let Some(document) = HereDocument::opened_by(word) {
            documents.push(document);
        } else if let Some(next) = words.get(index + 1)
            && word.ends_with(['<', '-'])
            && let Some(document) = HereDocument::opened_by(&format!("{word} {next}"))
            // With a space, it may also be the shell's arithmetic: `$((1 << 4))`.
            && is_closed(&document.name)
        {
            documents.push(document);
        }
    }
    documents
}

/// Also gives the escape character.
pub fn join_lines(text: &str) -> Result<(Vec<JoinedLine>, char), String> {
    let lines: Vec<&str> = text.lines().collect();
    let escape = read_escape(&lines)?;
    let last_numbers: HashMap<&str, usize> =
        lines.iter().map(|line| line.trim_start_matches('\t')).zip(1..).collect();
    let has_code = |(line, _): &(&str, usize)| !matches!(line.trim_start().chars().next(), None | Some('#'));
    let mut rest = lines.iter().copied().zip(1..);
    let mut joined = Vec::new();
    while let Some((first, number)) = rest.find(has_code) {
        let mut text = String::new();
        let mut piece = first;
        while let Some(start) = continued(piece, escape) {
            text += start;
            piece = rest.find(has_code).map_or("", |(line, _)| line);
        }
        let text = (text + piece).trim().to_owned();
        let mut documents = Vec::new();
        if text.contains("<<") && Statement::read(&text, escape).can_have_documents(escape) {
            documents = documents_opened_by(&text, |name| last_numbers.get(name) > Some(&number));
        }
        for document in &mut documents {
            read_body(document, rest.by_ref().map(|(line, _)| line)).map_err(|why| at_line(number, why))?;
        }
        if !text.is_empty() {
            joined.push(JoinedLine { number, text, documents });
        }
    }
    Ok((joined, escape))
}

fn read_body<'a>(document: &mut HereDocument, lines: impl Iterator<Item = &'a str>) -> Result<(), String> {
    for line in lines {
        let bare = if document.strips_tabs { line.trim_start_matches('\t') } else { line };
        if bare == document.name {
            return Ok(());
        }
        document.body.extend([line, "\n"]);
    }
    Err(format!("the here-document has no end; add a line that has only {:?}", document.name))
}
