//! Loads compose files into one project: with their variables, `include`, `extends`, profiles and `env_file`.

use std::collections::{BTreeMap, BTreeSet};

use crate::env_file::{self, Format};
use crate::fields::Fields;
use crate::inputs::{Inputs, Scope};
use crate::long_form::{self, add_default_context, merge};
use crate::paths::{folder_of, join};
use crate::substitution::substitute_all;
use crate::yaml::{self, Map, Value, known_keys};

/// Of `include` and of `extends`. This also ends a circle.
const DEEPEST: usize = 16;

const NAME_VARIABLE: &str = "COMPOSE_PROJECT_NAME";

#[derive(Default)]
pub struct Project {
    /// The files' own `name`.
    pub name: Option<String>,
    /// Each is a mapping, in long form, whose variables all have their values.
    pub services: Map,
    /// The services that no active profile has.
    pub disabled: BTreeSet<String>,
    pub networks: Map,
    pub volumes: Map,
}

/// Files that are merged, and that share a folder and variables.
struct Source {
    files: Vec<String>,
    folder: String,
    /// In place of the folder's `.env`.
    env_files: Vec<String>,
}

pub fn load<'a>(inputs: &'a Inputs<'a>) -> Result<Project, String> {
    let request = inputs.request;
    let normalised = |paths: &[String]| paths.iter().map(|path| join(".", path)).collect::<Vec<_>>();
    let files = normalised(&request.compose_files);
    let folder = folder_of(files.first().ok_or("compose_files names no file")?);
    let mut scope = Scope { inputs, defaults: BTreeMap::new() };
    if let Some(name) = &request.name {
        scope.defaults.insert(NAME_VARIABLE.into(), name.clone());
    }
    load_source(Source { files, folder, env_files: normalised(&request.env_files) }, scope, 0)
}

fn add_env_files(source: &Source, scope: &mut Scope) -> Result<(), String> {
    let mut variables = BTreeMap::new();
    for path in &source.env_files {
        env_file::read(path, &scope.inputs.required_file(path)?, Format::Usual, scope, &mut variables)?;
    }
    let usual = join(&source.folder, ".env");
    if source.env_files.is_empty()
        && let Some(text) = scope.inputs.file(&usual)?
    {
        env_file::read(&usual, &text, Format::Usual, scope, &mut variables)?;
    }
    // Those of the including project win.
    variables.append(&mut scope.defaults);
    scope.defaults = variables;
    Ok(())
}

/// A file's top-level keys, with the variables substituted.
fn read_file(path: &str, scope: &Scope) -> Result<Value, String> {
    let text = scope.inputs.required_file(path)?;
    let read = || {
        let mut document = Value::Map(known_keys(yaml::parse(&text, &scope.inputs.budget)?)?);
        substitute_all(&mut document, scope)?;
        Ok(document)
    };
    read().map_err(|why: String| format!("cannot use {path:?}: {why}"))
}

/// The file's `name`, which its other values may use as a variable.
fn read_name(path: &str, scope: &Scope) -> Option<String> {
    let text = scope.inputs.file(path).ok()??;
    let mut name = known_keys(yaml::parse(&text, &scope.inputs.budget).ok()?).ok()?.remove("name")?;
    substitute_all(&mut name, scope).ok()?;
    name.text().map(String::from)
}

fn load_source(source: Source, mut scope: Scope, depth: usize) -> Result<Project, String> {
    if depth > DEEPEST {
        return Err(format!("files include each other in a circle, or over {DEEPEST} deep"));
    }
    add_env_files(&source, &mut scope)?;
    let (mut project, mut includes) = (Project::default(), Vec::new());
    if depth == 0 {
        let own_name = source.files.iter().rev().find_map(|path| read_name(path, &scope));
        let folder_name = source.folder.rsplit('/').next().map(String::from);
        project.name = scope.defaults.get(NAME_VARIABLE).cloned().or(own_name).or(folder_name);
        scope.defaults.insert(NAME_VARIABLE.into(), project.name.clone().unwrap_or_default());
    }
    for path in &source.files {
        let mut file = Fields::new(String::new(), read_file(path, &scope)?, &scope.inputs.report);
        // What a service uses of the last two is refused there.
        file.ignore(&["version", "name", "secrets", "configs"]);
        includes.extend(file.take("include").unwrap_or_default().into_list());
        merge(&mut project.networks, file.entries("networks"));
        merge(&mut project.volumes, file.entries("volumes"));
        let written = file.entries("services");
        let mut services = Map::new();
        for name in written.keys() {
            let service = extended(name, &written, &source.folder, &scope, 0)?;
            services.insert(name.clone(), Value::Map(service));
        }
        merge(&mut project.services, services);
    }
    for (name, service) in std::mem::take(&mut project.services) {
        let Value::Map(mut service) = service else { continue };
        if !is_enabled(service.remove("profiles").unwrap_or_default(), &scope) {
            project.disabled.insert(name);
            continue;
        }
        add_default_context(&mut service, &source.folder);
        fill_in_variables(&name, &mut service, &scope)?;
        project.services.insert(name, Value::Map(service));
    }
    for include in includes {
        let included = included_source(include, &source.folder, &scope)?;
        scope
            .inputs
            .budget
            .spend(scope.defaults.iter().map(|(name, value)| name.len() + value.len()).sum())?;
        let other = load_source(included, scope.clone(), depth + 1)?;
        project.disabled.extend(other.disabled);
        add_included("services", &mut project.services, other.services)?;
        add_included("networks", &mut project.networks, other.networks)?;
        add_included("volumes", &mut project.volumes, other.volumes)?;
    }
    Ok(project)
}

