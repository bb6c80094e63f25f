//! Options that several commands share, and the parsers of their values.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::Result;
use arenite_builder::images::DEFAULT_MAX_BYTES;
use arenite_common::units::{
    LEAST_CPUS, LEAST_DISK, LEAST_INODES, LEAST_MEMORY, parse_duration, parse_size, show_size,
};
use arenite_node::ServerDefaults;
use arenite_sandbox::{Backend, Environment, LimitRequest, Limits, check_variable};
use clap::Args;

use crate::python_start::PythonStartOptions;

#[derive(Args)]
pub struct SizeLimit {
    /// What one layer may unpack to [default: 32G]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub max_size: Option<u64>,
}

impl SizeLimit {
    pub fn bytes(&self) -> u64 {
        self.max_size.unwrap_or(DEFAULT_MAX_BYTES)
    }
}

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
    /// Disk space, such as 500M or 20G
    #[arg(long, value_name = "SIZE", value_parser = parse_disk, allow_hyphen_values = true)]
    pub disk: Option<u64>,
    /// Files and folders, together [default: one for each 8K of disk]
    #[arg(long, value_name = "N", value_parser = parse_inodes, allow_hyphen_values = true)]
    pub inodes: Option<u64>,
}

// For a sandbox whose home outlives a stop, and is limited apart.
#[derive(Args, Clone, Copy, Default)]
pub struct HomeOptions {
    /// Disk space in the home [default: as --disk if that is given, else 100G]
    #[arg(long, value_name = "SIZE", value_parser = parse_disk, allow_hyphen_values = true)]
    pub home_disk: Option<u64>,
    /// Files and folders in the home [default: as --inodes]
    #[arg(long, value_name = "N", value_parser = parse_inodes, allow_hyphen_values = true)]
    pub home_inodes: Option<u64>,
}

impl LimitOptions {
    pub fn given(&self) -> bool {
        self.memory.or(self.disk).or(self.inodes).is_some() || self.cpus.is_some() || self.pids.is_some()
    }

    pub fn over(&self, defaults: Limits, home: Option<HomeOptions>) -> Limits {
        let HomeOptions { home_disk, home_inodes } = home.unwrap_or_default();
        let request = LimitRequest {
            memory_bytes: self.memory,
            cpus: self.cpus,
            tasks: self.pids,
            disk_bytes: self.disk,
            inodes: self.inodes,
            home_disk_bytes: home_disk,
            home_inodes,
        };
        request.over(defaults)
    }
}

/// The limits of the sandboxes of `serve` and `mcp`, where no option sets them.
pub fn server_default_limits() -> Limits {
    let cores = std::thread::available_parallelism().map_or(4, usize::from).min(4);
    Limits::by_default(8 << 30, Some(cores as f64), 4096)
}

pub fn parse_disk(text: &str) -> Result<u64, String> {
    let bytes = parse_size(text)?;
    if !(LEAST_DISK..=1 << 50).contains(&bytes) {
        return Err(format!("give from {} to 1024T, with a unit, as in 20G", show_size(LEAST_DISK)));
    }
    Ok(bytes)
}

pub fn parse_inodes(text: &str) -> Result<u64, String> {
    match text.trim().parse::<u32>() {
        Ok(inodes) if u64::from(inodes) >= LEAST_INODES => Ok(inodes.into()),
        _ => Err(format!("write a whole number from {LEAST_INODES} to 4294967295")),
    }
}

pub fn parse_memory(text: &str) -> Result<u64, String> {
    let bytes = parse_size(text)?;
    if bytes < LEAST_MEMORY {
        return Err(format!("give at least {}, with a unit, as in 512M", show_size(LEAST_MEMORY)));
    }
    Ok(bytes)
}

pub fn parse_cpus(text: &str) -> Result<f64, String> {
    match text.trim().parse() {
        Ok(cpus) if (LEAST_CPUS..=65_536.0).contains(&cpus) => Ok(cpus),
        _ => Err(format!("write a number of CPUs from {LEAST_CPUS} up, such as 2 or 0.5")),
    }
}

