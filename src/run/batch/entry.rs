//! What one line of a batch asks for. No I/O.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use arenite_common::python_json;
use arenite_node::VolumeRequest;
use arenite_project::oneshot::{DiffTarget, Job, Source};
use arenite_sandbox::check_variable;
use base64::Engine;
use clap::FromArgMatches;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::options::{LimitOptions, unless_zero};
use crate::run::job::{RunOptions, Stdin};
use crate::run::options::{JobOptions, SCRIPT_TIMEOUT};
use crate::settings;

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

/// The JSON parser sees one line at a time, so its own line number would mislead.
fn at_column(error: &serde_json::Error) -> String {
    error.to_string().replace("at line 1 column", "at column")
}

/// Fills in `job`. The error names the field.
pub fn apply(fields: Map<String, Value>, job: &mut Job, defaults: JobOptions) -> Result<RunOptions, String> {
    let mut entry = Entry {
        // The batch's limits are in `job` already.
        options: JobOptions { limits: LimitOptions::default(), ..defaults },
        stdin: Stdin::Empty,
        code: None,
        command: None,
        arguments: Vec::new(),
    };
    for (name, value) in fields {
        entry.set(&name, value, job).map_err(|fix| format!("invalid {name:.100}: {fix}"))?;
    }
    let Entry { options, stdin, code, command, arguments } = entry;
    match (code, command) {
        (Some(code), None) => {
            job.source = Some(Source::stream(code.as_slice(), options.lang).map_err(|error| error.message)?);
        }
        (None, Some(command)) => job.arguments = command.into_iter().map(Into::into).collect(),
        _ => return Err("give either code or command".into()),
    }
    job.arguments.extend(arguments.into_iter().map(Into::into));
    job.sandbox.limits = options.limits.over(job.sandbox.limits, None);
    job.python.cold |= options.stack.is_some();
    Ok(RunOptions {
        stdin,
        terminal: false,
        stack_bytes: options.stack,
        // One job that hangs must not hold the batch for ever.
        timeout: unless_zero(options.timeout.or(Some(SCRIPT_TIMEOUT))),
        cpu_time: unless_zero(options.cpu_time),
        max_output: options.max_output,
        collect: true,
        warn: false,
        ports: Vec::new(),
    })
}

/// Moves `id` and `meta` to the label, and returns the other fields.
pub fn read_fields(text: &[u8], label: &mut Label) -> Result<Map<String, Value>, String> {
    let text = &python_json::with_standard_numbers(text);
    let given: BTreeMap<String, Box<RawValue>> =
        serde_json::from_slice(text).map_err(|error| why_not_a_job(text, &error))?;
    let mut others = Vec::new();
    for (name, value) in given {
        match name.trim().to_ascii_lowercase().as_str() {
            _ if value.get() == "null" => {}
            "id" => label.id = value,
            "meta" => label.meta = Some(value),
            _ => others.push((name, value)),
        }
    }
    let mut parsed = Map::new();
    for (name, value) in others {
        let value = serde_json::from_slice(&python_json::with_whole_characters(value.get().as_bytes()))
            .map_err(|error| format!("invalid {name:.100}: {}", at_column(&error)))?;
        parsed.insert(name, value);
    }
    let mut fields = Map::new();
    flatten(parsed, &mut fields);
    Ok(fields)
}

fn why_not_a_job(text: &[u8], error: &serde_json::Error) -> String {
    if str::from_utf8(text).is_err() {
        "it is not UTF-8; save the file as that".into()
    } else if text.starts_with(b"[") {
        "it is not a JSON object; write one job a line, as `jq -c '.[]'` does for a list".into()
    } else if error.is_data() {
        "it is not a JSON object; write one job a line".into()
    } else {
        format!("it is not JSON ({}); write each job as an object, on one line", at_column(error))
    }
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

struct Entry {
    options: JobOptions,
    stdin: Stdin,
    code: Option<Vec<u8>>,
    command: Option<Vec<String>>,
    arguments: Vec<String>,
}

impl Entry {
    fn set(&mut self, name: &str, value: Value, job: &mut Job) -> Result<(), String> {
        match name {
            "code" => self.code = Some(bytes(value)?),
            "command" => self.command = Some(command(value)?),
            "args" => self.arguments = words(value)?,
            "stdin" => self.stdin = Stdin::Given(bytes(value)?),
            "files" => {
                for (name, content) in object(value)? {
                    job.files.push((
                        in_working_folder(&name)?,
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
            "diff" => {
                if value.as_bool().ok_or("write true or false")? {
                    job.diff = Some(DiffTarget::Report);
                }
            }
            "language" => self.set_option("lang", value)?,
            _ => self.set_option(name, value)?,
        }
        Ok(())
    }

    /// For a field that is also an option of `run`.
    fn set_option(&mut self, name: &str, value: Value) -> Result<(), String> {
        let parser = settings::parser::<JobOptions>();
        let Some(option) = settings::find(&parser, name) else {
            let options: Vec<_> =
                parser.get_arguments().map(|it| settings::name(it).replace('-', "_")).collect();
            return Err(format!(
                "a job has no such field, only id, code, command, args, stdin, files, env, from, volumes, diff, {} and meta; put your own under meta",
                options.join(", ")
            ));
        };
        let matches = settings::parse(&parser, option, &scalar(value)?)?;
        self.options.update_from_arg_matches(&matches).map_err(|error| error.to_string())
    }
}

/// Each is written as for `--volume`.
pub fn volumes(value: Value) -> Result<Vec<VolumeRequest>, String> {
    let texts = if value.is_string() { vec![scalar(value)?] } else { words(value)? };
    texts.iter().map(|text| VolumeRequest::parse(text).map_err(|error| error.message)).collect()
}

fn command(value: Value) -> Result<Vec<String>, String> {
    if let Value::String(script) = value {
        return Ok(vec!["sh".into(), "-c".into(), script, "sh".into()]);
    }
    let words = words(value)?;
    if words.is_empty() {
        return Err("name a program".into());
    }
    Ok(words)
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

fn in_working_folder(name: &str) -> Result<PathBuf, String> {
    let path = Path::new(name).strip_prefix("/workspace").unwrap_or(name.as_ref());
    let is_inside = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if is_inside && path.file_name().is_some() && !name.ends_with('/') {
        Ok(path.into())
    } else {
        Err(format!("{name:?} is not a file within the working folder"))
    }
}
