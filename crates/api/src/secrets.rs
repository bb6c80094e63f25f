//! Secrets. No answer has a value.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SetSecret {
    /// One line, of up to 8 KiB.
    #[serde(deserialize_with = "secret_value")]
    pub value: String,
    /// Where it may go: `NAME`, `*.NAME` or `NAME:PORT` for HTTPS, or `http://NAME:PORT`. A new secret needs some. By
    /// default they stay as they are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hosts: Option<Vec<String>>,
    /// The variable in which a new sandbox finds the placeholder. By default the secret's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variable: Option<String>,
}

/// Reads a string. The usual error would repeat a number that was given in its place.
pub fn secret_value<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    String::deserialize(deserializer).map_err(|_| D::Error::custom("it must be a string"))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Secret {
    pub name: String,
    /// Empty for one that only E2B's header rules use.
    pub hosts: Vec<String>,
    pub variable: String,
    /// What a sandbox has in place of the value.
    pub placeholder: String,
    /// How often it has been set.
    pub version: u64,
    pub create_time: String,
    pub update_time: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SecretList {
    pub secrets: Vec<Secret>,
}
