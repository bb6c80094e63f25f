//! The programs that run cells inside a sandbox, and what they and the host say to each other.
//!
//! A driver has a socket as descriptor 3. A request on it is a line with the length of the rest, then
//! fields that each end with a NUL: a number, the cell's count, its code, any `NAME=value`, and an empty one.
//! The driver answers with a [`Message`] a line, and after each waits for a byte. The agent sends that
//! once all earlier output is in its log, so nothing in the output has to mark where a cell ends.

mod bash;
mod javascript;
pub mod jupyter;
mod python;

use std::collections::BTreeMap;

use arenite_common::{Error, Result};
use arenite_protocol::Stdio;
use serde::Deserialize;

use super::language::CellLanguage;
use super::types::{CellError, CellResult, Context};
use crate::instance::{Command, Instance};

/// A driver is no more trusted than the code that it runs.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// A variable that tells Python's driver that it may be copied with all other processes, and never learn of it.
pub const COPIED_UNNOTICED: &str = "ARENITE_COPIED_UNNOTICED";

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Message {
    /// Both have the request's number.
    Begin(u64),
    End(u64),
    Result(CellResult),
    Clear {
        wait: bool,
    },
    Error(CellError),
    /// The first of a driver that has been restored. If it is busy, the end of its cell follows.
    Restored {
        is_busy: bool,
    },
}

/// A driver's text goes in variables, which keeps it out of every list of processes.
pub fn command(context: &Context, first_cell: &str) -> Result<Command> {
    let command = match &context.language {
        CellLanguage::Python => python::command(first_cell),
        CellLanguage::JavaScript => javascript::command(false),
        CellLanguage::TypeScript => javascript::command(true),
        CellLanguage::Bash => bash::command(),
        CellLanguage::Kernel(name) => match &context.kernel {
            Some(kernel) => jupyter::command(kernel),
            None => return Err(Error::invalid(format!("the context has no kernel for {name:?}"))),
        },
    };
    Ok(Command { stdio: Stdio::Driven, ..command })
}

/// For a Python driver that goes on from a memory file.
pub fn restored_python() -> Command {
    Command { stdio: Stdio::Driven, ..python::restored_command() }
}

/// Gives a driver that has just started what it needs before its first request.
pub async fn prepare(instance: &Instance, context: &Context, driver: &str) {
    if context.language == CellLanguage::TypeScript {
        javascript::send_typescript_compiler(instance, driver).await;
    }
}

pub fn request(number: u64, count: u64, code: &str, env: &BTreeMap<String, String>) -> Vec<u8> {
    let variables: String = env.iter().map(|(name, value)| format!("{name}={value}\0")).collect();
    let fields = format!("{number}\0{count}\0{code}\0{variables}\0");
    format!("{}\n{fields}", fields.len()).into_bytes()
}
