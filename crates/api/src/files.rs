//! Files and folders in a sandbox.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileType {
    File,
    Directory,
    Symlink,
    Other,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct FileEntry {
    pub name: String,
    pub path: String,
    /// Only if the path is not UTF-8, so that `name` and `path` are not exact. `%XX` stands for each byte that does not
    /// fit, and `%25` for a percent sign. A call with `encoded=true` takes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoded_path: Option<String>,
    #[serde(rename = "type")]
    pub file_type: FileType,
    pub size: u64,
    /// The permission bits, as a decimal number: 493 is 0755.
    pub mode: u32,
    /// As `ls -l` writes them.
    pub permissions: String,
    pub owner: String,
    pub group: String,
    /// Null for a time that RFC 3339 cannot express.
    pub modify_time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symlink_target: Option<String>,
    /// With `extended`, for a link: the path behind all links.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolved_path: Option<String>,
    /// With `extended`: the extended attributes whose names start with `user.`, without that prefix.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct FilePage {
    pub entries: Vec<FileEntry>,
    pub next_page_token: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewFolder {
    pub path: String,
    /// Whether to make missing parents, and to accept a folder that exists. True by default.
    pub parents: Option<bool>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLink {
    pub path: String,
    pub target: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MoveRequest {
    pub source: String,
    pub destination: String,
    /// Replace the destination if it exists, make its parents, and move across mounts. False by default.
    #[serde(default)]
    pub overwrite: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveRequest {
    pub path: String,
    /// Whether to remove a folder that is not empty. False by default.
    #[serde(default)]
    pub recursive: bool,
}

/// One line of a watch.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WatchEvent {
    /// Always the first. Every later change is reported.
    Start {},
    Change {
        /// Relative to the watched folder.
        name: String,
        kind: ChangeKind,
        /// With `entries`, unless the file is gone.
        #[serde(skip_serializing_if = "Option::is_none")]
        entry: Option<Box<FileEntry>>,
    },
    /// The watch ends here.
    Error { message: String },
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// Also by a move to this name.
    Created,
    Written,
    Removed,
    MovedAway,
    /// The mode, the owner or the times.
    Attributes,
}