fn is_enabled(profiles: Value, scope: &Scope) -> bool {
    let profiles = profiles.into_list();
    if profiles.is_empty() {
        return true;
    }
    let mut active: Vec<&str> = scope.inputs.request.profiles.iter().map(String::as_str).collect();
    if active.is_empty() {
        active.extend(scope.get("COMPOSE_PROFILES").unwrap_or_default().split(',').map(str::trim));
    }
    active.contains(&"*") || profiles.iter().filter_map(Value::text).any(|profile| active.contains(&profile))
}

fn included_source(include: Value, folder: &str, scope: &Scope) -> Result<Source, String> {
    let include = if include.text().is_some() { Value::map_of([("path", include)]) } else { include };
    let mut fields = Fields::new("include".into(), include, &scope.inputs.report);
    let mut paths = |key: &str| -> Result<Vec<String>, String> {
        let written = fields.texts(key);
        scope.inputs.budget.spend(written.len().saturating_mul(folder.len()))?;
        Ok(written.iter().map(|path| join(folder, path)).collect())
    };
    let (files, env_files, own_folder) =
        (paths("path")?, paths("env_file")?, paths("project_directory")?.pop());
    let usual_folder = folder_of(files.first().ok_or("include: an entry has no path")?);
    Ok(Source { files, env_files, folder: own_folder.unwrap_or(usual_folder) })
}

fn add_included(kind: &str, own: &mut Map, included: Map) -> Result<(), String> {
    for (name, definition) in included {
        if own.get(&name).is_some_and(|existing| *existing != definition) {
            return Err(format!("{kind}.{name}: an included file defines it differently"));
        }
        own.insert(name, definition);
    }
    Ok(())
}

/// The service `name` of a file's `services`, in long form, merged over the one that it extends.
fn extended(name: &str, services: &Map, folder: &str, scope: &Scope, depth: usize) -> Result<Map, String> {
    let path = format!("services.{name}.extends");
    if depth > DEEPEST {
        return Err(format!("{path}: services extend each other in a circle, or over {DEEPEST} deep"));
    }
    let written = services.get(name).ok_or_else(|| format!("extends: there is no service {name:?}"))?;
    // The folder may become its build's context.
    scope.inputs.budget.spend(written.bytes() + folder.len())?;
    let mut service = long_form::rewrite(written.clone(), folder, scope)
        .map_err(|why| format!("services.{name}: {why}"))?;
    let extends = match service.remove("extends") {
        None | Some(Value::Null) => return Ok(service),
        Some(name @ Value::Text(_)) => Value::map_of([("service", name)]),
        Some(long) => long,
    };
    let mut extends = Fields::new(path.clone(), extends, &scope.inputs.report);
    let file = extends.text("file");
    let base_name = extends.text("service").ok_or_else(|| format!("{path}: name a service"))?;
    let mut base = match file {
        None => extended(&base_name, services, folder, scope, depth + 1)?,
        Some(file) => {
            let file = join(folder, &file);
            let mut other = Fields::new(String::new(), read_file(&file, scope)?, &scope.inputs.report);
            let services = other.entries("services");
            other.ignore_the_rest();
            let mut base = extended(&base_name, &services, &folder_of(&file), scope, depth + 1)?;
            add_default_context(&mut base, &folder_of(&file));
            base
        }
    };
    merge(&mut base, service);
    Ok(base)
}

/// A name without a value takes that of the project's variable, or else is left out.
fn inherit(variables: &mut Map, scope: &Scope) -> Result<(), String> {
    for (name, value) in variables.iter_mut() {
        if *value == Value::Null
            && let Some(own) = scope.get(name)
        {
            scope.inputs.budget.spend(own.len())?;
            *value = Value::Text(own.into());
        }
    }
    variables.retain(|_, value| *value != Value::Null);
    Ok(())
}

/// Moves each `env_file` into `environment`, and gives values to the names that have none.
fn fill_in_variables(name: &str, service: &mut Map, scope: &Scope) -> Result<(), String> {
    let mut from_files = BTreeMap::new();
    for file in service.remove("env_file").unwrap_or_default().into_list() {
        let mut fields = Fields::new(format!("services.{name}.env_file"), file, &scope.inputs.report);
        let path = fields.text("path").unwrap_or_default();
        let format = fields.parsed("format", |format| {
            if format.eq_ignore_ascii_case("raw") {
                Ok(Format::Raw)
            } else {
                Err("write raw, or leave it out".into())
            }
        });
        let is_required = fields.flag("required").unwrap_or(true);
        match scope.inputs.file(&path)? {
            Some(text) => {
                env_file::read(&path, &text, format.unwrap_or(Format::Usual), scope, &mut from_files)?
            }
            None if is_required => {
                return Err(format!("services.{name}.env_file: there is no file {path:?}"));
            }
            None => {}
        }
    }
    let environment = service.entry("environment".into()).or_default();
    if *environment == Value::Null {
        *environment = Value::Map(Map::new());
    }
    if let Value::Map(environment) = environment {
        for (name, value) in from_files {
            environment.entry(name).or_insert(Value::Text(value));
        }
        inherit(environment, scope)?;
    }
    if let Some(Value::Map(build)) = service.get_mut("build")
        && let Some(Value::Map(args)) = build.get_mut("args")
    {
        inherit(args, scope)?;
    }
    Ok(())
}
