//! What takes the room in the data folder, and what a prune removes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DiskUse {
    /// Null for what all workspaces share.
    pub workspace: Option<String>,
    /// Such as `sandboxes`, `images` or `packages`.
    pub kind: String,
    pub count: u64,
    pub bytes: u64,
    /// How many of them could not be read, and so are not in `bytes`.
    pub unmeasured: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DiskReport {
    pub usage: Vec<DiskUse>,
    /// On the data folder's disk. Only the owner is told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free_bytes: Option<u64>,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PruneRequest {
    /// Only say what would be removed.
    pub dry_run: bool,
    /// How long a cached thing must have gone unused. Seven days by default.
    pub unused_for: Option<String>,
    /// Beyond this size, the sets of packages that were used longest ago go too. 4 GiB by default.
    pub package_cache_bytes: Option<u64>,
    /// Ids from a dry run. Nothing else is removed then.
    pub only: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PrunedItem {
    pub id: String,
    pub kind: String,
    pub bytes: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PruneReport {
    pub items: Vec<PrunedItem>,
}
