//! The JSON of the Databricks routes. Unknown fields are ignored, as newer SDKs may send more.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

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
