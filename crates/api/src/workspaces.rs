//! Workspaces, their quotas and their tokens.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// It is made if need be.
    pub workspace: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: String,
    pub workspace: String,
    pub create_time: String,
    /// The secret, which only its creation gives.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TokenList {
    pub tokens: Vec<Token>,
}

/// In a change, what is left out stays as it is, and 0 lifts a quota. In a quota, what is left out has none.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Amounts {
    pub sandboxes: Option<u64>,
    /// The limits of the sandboxes that are not stopped.
    pub memory_bytes: Option<u64>,
    /// The limits of all sandboxes, and the sizes of snapshots, images, the build cache and uploads.
    pub disk_bytes: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Workspace {
    pub name: String,
    pub quota: Amounts,
    pub used: Amounts,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct WorkspaceList {
    pub workspaces: Vec<Workspace>,
    /// Whether the request bore the owner's token.
    #[serde(default)]
    pub is_owner: bool,
}
