//! A YAML document as a tree, with its aliases and merge keys resolved. A scalar stays the text that was written.

use std::collections::{BTreeMap, HashMap};

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use crate::budget::Budget;

const DEEPEST: usize = 64;

/// About the memory that a value takes beside its text.
const VALUE_BYTES: usize = 64;

pub type Map = BTreeMap<String, Value>;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Text(String),
    List(Vec<Value>),
    Map(Map),
}

impl Value {
    pub fn map_of<const N: usize>(entries: [(&str, Value); N]) -> Self {
        Self::Map(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// A single value counts as a list of one.
    pub fn into_list(self) -> Vec<Self> {
        match self {
            Self::Null => Vec::new(),
            Self::List(items) => items,
            single => vec![single],
        }
    }

    pub fn bytes(&self) -> usize {
        VALUE_BYTES
            + match self {
                Self::Null => 0,
                Self::Text(text) => text.len(),
                Self::List(items) => items.iter().map(Self::bytes).sum(),
                Self::Map(map) => map.iter().map(|(key, value)| key.len() + value.bytes()).sum(),
            }
    }

    fn depth(&self) -> usize {
        let deepest = match self {
            Self::Null | Self::Text(_) => None,
            Self::List(items) => items.iter().map(Self::depth).max(),
            Self::Map(map) => map.values().map(Self::depth).max(),
        };
        1 + deepest.unwrap_or(0)
    }
}

/// For a mapping whose keys are the specification's: puts them in lower case, and drops the `x-` extensions.
pub fn known_keys(value: Value) -> Result<Map, String> {
    let written = match value {
        Value::Null => Map::new(),
        Value::Map(map) => map,
        _ => return Err("write a mapping here".into()),
    };
    let mut map = Map::new();
    for (key, value) in written {
        let key = key.to_ascii_lowercase();
        if !key.starts_with("x-") && map.insert(key.clone(), value).is_some() {
            return Err(format!("the key {key:?} is there twice"));
        }
    }
    Ok(map)
}

pub fn parse_flag(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "y" | "on" => Ok(true),
        "false" | "no" | "n" | "off" => Ok(false),
        _ => Err("write true or false".into()),
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Value>,
    budget: &'a Budget,
    line: usize,
}

pub fn parse(text: &str, budget: &Budget) -> Result<Value, String> {
    // The parser would take it for the end of the file.
    if text.contains('\0') {
        return Err("it has a NUL byte, so it is not YAML".into());
    }
    let mut reader = Reader { parser: Parser::new_from_str(text), anchors: HashMap::new(), budget, line: 1 };
    reader.document().map_err(|why| format!("line {}: {why}", reader.line))
}

fn check_tag(tag: Option<&Tag>) -> Result<(), String> {
    let is_plain = |tag: &Tag| {
        tag.is_yaml_core_schema()
            && ["str", "int", "float", "bool", "seq", "map"].contains(&tag.suffix.as_str())
    };
    match tag {
        Some(tag) if !is_plain(tag) => Err(format!("the tag !{} is not supported", tag.suffix)),
        _ => Ok(()),
    }
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>, String> {
        match self.parser.next() {
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) => {
                self.line = error.marker().line();
                Err(error.info().into())
            }
            None => Ok(Event::StreamEnd),
        }
    }

    fn document(&mut self) -> Result<Value, String> {
        let mut document = Value::Null;
        loop {
            let next = match self.next()? {
                Event::StreamEnd => return Ok(document),
                Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => continue,
                first => self.value(first, 0)?,
            };
            if document == Value::Null {
                document = next;
            } else if next != Value::Null {
                return Err("there is a second YAML document; give each a file of its own".into());
            }
        }
    }

    fn value(&mut self, first: Event<'a>, depth: usize) -> Result<Value, String> {
        let too_deep = || format!("it is nested over {DEEPEST} deep");
        if depth > DEEPEST {
            return Err(too_deep());
        }
        self.budget.spend(VALUE_BYTES)?;
        let (value, anchor) = match first {
            Event::Alias(anchor) => {
                let value = self.anchors.get(&anchor).ok_or("an alias lies within its own anchor")?;
                self.budget.spend(value.bytes())?;
                return if depth + value.depth() > DEEPEST { Err(too_deep()) } else { Ok(value.clone()) };
            }
            Event::Scalar(text, style, anchor, tag) => {
                check_tag(tag.as_deref())?;
                let is_bare = style == ScalarStyle::Plain && tag.is_none();
                let is_null = is_bare && ["", "~", "null", "Null", "NULL"].contains(&&*text);
                (if is_null { Value::Null } else { Value::Text(text.into_owned()) }, anchor)
            }
            Event::SequenceStart(anchor, tag) => {
                check_tag(tag.as_deref())?;
                (self.list(depth + 1)?, anchor)
            }
            Event::MappingStart(anchor, tag) => {
                check_tag(tag.as_deref())?;
                (self.map(depth + 1)?, anchor)
            }
            _ => return Err("a value is missing".into()),
        };
        if anchor != 0 {
            self.budget.spend(value.bytes())?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn list(&mut self, depth: usize) -> Result<Value, String> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(Value::List(items)),
                first => items.push(self.value(first, depth)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Value, String> {
        let (mut map, mut merged) = (Map::new(), Vec::new());
        loop {
            let first = self.next()?;
            if first == Event::MappingEnd {
                break;
            }
            let is_merge = matches!(&first, Event::Scalar(text, ScalarStyle::Plain, ..) if text == "<<");
            let Value::Text(key) = self.value(first, depth)? else { return Err("a key is not text".into()) };
            if map.contains_key(&key) {
                return Err(format!("the key {key:?} is there twice"));
            }
            let first = self.next()?;
            let value = self.value(first, depth)?;
            if is_merge {
                merged.extend(value.into_list());
            } else {
                map.insert(key, value);
            }
        }
        // The mapping's own keys win, and then those of the earlier merges.
        for other in merged {
            let Value::Map(other) = other else {
                return Err("`<<` takes a mapping, or a list of them".into());
            };
            for (key, value) in other {
                map.entry(key).or_insert(value);
            }
        }
        Ok(Value::Map(map))
    }
}
