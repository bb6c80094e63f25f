//! What one line of a batch asks for. No I/O.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use arenite_common::units::{parse_duration, parse_size};
use arenite_project::oneshot::{Job, Source};
use arenite_sandbox::{Language, check_variable};
use base64::Engine;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::conduct::{Conduct, Stdin};
use crate::options::{self, LimitOptions};
use crate::run::options::{Options, SCRIPT_TIMEOUT};

const FIELDS: &str = "id, code, lang, command, args, stdin, files, env, timeout, cpu_time, max_output, memory, cpus, pids, disk, \
                      inodes and meta";

/// What comes back in the job's report as it was given.
#[derive(serde::Serialize)]
pub struct Label {
    id: Box<RawValue>,
    pub line: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    meta: Option<Box<RawValue>>,
}

impl Label {
    pub fn of_line(line: u64) -> Self {
        Self { id: serde_json::value::to_raw_value(&line).unwrap_or_default(), line, meta: None }
    }
}

fn at_column(error: &serde_json::Error) -> String {
    error.to_string().replace("at line 1 column", "at column")
}

/// The error names the field.
pub fn read(text: &[u8], label: &mut Label, job: &mut Job, options: &Options) -> Result<Conduct, String> {
    let given: BTreeMap<String, Box<RawValue>> =
        serde_json::from_slice(text).map_err(|error| match text {
            _ if str::from_utf8(text).is_err() => "it is not UTF-8; save the file as that".into(),
            [b'[', ..] => {
                "it is not a JSON object; write one job a line, as `jq -c '.[]'` does for a list".into()
            }
            _ if error.is_data() => "it is not a JSON object; write one job a line".into(),
            _ => format!("it is not JSON ({}); write each job as an object, on one line", at_column(&error)),
        })?;
    let mut others = Vec::new();
    for (name, value) in given.into_iter().filter(|(_, value)| value.get() != "null") {
        match name.trim().to_ascii_lowercase().as_str() {
            "id" => label.id = value,
            "meta" => label.meta = Some(value),
            _ => others.push((name, value)),
        }
    }
    let parse = |(name, value): (String, Box<RawValue>)| match serde_json::from_str(value.get()) {
        Ok(value) => Ok((name, value)),
        Err(error) => Err(format!("invalid {name:.100}: {}", at_column(&error))),
    };
    let mut fields = Map::new();
    flatten(others.into_iter().map(parse).collect::<Result<_, _>>()?, &mut fields);
    let mut entry = Entry {
        conduct: options.conduct(),
        language: options.lang,
        timeout: options.timeout,
        ..Entry::default()
    };
    (entry.conduct.stdin, entry.conduct.collect, entry.conduct.warn) = (Stdin::Empty, true, false);
    for (name, value) in fields {
        entry.take(&name, value, job).map_err(|fix| format!("invalid {name:.100}: {fix}"))?;
    }
    let Entry { conduct, code, command, arguments, language, timeout, limits } = entry;
    (job.source, job.arguments) = match (code, command) {
        (Some(code), None) => {
            (Some(Source::stream(code.as_slice(), language).map_err(|error| error.message)?), Vec::new())
        }
        (None, Some(command)) => (None, command.into_iter().map(Into::into).collect()),
        _ => return Err("give either code or command".into()),
    };
    job.arguments.extend(arguments.into_iter().map(Into::into));
    job.sandbox.limits = limits.over(job.sandbox.limits, None);
    // One job that hangs must not hold the batch for ever.
    Ok(Conduct { timeout: options::unless_zero(timeout.or(Some(SCRIPT_TIMEOUT))), ..conduct })
}

/// The limits may also stand together, under `limits`.
fn flatten(given: Map<String, Value>, fields: &mut Map<String, Value>) {
    for (name, value) in given {
        match (name.trim().to_ascii_lowercase().replace('-', "_"), value) {
            (_, Value::Null) => {}
            (name, Value::Object(limits)) if name == "limits" => flatten(limits, fields),
            (name, value) => drop(fields.insert(name, value)),
        }
    }
}

