//! Takes a tool's arguments in the forms that models and their clients really send. No I/O.
//!
//! Only what has one possible meaning is changed. The tool's own type refuses the rest, and names the field.

use arenite_common::units::parse_duration;
use serde_json::{Map, Value};

type Object = Map<String, Value>;

/// Some frameworks put all arguments inside one of these.
const WRAPPERS: [&str; 5] = ["kwargs", "arguments", "args", "params", "input"];

/// Some clients add these for their own use, or because they cannot call a tool that has no arguments.
const CLIENTS_OWN: [&str; 6] =
    ["random_string", "wait_for_previous", "tool_call_id", "session_id", "chat_input", "action"];

/// `schema` is the tool's input schema.
pub fn coerce(arguments: Object, schema: &Object) -> Object {
    let Some(Value::Object(fields)) = schema.get("properties") else {
        return without_extras(arguments);
    };
    let required = schema.get("required").and_then(Value::as_array);
    let given = unwrap(arguments);
    let mut taken = Object::new();
    let mut unknown = Object::new();
    for (name, value) in &given {
        let usual = snake_case(name);
        let is_given_twice = usual != *name && (given.contains_key(&usual) || taken.contains_key(&usual));
        let (Some(field), false) = (fields.get(&usual), is_given_twice) else {
            unknown.insert(name.clone(), value.clone());
            continue;
        };
        let is_required = required.is_some_and(|names| names.iter().any(|it| *it == usual));
        if is_required || !is_left_out(value, type_of(field)) {
            let converted = convert(&usual, value, field).unwrap_or_else(|| value.clone());
            taken.insert(usual, converted);
        }
    }
    taken.extend(without_extras(unknown));
    taken
}

fn without_extras(mut unknown: Object) -> Object {
    unknown.retain(|name, value| {
        let name = snake_case(name);
        let is_empty_wrapper =
            WRAPPERS.contains(&name.as_str()) && value.as_object().is_some_and(Map::is_empty);
        !value.is_null() && !is_empty_wrapper && !CLIENTS_OWN.contains(&name.as_str())
    });
    unknown
}

fn unwrap(arguments: Object) -> Object {
    let inner = match arguments.iter().next() {
        Some((name, inner)) if arguments.len() == 1 && WRAPPERS.contains(&name.as_str()) => inner,
        _ => return arguments,
    };
    match inner {
        Value::Object(inner) => inner.clone(),
        Value::String(text) => serde_json::from_str(text).unwrap_or(arguments),
        _ => arguments,
    }
}

/// `startLine`, `start-line` and `START_LINE` are all `start_line`.
fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    let mut follows_lower_case = false;
    for character in name.chars() {
        if follows_lower_case && character.is_ascii_uppercase() {
            snake.push('_');
        }
        follows_lower_case = character.is_ascii_lowercase();
        snake.push(if character == '-' { '_' } else { character.to_ascii_lowercase() });
    }
    snake
}

/// Without the `null` that an optional field also has.
fn type_of(field: &Value) -> &str {
    match &field["type"] {
        Value::Array(types) => types.iter().filter_map(Value::as_str).find(|name| *name != "null"),
        one => one.as_str(),
    }
    .unwrap_or_default()
}

/// A model that has to fill in every field writes an empty one.
fn is_left_out(value: &Value, wanted_type: &str) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) if wanted_type == "string" => text.is_empty(),
        Value::String(text) => {
            ["", "null", "none", "undefined"].contains(&&*text.trim().to_ascii_lowercase())
        }
        _ => false,
    }
}

/// `None` leaves the value as it is.
fn convert(name: &str, value: &Value, field: &Value) -> Option<Value> {
    match (type_of(field), value) {
        ("number", Value::String(text)) if name == "timeout" => {
            Some(parse_duration(text).ok()?.as_secs_f64().into())
        }
        ("number", Value::String(text)) => serde_json::from_str(text).ok().filter(Value::is_number),
        ("integer", Value::String(text)) => whole_number(text.trim().parse().ok()?),
        ("integer", Value::Number(number)) if number.is_f64() => whole_number(number.as_f64()?),
        ("boolean", Value::String(text)) => boolean(text),
        ("boolean", Value::Number(number)) => boolean(&number.as_f64()?.to_string()),
        ("string", Value::String(text)) if field.get("enum").is_some() => {
            Some(text.trim().to_ascii_lowercase().into())
        }
        ("string", Value::Array(words)) if name == "command" => shell_line(words),
        // A client that reads each argument as JSON if it can has done that to a name or a path.
        ("string", Value::Number(number)) if !number.is_f64() => Some(value.to_string().into()),
        ("string", Value::Bool(_)) => Some(value.to_string().into()),
        _ => None,
    }
}

fn whole_number(number: f64) -> Option<Value> {
    const LARGEST_EXACT: f64 = (1u64 << 53) as f64;
    if number.fract() == 0.0 && number.abs() <= LARGEST_EXACT { Some((number as i64).into()) } else { None }
}

fn boolean(text: &str) -> Option<Value> {
    match &*text.trim().to_ascii_lowercase() {
        "true" | "yes" | "1" => Some(true.into()),
        "false" | "no" | "0" => Some(false.into()),
        _ => None,
    }
}

/// A program and its arguments, each of which stays one word.
fn shell_line(words: &[Value]) -> Option<Value> {
    let quoted = words.iter().map(|word| Some(format!("'{}'", word.as_str()?.replace('\'', r"'\''"))));
    let quoted: Vec<_> = quoted.collect::<Option<_>>()?;
    if quoted.is_empty() { None } else { Some(quoted.join(" ").into()) }
}
