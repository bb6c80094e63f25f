//! Checks of the values in a request. Each error names its field.

use std::time::Duration;

use arenite_common::Result;
use arenite_common::units::{LEAST_CPUS, LEAST_MEMORY};
use arenite_sandbox::Language;

use crate::request::invalid;

pub fn read_duration(field: &str, text: Option<&str>) -> Result<Option<Duration>> {
    let Some(text) = text else { return Ok(None) };
    match arenite_api::time::read_duration(text) {
        Some(duration) => Ok(Some(duration)),
        None => Err(invalid(field, "write seconds that are not negative, as in \"90s\" or \"0.5s\"")),
    }
}

/// Zero is the same as none.
pub fn read_timeout(field: &str, text: Option<&str>) -> Result<Option<Duration>> {
    Ok(read_duration(field, text)?.filter(|timeout| !timeout.is_zero()))
}

pub fn check_name(field: &str, name: &str) -> Result<()> {
    let allowed = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    if !allowed
        || name.len() > 63
        || !name.starts_with(|c: char| c.is_ascii_lowercase())
        || name.ends_with('-')
    {
        return Err(invalid(
            field,
            "use 1 to 63 lower-case letters, digits and hyphens, with a letter first and no hyphen last",
        ));
    }
    let is_uuid = name.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && name.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit());
    if is_uuid { Err(invalid(field, "it must not be shaped like a UUID")) } else { Ok(()) }
}

pub fn cpu_limit(field: &str, cpus: f64) -> Result<f64> {
    if !(LEAST_CPUS..=65_536.0).contains(&cpus) {
        return Err(invalid(field, format_args!("it must be from {LEAST_CPUS} to 65536")));
    }
    Ok(cpus)
}

pub fn memory_limit(field: &str, bytes: Option<u64>) -> Result<u64> {
    match bytes {
        Some(bytes) if (LEAST_MEMORY..1 << 60).contains(&bytes) => Ok(bytes),
        _ => {
            let least = LEAST_MEMORY >> 20;
            Err(invalid(field, format_args!("it must be at least {least} MiB, and fit a machine")))
        }
    }
}

/// An empty one is none.
pub fn display_name(name: Option<String>) -> Result<Option<String>> {
    match name {
        Some(name) if name.chars().count() > 256 => Err(invalid("display_name", "it is over 256 characters")),
        Some(name) if name.is_empty() => Ok(None),
        name => Ok(name),
    }
}

/// Python by default.
pub fn language(name: Option<&str>) -> Result<Language> {
    let Some(name) = name else { return Ok(Language::Python) };
    Language::named(name).ok_or_else(|| invalid("language", "choose python, javascript or bash"))
}
