//! Reads the keys of one mapping. A wrong value is reported, and reads as absent. So is each key that nobody has read.

use std::collections::BTreeMap;
use std::fmt::Display;

use crate::report::Report;
use crate::yaml::{Map, Value, known_keys, parse_flag};

pub struct Fields<'r> {
    /// Such as `services.db.healthcheck`. Empty for a whole file.
    path: String,
    unread: Map,
    report: &'r Report,
}

impl<'r> Fields<'r> {
    pub fn new(path: String, value: Value, report: &'r Report) -> Self {
        let unread = known_keys(value).unwrap_or_else(|why| {
            report.refuse(format!("{path}: {why}"));
            Map::new()
        });
        Self { path, unread, report }
    }

    fn path_of(&self, key: &str) -> String {
        if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) }
    }

    pub fn refuse(&self, key: &str, why: impl Display) {
        self.report.refuse(format!("{}: {why}", self.path_of(key)));
    }

    pub fn warn(&self, key: &str, what: impl Display) {
        self.report.warn(format!("{}: {what}", self.path_of(key)));
    }

    /// A null is the same as no key.
    pub fn take(&mut self, key: &str) -> Option<Value> {
        self.unread.remove(key).filter(|value| *value != Value::Null)
    }

    /// Whether the key is there with something other than `false` or an empty value.
    pub fn is_asked_for(&mut self, key: &str) -> bool {
        match self.take(key) {
            None | Some(Value::Null) => false,
            Some(Value::Text(text)) => !text.is_empty() && parse_flag(&text) != Ok(false),
            Some(Value::List(items)) => !items.is_empty(),
            Some(Value::Map(map)) => !map.is_empty(),
        }
    }

    pub fn ignore(&mut self, keys: &[&str]) {
        for key in keys {
            self.unread.remove(*key);
        }
    }

    /// An empty text is the same as no key, since that is what an unset variable leaves.
    pub fn text(&mut self, key: &str) -> Option<String> {
        match self.take(key)? {
            Value::Text(text) if text.is_empty() => None,
            Value::Text(text) => Some(text),
            _ => {
                self.refuse(key, "write one value, not a list or a mapping");
                None
            }
        }
    }

    /// For one of a few words, which may be in any letter case.
    pub fn word(&mut self, key: &str) -> Option<String> {
        Some(self.text(key)?.trim().to_ascii_lowercase())
    }

    pub fn parsed<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        parse(&self.text(key)?).map_err(|why| self.refuse(key, why)).ok()
    }

    pub fn flag(&mut self, key: &str) -> Option<bool> {
        // An empty `internal` must not pass for false.
        parse_flag(self.take(key)?.text().unwrap_or_default()).map_err(|why| self.refuse(key, why)).ok()
    }

    /// One text, or a list of them.
    pub fn texts(&mut self, key: &str) -> Vec<String> {
        let value = self.take(key).unwrap_or_default();
        self.texts_of(key, value)
    }

    pub fn texts_of(&self, key: &str, value: Value) -> Vec<String> {
        let mut texts = Vec::new();
        for item in value.into_list() {
            match item {
                Value::Text(text) => texts.push(text),
                _ => self.refuse(key, "write a list of plain values, in quotes if they have a colon"),
            }
        }
        texts
    }

    /// A mapping whose keys are names that the file has chosen.
    pub fn entries(&mut self, key: &str) -> Map {
        match self.take(key) {
            None => Map::new(),
            Some(Value::Map(map)) => map,
            Some(_) => {
                self.refuse(key, "write a mapping here");
                Map::new()
            }
        }
    }

    /// A mapping of names to texts, in which a null is an empty text.
    pub fn pairs(&mut self, key: &str) -> BTreeMap<String, String> {
        let mut pairs = BTreeMap::new();
        for (name, value) in self.entries(key) {
            match value {
                Value::Text(text) => drop(pairs.insert(name, text)),
                Value::Null => drop(pairs.insert(name, String::new())),
                _ => self.refuse(&format!("{key}.{name}"), "write one value, not a list or a mapping"),
            }
        }
        pairs
    }

    /// It is empty if the key is absent.
    pub fn section(&mut self, key: &str) -> Self {
        let value = self.take(key).unwrap_or_default();
        self.section_of(key, value)
    }

    pub fn section_of(&self, key: &str, value: Value) -> Self {
        Self::new(self.path_of(key), value, self.report)
    }

    /// For a mapping that has been refused as a whole.
    pub fn ignore_the_rest(&mut self) {
        self.unread.clear();
    }
}

impl Drop for Fields<'_> {
    fn drop(&mut self) {
        for key in self.unread.keys() {
            self.refuse(key, "this key is unknown, or not supported");
        }
    }
}
