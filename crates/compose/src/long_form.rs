//! Rewrites a service's short forms as long ones, and its paths from its own file's folder. Only then can two
//! definitions of a service be merged. What has a wrong type is left for its reader to refuse.

use crate::inputs::Scope;
use crate::paths::join;
use crate::yaml::{Map, Value, known_keys};

/// The lists that a later definition replaces. It adds to any other.
const REPLACED_LISTS: [&str; 3] = ["command", "entrypoint", "test"];

pub fn merge(base: &mut Map, over: Map) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Map(base)), Value::Map(over)) => merge(base, over),
            (Some(Value::Map(_)), Value::Null) => {}
            (Some(Value::List(base)), Value::List(over)) if !REPLACED_LISTS.contains(&key.as_str()) => {
                base.extend(over);
            }
            (_, value) => {
                base.insert(key, value);
            }
        }
    }
}

pub fn rewrite(service: Value, folder: &str, scope: &Scope) -> Result<Map, String> {
    let mut service = known_keys(service)?;
    for (key, value) in &mut service {
        let short = std::mem::take(value);
        let long = match (key.as_str(), short) {
            (_, Value::Null) => Ok(Value::Null),
            ("environment" | "labels", short) => pairs(short),
            ("depends_on" | "networks", short) => sections(short),
            ("build", short) => build(short, folder, scope),
            ("env_file", short) => env_files(short, folder, scope),
            ("volumes", short) => volumes(short, folder, scope),
            (_, other) => Ok(other),
        };
        *value = long.map_err(|why| format!("{key}: {why}"))?;
    }
    Ok(service)
}

/// A build with no context has its project's folder. That must not override the context of an earlier definition.
pub fn add_default_context(service: &mut Map, folder: &str) {
    if let Some(Value::Map(build)) = service.get_mut("build") {
        build.entry("context".into()).or_insert(Value::Text(folder.into()));
    }
}

pub fn is_url(path: &str) -> bool {
    path.contains("://") || path.starts_with("git@")
}

fn resolve(path: &str, folder: &str, scope: &Scope) -> Result<Value, String> {
    if is_url(path) {
        return Ok(Value::Text(path.into()));
    }
    if path == "~" || path.starts_with("~/") {
        let home = scope.get("HOME").ok_or("`~` needs the variable HOME")?;
        scope.inputs.budget.spend(home.len())?;
        return Ok(Value::Text(join(home, path[1..].trim_start_matches('/'))));
    }
    scope.inputs.budget.spend(folder.len())?;
    Ok(Value::Text(join(folder, path)))
}

fn resolve_key(map: &mut Map, key: &str, folder: &str, scope: &Scope) -> Result<(), String> {
    if let Some(Value::Text(path)) = map.get(key) {
        let path = resolve(path, folder, scope)?;
        map.insert(key.into(), path);
    }
    Ok(())
}

/// `[NAME=VALUE, NAME]` becomes a mapping.
fn pairs(short: Value) -> Result<Value, String> {
    let Value::List(items) = short else { return Ok(short) };
    let mut map = Map::new();
    for item in &items {
        let text = item.text().ok_or("write each item as NAME=VALUE, in quotes if it has a colon")?;
        match text.split_once('=') {
            Some((name, value)) => map.insert(name.into(), Value::Text(value.into())),
            None => map.insert(text.into(), Value::Null),
        };
    }
    Ok(Value::Map(map))
}

/// `[NAME]` becomes a mapping from each name to no options.
fn sections(short: Value) -> Result<Value, String> {
    let Value::List(items) = short else { return Ok(short) };
    let mut map = Map::new();
    for item in &items {
        map.insert(item.text().ok_or("write a list of names, or a mapping")?.into(), Value::Null);
    }
    Ok(Value::Map(map))
}

fn build(short: Value, folder: &str, scope: &Scope) -> Result<Value, String> {
    let mut build = match short {
        Value::Text(_) => Map::from([("context".into(), short)]),
        other => known_keys(other)?,
    };
    resolve_key(&mut build, "context", folder, scope)?;
    if let Some(args) = build.get_mut("args") {
        *args = pairs(std::mem::take(args))?;
    }
    Ok(Value::Map(build))
}

fn env_files(short: Value, folder: &str, scope: &Scope) -> Result<Value, String> {
    let mut files = Vec::new();
    for item in short.into_list() {
        let mut file = match item {
            Value::Text(_) => Map::from([("path".into(), item)]),
            other => known_keys(other)?,
        };
        resolve_key(&mut file, "path", folder, scope)?;
        files.push(Value::Map(file));
    }
    Ok(Value::List(files))
}

/// A mapping by each volume's target, which is what tells two volumes apart. Each is a list of its definitions, of
/// which the last counts.
fn volumes(short: Value, folder: &str, scope: &Scope) -> Result<Value, String> {
    let mut by_target = Map::new();
    for item in short.into_list() {
        let mut volume = known_keys(match item {
            Value::Text(text) => volume(&text)?,
            long => long,
        })?;
        if volume.get("type").and_then(Value::text).is_some_and(|kind| kind.eq_ignore_ascii_case("bind")) {
            resolve_key(&mut volume, "source", folder, scope)?;
        }
        let Some(Value::Text(target)) = volume.remove("target") else {
            return Err("one has no target".into());
        };
        by_target.insert(join(".", &target), Value::List(vec![Value::Map(volume)]));
    }
    Ok(Value::Map(by_target))
}

fn volume(short: &str) -> Result<Value, String> {
    let text = |text: &str| Value::Text(text.into());
    let (source, target, options) = match short.split(':').collect::<Vec<_>>()[..] {
        [target] => return Ok(Value::map_of([("type", text("volume")), ("target", text(target))])),
        [source, target] => (source, target, "rw"),
        [source, target, options] => (source, target, options),
        _ => return Err(format!("write {short:?} as SOURCE:TARGET or SOURCE:TARGET:ro")),
    };
    let (mut is_read_only, mut has_nocopy) = (false, false);
    for option in options.to_ascii_lowercase().split(',') {
        match option {
            "ro" => is_read_only = true,
            "nocopy" => has_nocopy = true,
            // These are for SELinux, and for Docker on a Mac.
            "rw" | "z" | "cached" | "delegated" | "consistent" => {}
            _ => return Err(format!("the option {option:?} is not supported")),
        }
    }
    Ok(Value::map_of([
        ("type", text(if source.starts_with(['.', '/', '~']) { "bind" } else { "volume" })),
        ("source", text(source)),
        ("target", text(target)),
        ("read_only", text(&is_read_only.to_string())),
        ("volume", if has_nocopy { Value::map_of([("nocopy", text("true"))]) } else { Value::Null }),
    ]))
}
