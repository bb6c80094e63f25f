//! Starts commands in a sandbox, and reaches those that have been started.

use arenite_common::{Error, Result};
use arenite_isolation::Backend;
use arenite_protocol::{
    CommandFilter, CommandInfo, CommandSpec, PythonStart, Reply, Request, Scope, Stream, TerminalSize,
};

use super::command::Command;
use super::execution::{Execution, Input, PythonStartKind};
use super::handle::Instance;

impl Instance {
    /// Returns once the agent knows the command, so that input and signals for it cannot overtake it.
    pub async fn start(&self, mut command: Command) -> Result<Execution> {
        self.add_trust(&mut command).await;
        let first_imports = std::mem::take(&mut command.first_imports);
        let spec = command.into_spec(self.environment(), self.workdir(), self.facts().layout.user)?;
        let Some(mut choice) = self.warm_starts().choose(&spec, first_imports, self.facts())? else {
            return self.start_spec(spec, None).await;
        };
        let mut execution = self.start_spec(spec, Some(std::mem::take(&mut choice.start))).await?;
        execution.python_start = Some(match choice.finish(execution.take_cold_start()) {
            Some(reason) => PythonStartKind::Cold { reason },
            None => PythonStartKind::Warm,
        });
        Ok(execution)
    }

    pub(crate) async fn start_spec(
        &self,
        spec: CommandSpec,
        python: Option<PythonStart>,
    ) -> Result<Execution> {
        let program = spec.argv.first().map(|program| String::from_utf8_lossy(program)).unwrap_or_default();
        let program: String = program.chars().take(256).collect();
        let (id, timeout) = (spec.id.clone(), spec.timeout);
        let request = match python {
            Some(python) => Request::StartPython(spec.into(), python),
            None => Request::Start(spec.into()),
        };
        let connection = self.agent().open(request, format!("run {program:?}")).await?;
        Execution::new(self.agent().clone(), connection, id, program, timeout).wait_for_first_reply().await
    }

    /// Reads a command's events from the one after `after`: with `follow` to its end, else to the present.
    pub async fn attach(&self, id: &str, after: u64, follow: bool) -> Result<Execution> {
        let connection = self
            .agent()
            .open_confirmed(
                Request::Attach { command: id.into(), after, follow },
                format!("follow command {id:?}"),
            )
            .await?;
        Ok(Execution::new(self.agent().clone(), connection, id.into(), format!("command {id}"), None))
    }

    pub async fn input(&self, id: &str) -> Result<Input> {
        self.agent()
            .open_confirmed(Request::Input { command: id.into() }, format!("write to command {id:?}"))
            .await
            .map(Input)
    }

    /// Bytes that an earlier call has written at the same offsets are not written again.
    pub async fn input_at(&self, id: &str, offset: u64) -> Result<Input> {
        let request = Request::InputAt { command: id.into(), offset };
        self.agent()
            .open_confirmed(request, format!("write to command {id:?} at offset {offset}"))
            .await
            .map(Input)
    }

    /// The next command reads this from a file. Only for a sandbox that has one client.
    pub async fn set_stdin_file(&self, content: &[u8]) -> Result<()> {
        const PIECE: usize = 1 << 20;
        // An empty file takes one request too.
        for start in (0..content.len().max(1)).step_by(PIECE) {
            let piece = content[start..content.len().min(start + PIECE)].to_vec();
            self.agent().call(Request::AddToStdinFile(piece.into()), "write stdin".into()).await?;
        }
        Ok(())
    }

    /// For the commands that start later.
    pub async fn set_stack_limit(&self, bytes: u64) -> Result<()> {
        const MOST_ON_GVISOR: u64 = 128 << 20;
        if self.facts().backend == Backend::Gvisor && bytes > MOST_ON_GVISOR {
            return Err(Error::invalid("gVisor gives a stack of 128M at most; ask for less, or use native"));
        }
        let step = "raise the stack's limit past the hard one, which `ulimit -Hs` shows";
        self.agent().call(Request::SetStackLimit(bytes), step.into()).await
    }

    pub async fn signal(&self, id: &str, signal: i32, scope: Scope) -> Result<()> {
        self.agent()
            .call(Request::Signal { command: id.into(), signal, scope }, format!("signal command {id:?}"))
            .await
    }

    pub async fn resize(&self, id: &str, size: TerminalSize) -> Result<()> {
        self.agent()
            .call(Request::Resize { command: id.into(), size }, format!("resize command {id:?}"))
            .await
    }

    pub async fn close_output(&self, id: &str, stream: Stream) -> Result<()> {
        self.agent()
            .call(
                Request::CloseOutput { command: id.into(), stream },
                format!("close the output of command {id:?}"),
            )
            .await
    }

    /// Up to `limit` commands, newest first, and whether there are more.
    pub async fn commands(
        &self,
        before: Option<u64>,
        limit: u32,
        only: CommandFilter,
    ) -> Result<(Vec<CommandInfo>, bool)> {
        let mut connection =
            self.agent().open(Request::Commands { before, limit, only }, "list commands".into()).await?;
        match connection.receive_with_timeout().await? {
            Reply::Commands { commands, more } => Ok((commands, more)),
            _ => Err(connection.malformed_reply()),
        }
    }

    /// The ids of the commands that are interpreters' drivers.
    pub(crate) async fn driven_commands(&self) -> Result<Vec<String>> {
        let mut connection = self.agent().open(Request::Driven, "list the interpreters".into()).await?;
        match connection.receive_with_timeout().await? {
            Reply::Driven(commands) => Ok(commands),
            _ => Err(connection.malformed_reply()),
        }
    }
}
