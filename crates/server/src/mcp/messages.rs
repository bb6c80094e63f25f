//! Reads a client's messages, so that every request gets an answer with its id. No I/O.
//!
//! The protocol's library ignores what its JSON parser refuses, and the client then waits for ever.

use std::collections::HashMap;

use arenite_common::python_json::{with_standard_numbers, with_whole_characters};
use arenite_common::text::without_bom;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage};
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub const LONGEST_MESSAGE: usize = 16 << 20;

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const INVALID_PARAMS: i32 = -32602;

/// Why a message cannot be passed on.
pub struct Refusal {
    /// `None` if none could be found, as in a notification.
    pub id: Option<Value>,
    code: i32,
    message: String,
}

impl Refusal {
    /// Of a message that is over [`LONGEST_MESSAGE`], from its first and its last bytes.
    pub fn too_long(start: &[u8], end: &[u8]) -> Self {
        let message = "the request is over 16 MiB; send a long file in parts".into();
        Self { id: find_id(start).or_else(|| find_last_id(end)), code: INVALID_REQUEST, message }
    }

    pub fn to_json(&self) -> Value {
        json!({"jsonrpc": "2.0", "id": self.id, "error": {"code": self.code, "message": self.message}})
    }
}

/// Mends what JavaScript and Python write, and JSON does not allow: half of a surrogate pair, `NaN`, and bytes that are
/// not UTF-8.
fn mend(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&without_bom(bytes)).into_owned();
    String::from_utf8_lossy(&with_whole_characters(&with_standard_numbers(text.as_bytes()))).into_owned()
}

/// The messages of a batch, as older versions of the protocol have them, or else the one message.
pub fn read_all(bytes: &[u8]) -> Vec<Result<ClientJsonRpcMessage, Refusal>> {
    let text = mend(bytes);
    match serde_json::from_str::<Vec<&RawValue>>(&text) {
        Ok(batch) => batch.iter().map(|message| Ok(parse(message.get())?.0)).collect(),
        Err(_) => vec![parse(&text).map(|(message, _)| message)],
    }
}

/// One message, as JSON that the protocol's library takes.
pub fn normalise(bytes: &[u8]) -> Result<Vec<u8>, Refusal> {
    Ok(parse(&mend(bytes))?.1.to_string().into())
}

fn parse(text: &str) -> Result<(ClientJsonRpcMessage, Value), Refusal> {
    let mut value: Value = serde_json::from_str(text).map_err(|cause| Refusal {
        id: find_id(text.as_bytes()).or_else(|| find_last_id(text.as_bytes())),
        code: PARSE_ERROR,
        message: format!("cannot read the request: {cause}"),
    })?;
    let id = if value.get("method").is_some() { value.get("id").cloned() } else { None };
    let refuse = |code, message: String| Refusal { id: id.clone(), code, message };
    if value["method"] == "tools/call" {
        unquote_arguments(&mut value).map_err(|fix| refuse(INVALID_PARAMS, fix.into()))?;
        quote_content(&mut value, text);
    }
    match serde_json::from_value(value.clone()) {
        Ok(JsonRpcMessage::Notification(_)) if id.is_some() => {
            Err(refuse(INVALID_REQUEST, "a request's id is a string or a whole number".into()))
        }
        Ok(message) => Ok((message, value)),
        Err(cause) => Err(refuse(INVALID_REQUEST, format!("it is not a JSON-RPC 2.0 request: {cause}"))),
    }
}

/// Some clients pass on a model's arguments as the text that it wrote. Others write no arguments as an empty list.
fn unquote_arguments(call: &mut Value) -> Result<(), &'static str> {
    let Some(arguments) = call.pointer_mut("/params/arguments") else { return Ok(()) };
    match &*arguments {
        Value::Object(_) => return Ok(()),
        Value::Null => *arguments = json!({}),
        Value::Array(items) if items.is_empty() => *arguments = json!({}),
        Value::String(text) if text.trim().is_empty() => *arguments = json!({}),
        Value::String(text) => *arguments = serde_json::from_str(&mend(text.as_bytes())).unwrap_or_default(),
        _ => {}
    }
    if arguments.is_object() { Ok(()) } else { Err("a tool's arguments are a JSON object") }
}

/// A JSON file's content may come as a value. Its text is taken from the message, since a parsed object has lost
/// the order of its keys.
fn quote_content(call: &mut Value, message: &str) {
    let Some(content) = call.pointer_mut("/params/arguments/content") else { return };
    if content.is_string() || content.is_null() {
        return;
    }
    let mut text = message;
    for name in ["params", "arguments", "content"] {
        let fields: HashMap<String, &RawValue> = serde_json::from_str(text).unwrap_or_default();
        let Some(field) = fields.get(name).copied() else { return };
        text = field.get();
    }
    *content = text.into();
}

/// The top-level `id` of an object that may be damaged, cut short or nested too deeply.
fn find_id(json: &[u8]) -> Option<Value> {
    let (mut depth, mut at) = (0usize, 0);
    while let Some(byte) = json.get(at) {
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b'"' => {
                if depth == 1
                    && let Some(id) = id_at(&json[at..])
                {
                    return Some(id);
                }
                at += 1;
                while *json.get(at)? != b'"' {
                    at += if json[at] == b'\\' { 2 } else { 1 };
                }
            }
            _ => {}
        }
        at += 1;
    }
    None
}

fn id_at(json: &[u8]) -> Option<Value> {
    let value = json.strip_prefix(br#""id""#)?.trim_ascii_start().strip_prefix(b":")?;
    let id = serde_json::Deserializer::from_slice(value).into_iter::<Value>().next()?.ok()?;
    if id.is_number() || id.is_string() { Some(id) } else { None }
}

/// JavaScript's client writes the id after the parameters.
fn find_last_id(end: &[u8]) -> Option<Value> {
    let start = memchr::memmem::rfind(end, br#""id""#)?;
    let fields = [b"{", &end[start..]].concat();
    let mut fields: HashMap<String, Value> = serde_json::from_slice(&fields).ok()?;
    fields.remove("id")
}
