//! The JSON of the Databricks routes. Unknown fields are ignored, as newer SDKs may send more.

use std::collections::BTreeMap;
use std::time::Duration;

use arenite_engine::{FileTime, Result};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::request::invalid;

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Empty {}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Sandbox {
    pub name: Option<String>,
    #[serde(alias = "displayName", skip_serializing_if = "Option::is_none")]
    pub display_name: Option<String>,
    pub spec: Option<SandboxSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<SandboxMetadata>,
    pub status: Option<SandboxStatus>,
    pub create_time: Option<String>,
    pub update_time: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct SandboxSpec {
    pub compute: Option<ComputeSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<EnvironmentSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<IdentitySpec>,
    pub storage: Option<StorageSpec>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct ComputeSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<f64>,
    #[serde(default, alias = "memoryMib", deserialize_with = "int64")]
    pub memory_mib: Option<i64>,
    /// Seconds, as in `3600s`. Unset or zero is never.
    #[serde(alias = "inactivityTimeout", skip_serializing_if = "Option::is_none")]
    pub inactivity_timeout: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct EnvironmentSpec {
    #[serde(alias = "imageUri")]
    pub image_uri: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct IdentitySpec {
    /// Must be empty: a sandbox holds no credentials.
    #[serde(alias = "apiScopes")]
    pub api_scopes: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct StorageSpec {
    #[serde(alias = "persistenceEnabled")]
    pub persistence_enabled: Option<bool>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SandboxMetadata {
    /// Where early versions of the Java SDK send the sandbox's `display_name`.
    #[serde(alias = "displayName", skip_serializing_if = "Option::is_none")]
    pub display_name: Option<String>,
    #[serde(alias = "customTags")]
    pub custom_tags: Option<BTreeMap<String, String>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SandboxStatus {
    /// `SANDBOX_STATE_` and one of `PENDING`, `RUNNING`, `STOPPING` and `STOPPED`.
    pub state: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ListSandboxesResponse {
    pub sandboxes: Vec<Sandbox>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_page_token: Option<String>,
}

#[derive(Deserialize, ToSchema)]
pub struct ExecuteCommandSyncRequest {
    pub cmd: Option<String>,
    pub args: Option<Vec<String>>,
    pub envs: Option<BTreeMap<String, String>>,
    /// `50s` by default, and an hour at most.
    #[serde(alias = "executionTimeout")]
    pub execution_timeout: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ExecuteCommandSyncResponse {
    pub command_id: String,
    /// `EXECUTE_COMMAND_STATUS_` and one of `COMPLETED`, `TIMED_OUT` and `FAILED`.
    pub status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
    pub stdout: String,
    pub stderr: String,
    pub truncated: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Command {
    pub command_id: String,
    pub cmd: String,
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    pub finished: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
}

#[derive(Serialize, ToSchema)]
pub struct ListCommandsResponse {
    pub commands: Vec<Command>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_page_token: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct CreateDirectoryRequest {
    pub path: Option<String>,
    pub parents: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
pub struct RenamePathRequest {
    pub source: Option<String>,
    pub destination: Option<String>,
}

#[derive(Deserialize, ToSchema)]
pub struct DeletePathRequest {
    pub path: Option<String>,
    pub recursive: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub enum SandboxFileType {
    #[serde(rename = "SANDBOX_FILE_TYPE_FILE")]
    File,
    #[serde(rename = "SANDBOX_FILE_TYPE_DIRECTORY")]
    Directory,
    #[serde(rename = "SANDBOX_FILE_TYPE_SYMLINK")]
    Symlink,
    #[serde(rename = "SANDBOX_FILE_TYPE_OTHER")]
    Other,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SandboxFileInfo {
    pub name: String,
    pub path: String,
    pub file_type: SandboxFileType,
    pub size: u64,
    pub mode: u32,
    pub permissions: String,
    pub owner: String,
    pub group: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modify_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symlink_target: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct GetMetadataResponse {
    pub file: SandboxFileInfo,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ListDirectoryContentsResponse {
    pub contents: Vec<SandboxFileInfo>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_page_token: Option<String>,
}

/// Protobuf's JSON may write a 64-bit number as a string.
fn int64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    let value = Option::<serde_json::Value>::deserialize(deserializer)?;
    let number = |value: serde_json::Value| value.as_i64().or_else(|| value.as_str()?.parse().ok());
    value
        .map(|value| number(value).ok_or_else(|| serde::de::Error::custom("expected a whole number")))
        .transpose()
}

pub fn read_duration(field: &str, text: Option<&str>) -> Result<Option<Duration>> {
    const TEN_THOUSAND_YEARS: u64 = 315_576_000_000;
    let parse = |text: &str| {
        let number = text.strip_suffix('s')?;
        let (seconds, fraction) = number.split_once('.').unwrap_or((number, "0"));
        let digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        let seconds = seconds.parse().ok().filter(|whole| digits(seconds) && *whole <= TEN_THOUSAND_YEARS)?;
        let nanos =
            format!("{fraction:0<9}").parse().ok().filter(|_| digits(fraction) && fraction.len() <= 9)?;
        Some(Duration::new(seconds, nanos))
    };
    text.map(|text| {
        parse(text)
            .ok_or_else(|| invalid(field, "write seconds that are not negative, as in \"90s\" or \"0.5s\""))
    })
    .transpose()
}

/// Zero is the same as none.
pub fn read_timeout(field: &str, text: Option<&str>) -> Result<Option<Duration>> {
    Ok(read_duration(field, text)?.filter(|timeout| !timeout.is_zero()))
}

pub fn write_duration(duration: Duration) -> String {
    let fraction = format!(".{:09}", duration.subsec_nanos());
    format!("{}{}s", duration.as_secs(), fraction.trim_end_matches("000").trim_end_matches('.'))
}

/// `None` for a time that RFC 3339 cannot express, which a sandbox is free to give a file.
pub fn write_file_time(time: FileTime) -> Option<String> {
    const YEAR_ONE: i64 = -62_135_596_800;
    let time = jiff::Timestamp::new(
        Some(time.seconds).filter(|seconds| *seconds >= YEAR_ONE)?,
        time.nanos.try_into().ok()?,
    )
    .ok()?;
    Some(time.to_string())
}

pub fn read_file_time(text: &str) -> Option<FileTime> {
    let nanos = text.parse::<jiff::Timestamp>().ok()?.as_nanosecond();
    Some(FileTime {
        seconds: nanos.div_euclid(1_000_000_000) as i64,
        nanos: nanos.rem_euclid(1_000_000_000) as u32,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_protobufs() {
        for text in ["0s", "3600s", "0.500s", "1.000000001s"] {
            assert_eq!(write_duration(read_duration("d", Some(text)).unwrap().unwrap()), text);
        }
        for text in ["", "s", "5", "5m", "-1s", "+1s", "1.s", ".5s", "1.0000000001s", "1e3s", "999999999999s"]
        {
            assert!(read_duration("d", Some(text)).is_err(), "{text}");
        }
    }
}
