//! A sandbox's CPUs and memory, as the SDKs write them.

use std::ops::RangeInclusive;

use arenite_common::Result;
use arenite_sandbox::LimitRequest;
use serde::Deserialize;

use crate::request::invalid;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub struct Size {
    #[serde(rename = "cpuCount")]
    pub cpus: Option<u32>,
    #[serde(rename = "memoryMB")]
    pub megabytes: Option<u32>,
}

fn check(field: &str, value: Option<u32>, allowed: RangeInclusive<u32>) -> Result<()> {
    if value.is_some_and(|value| !allowed.contains(&value)) {
        return Err(invalid(field, format_args!("it must be from {} to {}", allowed.start(), allowed.end())));
    }
    Ok(())
}

impl Size {
    pub fn limits(self) -> Result<LimitRequest> {
        check("cpuCount", self.cpus, 1..=4096)?;
        check("memoryMB", self.megabytes, 16..=1 << 24)?;
        Ok(LimitRequest {
            cpus: self.cpus.map(f64::from),
            memory_bytes: self.megabytes.map(|megabytes| u64::from(megabytes) << 20),
            ..LimitRequest::default()
        })
    }

    /// With `other`'s sizes where this has none.
    pub fn or(self, other: Self) -> Self {
        Self { cpus: self.cpus.or(other.cpus), megabytes: self.megabytes.or(other.megabytes) }
    }
}
