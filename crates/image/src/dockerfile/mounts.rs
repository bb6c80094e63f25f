//! The value of RUN's `--mount`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use arenite_common::units::parse_size;

use super::pattern::clean;
use super::words::Words;

#[derive(Clone, Debug)]
pub struct Mount {
    /// Absolute. A secret that is only a variable has none.
    pub target: Option<PathBuf>,
    pub is_writable: bool,
    pub owner: (u32, u32),
    pub mode: Option<u32>,
    pub kind: MountKind,
}

#[derive(Clone, Debug)]
pub enum MountKind {
    /// Without `from`, the source lies in the build's context.
    Bind {
        from: Option<String>,
        source: PathBuf,
    },
    /// With `from`, it starts out as a copy of the source.
    Cache {
        id: String,
        from: Option<String>,
        source: PathBuf,
    },
    Tmpfs {
        most_bytes: Option<u64>,
    },
    Secret {
        id: String,
        variable: Option<String>,
        is_required: bool,
    },
    /// An SSH agent that is not required, and so is left out.
    Ssh,
}

const LONGEST_TARGET: usize = 4095;

const KEYS: &str = "type from source target ro rw id sharing required size mode uid gid env";

/// Splits at the commas that lie outside double quotes.
fn split(text: &str) -> Vec<String> {
    let mut is_quoted = false;
    let is_separator = |c| {
        is_quoted ^= c == '"';
        c == ',' && !is_quoted
    };
    text.split(is_separator).map(|field| field.trim_matches('"').into()).collect()
}

/// Each value as it was written, under its key's usual name.
pub(super) fn fields(text: &str) -> Result<BTreeMap<&'static str, String>, String> {
    let mut fields = BTreeMap::new();
    for field in split(text) {
        let (key, value) = match field.split_once('=') {
            Some((key, value)) => (key.to_ascii_lowercase(), Some(value)),
            None => (field.to_ascii_lowercase(), None),
        };
        let usual = match key.as_str() {
            "src" => "source",
            "dst" | "destination" => "target",
            "readonly" => "ro",
            "readwrite" => "rw",
            other => {
                KEYS.split(' ').find(|known| *known == other).ok_or(format!("--mount has no key {key:?}"))?
            }
        };
        if value.is_none() && !matches!(usual, "ro" | "rw" | "required") {
            return Err(format!("--mount lacks a value for {key}"));
        }
        fields.insert(usual, value.unwrap_or("true").into());
    }
    Ok(fields)
}

struct Values(BTreeMap<&'static str, String>);

impl Values {
    fn text(&self, key: &str) -> Option<String> {
        self.0.get(key).filter(|value| !value.is_empty()).cloned()
    }

    fn parsed<T>(&self, key: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, String> {
        let Some(text) = self.0.get(key) else { return Ok(None) };
        parse(text).map(Some).ok_or_else(|| format!("--mount cannot have {key}={text:.80}"))
    }

    fn switch(&self, key: &str) -> Result<Option<bool>, String> {
        self.parsed(key, |text| match text.to_ascii_lowercase().as_str() {
            "1" | "t" | "true" => Some(true),
            "0" | "f" | "false" => Some(false),
            _ => None,
        })
    }

    fn id(&self, key: &str) -> Result<u32, String> {
        let id = self.parsed(key, |text| text.parse::<u32>().ok())?;
        Ok(id.unwrap_or(0))
    }

    fn refuse(&self, kind: &str, keys: &[&str]) -> Result<(), String> {
        match keys.iter().find(|key| self.0.contains_key(**key)) {
            Some(key) => Err(format!("a mount of the type {kind} has no {key}")),
            None => Ok(()),
        }
    }
}

fn base_name(path: &str) -> String {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default().into()
}

impl Mount {
    pub(super) fn parse(text: &str, words: &Words<'_>, workdir: &Path) -> Result<Self, String> {
        let mut values = Values(fields(text)?);
        for (key, value) in &mut values.0 {
            // The plan has gone by this one as it was written.
            if *key != "from" {
                *value = words.one(value)?;
            }
        }
        let name = values.text("type").unwrap_or("bind".into()).to_ascii_lowercase();
        let mut target = values.text("target");
        let from = values.text("from");
        let source = PathBuf::from(clean(&format!("/{}", values.text("source").unwrap_or_default())));
        let is_required = values.switch("required")? == Some(true);
        let kind = match name.as_str() {
            "bind" => {
                values.refuse(&name, &["sharing", "required", "size", "mode", "uid", "gid"])?;
                MountKind::Bind { from, source }
            }
            "cache" => {
                values.refuse(&name, &["required", "size"])?;
                let is_known = |text: &str| ["shared", "private", "locked"].contains(&&*text.to_lowercase());
                values.parsed("sharing", |text| is_known(text).then_some(()))?;
                let id = values.text("id").unwrap_or_else(|| clean(target.as_deref().unwrap_or_default()));
                MountKind::Cache { id, from, source }
            }
            "tmpfs" => {
                values.refuse(&name, &["sharing", "required", "mode", "uid", "gid"])?;
                let most_bytes = values.parsed("size", |text| parse_size(text).ok())?;
                MountKind::Tmpfs { most_bytes: most_bytes.filter(|bytes| *bytes > 0) }
            }
            "secret" => {
                values.refuse(&name, &["from", "sharing", "size"])?;
                let id = values.text("source").or(values.text("id")).or(target.as_deref().map(base_name));
                let id = id.ok_or("a secret's mount needs an id or a target")?;
                let variable = values.text("env");
                if variable.is_none() && target.is_none() {
                    target = Some(format!("/run/secrets/{}", base_name(&id)));
                }
                MountKind::Secret { id, variable, is_required }
            }
            "ssh" if is_required => {
                return Err("a build gets no SSH agent; pass a key with --mount=type=secret".into());
            }
            "ssh" => MountKind::Ssh,
            _ => {
                return Err(format!(
                    "--mount has no type {name:?}; it has bind, cache, secret, ssh and tmpfs"
                ));
            }
        };
        let target = target.map(|target| PathBuf::from(clean(&workdir.join(target).to_string_lossy())));
        let has_place = target.as_ref().is_some_and(|target| target.parent().is_some());
        if !has_place && (target.is_some() || !matches!(kind, MountKind::Secret { .. } | MountKind::Ssh)) {
            return Err("--mount needs a target other than /".into());
        }
        if target.as_ref().is_some_and(|target| target.as_os_str().len() > LONGEST_TARGET) {
            return Err(format!("a mount's target has over {LONGEST_TARGET} bytes"));
        }
        let asked = values.switch("rw")?.or(values.switch("ro")?.map(|is_read_only| !is_read_only));
        Ok(Self {
            target,
            is_writable: match kind {
                MountKind::Bind { .. } => asked == Some(true),
                MountKind::Cache { .. } | MountKind::Tmpfs { .. } => asked != Some(false),
                MountKind::Secret { .. } | MountKind::Ssh => false,
            },
            owner: (values.id("uid")?, values.id("gid")?),
            mode: values.parsed("mode", |text| u32::from_str_radix(text, 8).ok().map(|mode| mode & 0o777))?,
            kind,
        })
    }
}
