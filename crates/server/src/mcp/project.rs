//! The tool that gives a project's patch.

use std::io::{Read, Seek, SeekFrom};

use arenite_common::{Result, blocking};
use arenite_node::Patch;
use rmcp::model::{CallToolResult, ContentBlock};
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::Client;
use super::tool::ToolCall;
use crate::request::invalid;

/// Of the patch, in one answer.
const MOST_BYTES: u64 = 48_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Diff {
    /// Leave out for the default sandbox
    sandbox: Option<String>,
    /// For the rest of a long patch: the byte to go on from
    offset: Option<u64>,
}

impl ToolCall for Diff {
    const NAME: &str = "diff_project";
    const ABOUT: &str =
        "Get all that a sandbox has changed in the user's project, as a patch for `git apply`.";
    const READ_ONLY: bool = true;

    async fn run(self, client: &Client) -> Result<CallToolResult> {
        let Patch { mut file, len, warnings, .. } =
            client.sandbox(self.sandbox.as_deref()).await?.diff(true).await?;
        let offset = self.offset.unwrap_or(0);
        if offset > len {
            return Err(invalid("offset", format_args!("the patch has {len} bytes")));
        }
        let mut part = blocking(move || {
            let mut part = Vec::new();
            file.seek(SeekFrom::Start(offset))?;
            file.take(MOST_BYTES).read_to_end(&mut part)?;
            Ok(part)
        })
        .await?;
        let mut notes: Vec<String> = warnings.iter().map(|warning| format!("warning: {warning}")).collect();
        if offset + (part.len() as u64) < len {
            part.truncate(end_of_part(&part));
            let next = offset + part.len() as u64;
            notes.push(format!("the patch has {len} bytes; call again with offset {next} for more"));
        }
        let patch = if len == 0 { "the patch is empty".into() } else { String::from_utf8_lossy(&part) };
        // The notes come apart, so that the first block is the patch and nothing else.
        let mut blocks = vec![ContentBlock::text(patch)];
        if !notes.is_empty() {
            blocks.push(ContentBlock::text(notes.join("\n")));
        }
        Ok(CallToolResult::success(blocks))
    }
}

/// After its last line, or else between two characters.
fn end_of_part(part: &[u8]) -> usize {
    match part.iter().rposition(|byte| *byte == b'\n') {
        Some(line_end) => line_end + 1,
        None => part.iter().rposition(|byte| byte & 0xc0 != 0x80).unwrap_or(part.len()),
    }
}
