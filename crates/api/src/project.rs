//! A sandbox's project, and its patch.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// `false` if a patch fails to make one of the sandbox's changes.
pub const PATCH_COMPLETE_HEADER: &str = "arenite-patch-complete";
/// A patch has one for each warning. Its value is a JSON string.
pub const PATCH_WARNING_HEADER: &str = "arenite-patch-warning";

/// What git has beside a repository's own settings.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GitSettings {
    /// Such as `user.name` and `core.autocrlf`. Logins, keys and hooks are refused.
    pub config: BTreeMap<String, String>,
    /// Patterns, as in a `.gitignore`.
    pub ignore: String,
    /// Lines, as in a `.gitattributes`.
    pub attributes: String,
}
