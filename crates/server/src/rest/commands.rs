//! Checks a new command, and finds earlier ones.

use arenite_common::{ErrorKind, Result};
use arenite_node::Sandbox;
use arenite_sandbox::{Command, CommandFilter, CommandInfo, Instance, TerminalSize};

use super::paging::{self, Paging};
use crate::request::{check_variables, invalid};

pub fn command(
    cmd: Option<String>,
    args: Vec<String>,
    envs: impl IntoIterator<Item = (String, String)>,
) -> Result<Command> {
    let cmd = cmd
        .filter(|cmd| !cmd.is_empty() && !cmd.contains('\0'))
        .ok_or_else(|| invalid("cmd", "name a program"))?;
    if args.iter().any(|argument| argument.contains('\0')) {
        return Err(invalid("args", "an argument cannot hold a NUL"));
    }
    let mut command = Command::new([cmd].into_iter().chain(args));
    command.env = envs.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    check_variables("envs", &command.env)?;
    Ok(command)
}

pub fn terminal_size(cols: i64, rows: i64, most: u16) -> Result<TerminalSize> {
    let cells = |field, count: i64| {
        let count = u16::try_from(count).ok().filter(|count| (1..=most).contains(count));
        count.ok_or_else(|| invalid(field, format_args!("it must be from 1 to {most}")))
    };
    Ok(TerminalSize { columns: cells("cols", cols)?, rows: cells("rows", rows)? })
}

/// For a call about an earlier command, which starting the sandbox would not bring back.
pub fn instance_of(sandbox: &Sandbox, command_id: &str) -> Result<Instance> {
    let stopped =
        || ErrorKind::NotFound.error(format!("the sandbox has no command {command_id:?}: it is stopped"));
    sandbox.instance().ok_or_else(stopped)
}

/// One page of the history, and the token of the next.
pub async fn history(
    sandbox: &Sandbox,
    paging: &Paging,
    only: CommandFilter,
) -> Result<(Vec<CommandInfo>, Option<String>)> {
    let size = paging.size(100, 1000)?;
    let listing = format!("commands of {}", sandbox.record().id);
    let before = paging.cursor(&listing, |serial| serial.try_into().ok().map(u64::from_le_bytes))?;
    let Some(instance) = sandbox.instance() else { return Ok(Default::default()) };
    let (commands, more) = instance.commands(before, size, only).await?;
    let mut next = None;
    if more && let Some(last) = commands.last() {
        next = Some(paging::token(&listing, &last.serial.to_le_bytes()));
    }
    Ok((commands, next))
}
