//! Code and shell strings as commands. Each runs in the working folder, and can import from there.

use arenite_common::{Error, Result};
use arenite_protocol::Stdio;

use super::command::Command;
use super::execution::Execution;
use super::handle::Instance;
use crate::language::Language;

/// The longest code that is passed as an argument, just under the kernel's limit for one.
pub const MAX_ARGUMENT: usize = 127 * 1024;

impl Instance {
    /// `options` has all but the program. For [`Language::Bash`], an image without bash uses its `sh`.
    pub async fn start_code(&self, language: Language, code: &str, options: Command) -> Result<Execution> {
        if code.contains('\0') {
            return Err(Error::invalid("the code has a NUL character; write it as an escape"));
        }
        let shell = self.facts().layout.shell.as_os_str();
        // The agent passes long code to a shell or to Python by itself.
        let on_stdin = language == Language::JavaScript && code.len() >= MAX_ARGUMENT;
        // Without the space, code that starts with a dash would be taken for an option.
        let spaced = if code.starts_with(['-', '+']) { format!(" {code}") } else { code.into() };
        let program = match language {
            Language::Bash => Command::new([shell, "-c".as_ref(), spaced.as_ref()]),
            Language::Python => Command::new(["python3", "-c", code]),
            Language::JavaScript if on_stdin => Command::new(["node", "-"]),
            // As one argument with its option, the code would be passed on to each `fork`.
            Language::JavaScript => Command::new(["node", "-e", &spaced]),
        };
        let mut command = Command { argv: program.argv, ..options };
        if on_stdin {
            let Stdio::Pipes { stdin: false, merged } = command.stdio else {
                return Err(Error::invalid(
                    "JavaScript of over 127 KiB cannot read stdin; upload it as a file",
                ));
            };
            command.stdio = Stdio::Pipes { stdin: true, merged };
        }
        let execution = self.start(command).await?;
        if on_stdin {
            // If the command has not started, or has ended, its own events say so.
            let _ = self.write_whole_stdin(&execution.id, code.as_bytes()).await;
        }
        Ok(execution)
    }

    async fn write_whole_stdin(&self, command: &str, bytes: &[u8]) -> Result<()> {
        let mut input = self.input(command).await?;
        input.write(bytes).await?;
        input.close().await?;
        input.flush().await
    }
}
