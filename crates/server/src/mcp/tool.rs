//! What every tool has.

use arenite_common::Result;
use rmcp::model::{CallToolResult, ContentBlock};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::client::{Client, Provider};

/// The arguments of a call of one tool.
pub trait ToolCall: DeserializeOwned + JsonSchema + 'static {
    const NAME: &str;
    const ABOUT: &str;
    const READ_ONLY: bool = false;

    fn is_offered(_provider: &Provider) -> bool {
        true
    }

    /// Dropping this stops the work.
    async fn run(self, client: &Client) -> Result<CallToolResult>;
}

pub fn text_result(text: impl Into<String>) -> Result<CallToolResult> {
    Ok(CallToolResult::success(vec![ContentBlock::text(text)]))
}