pub fn parse_pids(text: &str) -> Result<u32, String> {
    match text.trim().parse() {
        Ok(pids @ 1..) => Ok(pids),
        _ => Err("write a whole number from 1 up, such as 256".into()),
    }
}

pub fn parse_build_timeout(text: &str) -> Result<Duration, String> {
    match parse_duration(text)? {
        Duration::ZERO => Err("give a time above zero, such as 30m".into()),
        timeout => Ok(timeout),
    }
}

#[derive(Args)]
pub struct CellOptions {
    /// How long an interrupted cell has to end, before its interpreter is restarted [default: 3s]
    #[arg(long, value_name = "DURATION", value_parser = parse_interrupt_grace)]
    interrupt_grace: Option<Duration>,
    #[command(flatten)]
    python: PythonStartOptions,
}

impl CellOptions {
    pub fn over(&self, defaults: ServerDefaults) -> Result<ServerDefaults> {
        Ok(ServerDefaults {
            python: self.python.check()?,
            interrupt_grace: self.interrupt_grace.unwrap_or(defaults.interrupt_grace),
            ..defaults
        })
    }
}

fn parse_interrupt_grace(text: &str) -> Result<Duration, String> {
    match parse_duration(text)? {
        Duration::ZERO => Err("give a time above zero, such as 30s".into()),
        grace => Ok(grace),
    }
}

/// `None` is `auto`.
#[derive(Clone, Copy)]
pub struct BackendChoice(pub Option<Backend>);

impl BackendChoice {
    pub fn parse(name: &str) -> Result<Self, String> {
        Backend::parse(name).map(Self)
    }

    /// The option, else `ARENITE_BACKEND`, else `SANDBOX_BACKEND`.
    pub fn or_from_environment(option: Option<Self>) -> Result<Option<Self>> {
        if option.is_some() {
            return Ok(option);
        }
        for name in ["ARENITE_BACKEND", "SANDBOX_BACKEND"] {
            let value = std::env::var_os(name).unwrap_or_default();
            if !value.is_empty() {
                let choice = Self::parse(&value.to_string_lossy())
                    .map_err(|fix| anyhow::anyhow!("{name} is {value:?}, which is no back end; {fix}"))?;
                return Ok(Some(choice));
            }
        }
        Ok(None)
    }
}

/// Reads `NAME=VALUE`, and `NAME` for the caller's own value. As with `docker`, an unset one is left out.
pub fn environment(entries: &[OsString]) -> Result<Environment> {
    let mut env = Environment::new();
    for entry in entries {
        let (name, value) = split_once(entry, b'=');
        check_variable(name, value.unwrap_or_default())
            .map_err(|error| anyhow::anyhow!("{error}; write --env NAME=VALUE"))?;
        if let Some(value) = value.map(OsStr::to_owned).or_else(|| std::env::var_os(name)) {
            env.insert(name.to_owned(), value);
        }
    }
    Ok(env)
}

/// As [`environment`], for a server, whose JSON takes only text.
pub fn text_environment(entries: &[OsString]) -> Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::new();
    for (name, value) in environment(entries)? {
        let (Some(name), Some(value)) = (name.to_str(), value.to_str()) else {
            anyhow::bail!(
                "the variable {name:?} is not UTF-8, which a server needs; encode it, as with base64"
            );
        };
        variables.insert(name.into(), value.into());
    }
    Ok(variables)
}

pub fn split_once(text: &OsStr, separator: u8) -> (&OsStr, Option<&OsStr>) {
    let mut parts = text.as_bytes().splitn(2, |byte| *byte == separator).map(OsStr::from_bytes);
    (parts.next().unwrap_or_default(), parts.next())
}

/// Zero means no limit.
pub fn unless_zero(duration: Option<Duration>) -> Option<Duration> {
    duration.filter(|duration| !duration.is_zero())
}
