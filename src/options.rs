//! Options that several commands share, and the parsers of their values.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::Result;
use arenite_engine::units::{LEAST_CPUS, LEAST_MEMORY, parse_size, show_size};
use arenite_engine::{Backend, Environment, check_variable};
use clap::Args;

#[derive(Args, Clone, Copy, Default)]
pub struct LimitOptions {
    /// Memory, such as 512M or 2G
    #[arg(long, value_name = "SIZE", value_parser = parse_memory, allow_hyphen_values = true)]
    pub memory: Option<u64>,
    /// CPUs' worth of time, such as 2 or 0.5
    #[arg(long, value_name = "N", value_parser = parse_cpus, allow_hyphen_values = true)]
    pub cpus: Option<f64>,
    /// Processes and threads, together
    #[arg(long, value_name = "N", value_parser = parse_pids, allow_hyphen_values = true)]
    pub pids: Option<u32>,
}

pub fn parse_memory(text: &str) -> Result<u64, String> {
    let too_small = || format!("give at least {}, with a unit, as in 512M", show_size(LEAST_MEMORY));
    Some(parse_size(text)?).filter(|bytes| *bytes >= LEAST_MEMORY).ok_or_else(too_small)
}

pub fn parse_cpus(text: &str) -> Result<f64, String> {
    let cpus = text.trim().parse().ok().filter(|cpus| (LEAST_CPUS..=65_536.0).contains(cpus));
    cpus.ok_or_else(|| format!("write a number of CPUs from {LEAST_CPUS} up, such as 2 or 0.5"))
}

pub fn parse_pids(text: &str) -> Result<u32, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|pids| *pids > 0)
        .ok_or_else(|| "write a whole number from 1 up, such as 256".into())
}

/// `None` is `auto`.
#[derive(Clone, Copy)]
pub struct BackendChoice(pub Option<Backend>);

impl BackendChoice {
    pub fn parse(name: &str) -> Result<Self, String> {
        let name = name.trim().to_ascii_lowercase();
        match Backend::ALL.into_iter().find(|backend| backend.name() == name) {
            None if name != "auto" => {
                Err(format!("choose auto, {}", Backend::ALL.map(Backend::name).join(" or ")))
            }
            backend => Ok(Self(backend)),
        }
    }

    /// The option, else `ARENITE_BACKEND`, else `SANDBOX_BACKEND`.
    pub fn or_from_environment(option: Option<Self>) -> Result<Option<Self>> {
        let set = |name| Some((name, std::env::var_os(name).filter(|value| !value.is_empty())?));
        let (None, Some((name, value))) = (option, set("ARENITE_BACKEND").or_else(|| set("SANDBOX_BACKEND")))
        else {
            return Ok(option);
        };
        Self::parse(&value.to_string_lossy())
            .map(Some)
            .map_err(|fix| anyhow::anyhow!("{name} is {value:?}, which is no back end; {fix}"))
    }
}

/// Reads `NAME=VALUE`, and `NAME` for the caller's own value. As with `docker`, an unset one is left out.
pub fn environment(entries: &[OsString]) -> Result<Environment> {
    let mut env = Environment::new();
    for entry in entries {
        let (name, value) = split_once(entry, b'=');
        check_variable(name, value.unwrap_or_default())
            .map_err(|error| anyhow::anyhow!("{error}; write --env NAME=VALUE"))?;
        env.extend(
            value
                .map(OsStr::to_owned)
                .or_else(|| std::env::var_os(name))
                .map(|value| (name.to_owned(), value)),
        );
    }
    Ok(env)
}

/// As [`environment`], for a server, whose JSON takes only text.
pub fn text_environment(entries: &[OsString]) -> Result<BTreeMap<String, String>> {
    let text = |(name, value): (OsString, OsString)| match name.to_str().zip(value.to_str()) {
        Some((name, value)) => Ok((name.into(), value.into())),
        None => Err(anyhow::anyhow!(
            "the variable {name:?} is not UTF-8, which a server needs; encode it, as with base64"
        )),
    };
    environment(entries)?.into_iter().map(text).collect()
}

pub fn split_once(text: &OsStr, separator: u8) -> (&OsStr, Option<&OsStr>) {
    let mut parts = text.as_bytes().splitn(2, |byte| *byte == separator).map(OsStr::from_bytes);
    (parts.next().unwrap_or_default(), parts.next())
}

/// Zero means no limit.
pub fn unless_zero(duration: Option<Duration>) -> Option<Duration> {
    duration.filter(|duration| !duration.is_zero())
}
