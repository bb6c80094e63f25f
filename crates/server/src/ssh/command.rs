//! Runs a command with a channel as its input and output.

use arenite_common::units::parse_signal;
use arenite_common::{ErrorKind, Result};
use arenite_node::Session;
use arenite_sandbox::{
    Command, Event, Execution, Instance, Scope, Status, Stdio, Stream, TerminalSize, Update, Verdict,
};
use russh::server::Msg;
use russh::{ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Sig};

/// The number of that stream in SSH.
pub const STDERR: u32 = 1;

const SIGHUP: i32 = 1;

/// A client that has no terminal of its own sends zeros.
pub fn terminal_size(columns: u32, rows: u32) -> TerminalSize {
    let cells = |count: u32, usual| if count == 0 { usual } else { u16::try_from(count).unwrap_or(u16::MAX) };
    TerminalSize { columns: cells(columns, 80), rows: cells(rows, 24) }
}

/// For an end that the exit code alone would not explain.
pub fn explanation(verdict: &Verdict) -> Option<&str> {
    if verdict.status == Status::OutOfMemory {
        return Some("out of memory; raise the sandbox's limit with `arenite update`");
    }
    if verdict.out_of_disk && verdict.shell_code != 0 {
        return Some("out of disk; delete some files, or raise the sandbox's limit with `arenite update`");
    }
    verdict.error.as_deref()
}

pub async fn run(
    session: &Session,
    mut command: Command,
    from_client: &mut ChannelReadHalf,
    to_client: &ChannelWriteHalf<Msg>,
) -> Result<Verdict> {
    let id = arenite_common::random_hex::<8>();
    command.id = Some(id.clone());
    let has_terminal = matches!(command.stdio, Stdio::Terminal(_));
    let mut hang_up = HangUp { instance: Some(Instance::clone(session)), id: id.clone(), has_terminal };
    let mut execution = session.start(command).await?;
    let verdict = tokio::select! {
        verdict = pass_output(&mut execution, to_client) => verdict?,
        passed = pass_input(session, &id, from_client) => {
            passed?;
            return Err(ErrorKind::Interrupted.error("the client has gone"));
        }
    };
    hang_up.instance = None;
    Ok(verdict)
}

async fn pass_output(execution: &mut Execution, to_client: &ChannelWriteHalf<Msg>) -> Result<Verdict> {
    let interrupted = |why: &str| ErrorKind::Interrupted.error(why);
    loop {
        // We read from the start, so the log drops nothing. A gap would corrupt a transfer.
        let Some(Update::Event { event, .. }) = execution.next().await? else {
            return Err(interrupted("some of the command's output was lost"));
        };
        let sent = match event {
            Event::Started { .. } => Ok(()),
            Event::Output { stream: Stream::Stderr, bytes } => {
                to_client.extended_data_bytes(STDERR, bytes.into_vec()).await
            }
            Event::Output { bytes, .. } => to_client.data_bytes(bytes.into_vec()).await,
            Event::Ended(ending) => return Ok(execution.verdict(&ending)),
        };
        sent.map_err(|_| interrupted("the client has gone"))?;
    }
}

/// Returns when the channel has closed. A program may close its input or end at any time, so what it does not
/// take is dropped.
async fn pass_input(session: &Session, id: &str, from_client: &mut ChannelReadHalf) -> Result<()> {
    let mut stdin = Some(session.input(id).await?);
    while let Some(message) = from_client.wait().await {
        match (message, &mut stdin) {
            (ChannelMsg::Data { data }, Some(input)) => {
                let written = input.write(&data).await;
                if written.is_err() {
                    stdin = None;
                }
            }
            (ChannelMsg::Eof, Some(input)) => drop(input.close().await),
            (ChannelMsg::WindowChange { col_width, row_height, .. }, _) => {
                let _ = session.resize(id, terminal_size(col_width, row_height)).await;
            }
            (ChannelMsg::Signal { signal }, _) => {
                let name = if let Sig::Custom(name) = signal { name } else { format!("{signal:?}") };
                if let Ok(number) = parse_signal(&name) {
                    session.sandbox().note_signal(id, number);
                    let _ = session.signal(id, number, Scope::Group).await;
                }
            }
            (ChannelMsg::Close, _) => break,
            _ => {}
        }
    }
    Ok(())
}

/// When it is dropped, the command learns that its client has gone, as it would under `sshd`.
struct HangUp {
    /// `None` once the command has ended.
    instance: Option<Instance>,
    id: String,
    has_terminal: bool,
}

impl Drop for HangUp {
    fn drop(&mut self) {
        let (Some(instance), Ok(runtime)) = (self.instance.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        let (id, has_terminal) = (std::mem::take(&mut self.id), self.has_terminal);
        runtime.spawn(async move {
            if has_terminal {
                return instance.signal(&id, SIGHUP, Scope::Group).await;
            }
            instance.close_output(&id, Stream::Stdout).await?;
            instance.close_output(&id, Stream::Stderr).await?;
            instance.input(&id).await?.close().await
        });
    }
}
