//! Options that several commands share, and the parsers of their values.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::Result;
use arenite_common::units::{LEAST_CPUS, LEAST_DISK, LEAST_INODES, LEAST_MEMORY, parse_size, show_size};
use arenite_sandbox::{Backend, Environment, LimitRequest, Limits, check_variable};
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

pub fn parse_disk(text: &str) -> Result<u64, String> {
    let unfit = || format!("give from {} to 1024T, with a unit, as in 20G", show_size(LEAST_DISK));
    Some(parse_size(text)?).filter(|bytes| (LEAST_DISK..=1 << 50).contains(bytes)).ok_or_else(unfit)
}

pub fn parse_inodes(text: &str) -> Result<u64, String> {
    let inodes = text.trim().parse::<u32>().ok().map(u64::from).filter(|inodes| *inodes >= LEAST_INODES);
    inodes.ok_or_else(|| format!("write a whole number from {LEAST_INODES} to 4294967295"))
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
        Backend::parse(name).map(Self)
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