#[derive(Default)]
struct Entry {
    conduct: Conduct,
    code: Option<Vec<u8>>,
    command: Option<Vec<String>>,
    arguments: Vec<String>,
    language: Option<Language>,
    timeout: Option<std::time::Duration>,
    limits: LimitOptions,
}

impl Entry {
    fn take(&mut self, name: &str, value: Value, job: &mut Job) -> Result<(), String> {
        match name {
            "code" => self.code = Some(bytes(value)?),
            "lang" | "language" => {
                self.language =
                    Some(Language::named(&scalar(value)?).ok_or("choose python, javascript or bash")?)
            }
            "command" if value.is_string() => {
                self.command = Some(vec!["sh".into(), "-c".into(), scalar(value)?, "sh".into()])
            }
            "command" => {
                self.command =
                    Some(Some(words(value)?).filter(|words| !words.is_empty()).ok_or("name a program")?)
            }
            "args" => self.arguments = words(value)?,
            "stdin" => self.conduct.stdin = Stdin::Given(bytes(value)?),
            "files" => {
                for (name, content) in object(value)? {
                    job.files.push((
                        within_workspace(&name)?,
                        bytes(content).map_err(|fix| format!("{name:?}: {fix}"))?,
                    ));
                }
            }
            "env" => {
                for (name, value) in object(value)? {
                    let value = scalar(value)?;
                    check_variable(name.as_ref(), value.as_ref()).map_err(|error| error.message)?;
                    job.sandbox.env.insert(name.into(), value.into());
                }
            }
            "timeout" => self.timeout = Some(parse_duration(&scalar(value)?)?),
            "cpu_time" => {
                self.conduct.cpu_time = options::unless_zero(Some(parse_duration(&scalar(value)?)?))
            }
            "max_output" => self.conduct.max_output = Some(parse_size(&scalar(value)?)?),
            "memory" => self.limits.memory = Some(options::parse_memory(&scalar(value)?)?),
            "cpus" => self.limits.cpus = Some(options::parse_cpus(&scalar(value)?)?),
            "pids" => self.limits.pids = Some(options::parse_pids(&scalar(value)?)?),
            "disk" => self.limits.disk = Some(options::parse_disk(&scalar(value)?)?),
            "inodes" => self.limits.inodes = Some(options::parse_inodes(&scalar(value)?)?),
            _ => return Err(format!("a job has no such field, only {FIELDS}; put your own under meta")),
        }
        Ok(())
    }
}

fn scalar(value: Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err("write a string or a number".into()),
    }
}

fn words(value: Value) -> Result<Vec<String>, String> {
    if let Value::Array(words) = value {
        words.into_iter().map(scalar).collect()
    } else {
        Err("write a list of strings".into())
    }
}

fn object(value: Value) -> Result<Map<String, Value>, String> {
    if let Value::Object(object) = value {
        Ok(object)
    } else {
        Err("write an object, with a value for each name".into())
    }
}

fn bytes(value: Value) -> Result<Vec<u8>, String> {
    if let Value::String(text) = value {
        return Ok(text.into_bytes());
    }
    let encoded =
        value.get("base64").and_then(Value::as_str).ok_or(r#"write a string, or {"base64": "..."}"#)?;
    base64::engine::general_purpose::STANDARD.decode(encoded).map_err(|_| "it is not valid base64".into())
}

fn within_workspace(name: &str) -> Result<PathBuf, String> {
    let path = Path::new(name).strip_prefix("/workspace").unwrap_or(name.as_ref());
    let is_inside = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if is_inside && path.file_name().is_some() && !name.ends_with('/') {
        Ok(path.into())
    } else {
        Err(format!("{name:?} is not a file within the workspace"))
    }
}
