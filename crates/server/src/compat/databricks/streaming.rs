//! The gRPC service: commands with live output, input and terminals.

use std::sync::Arc;
use std::time::Duration;

use arenite_common::{Error, ErrorKind, Result};
use arenite_node::Sandbox;
use arenite_sandbox::{CommandFilter, Event, Execution, Input, Scope, Stdio, Stream, Update};
use connectrpc::{
    CompressionPolicy, ConnectError, ConnectRpcService, InboundStream, Limits, RequestContext, Response,
    ServiceRequest, ServiceResult, ServiceStream,
};
use futures_util::{StreamExt, stream};

use self::generated::databricks::sandbox::{
    self as pb, SandboxService, data_event, process_event, stream_input_request,
};
use super::commands::view;
use crate::app::App;
use crate::request::invalid;
use crate::rest::commands;
use crate::rest::paging::Paging;

#[allow(clippy::all, unused)]
mod generated {
    connectrpc::include_generated!();
}

/// The SDK sends each write to stdin as one message, however large.
const MAX_MESSAGE: usize = 256 << 20;

const SIGKILL: i32 = 9;

/// The agent reports the end of a killed command within 3 s, unless the sandbox is paused.
const KILL_WAIT: Duration = Duration::from_secs(5);

const SANDBOX_KEY: &str = "x-databricks-sandbox-name";

pub fn service(app: App) -> ConnectRpcService {
    let limits = Limits::default().with_max_message_size(MAX_MESSAGE).with_max_request_body_size(MAX_MESSAGE);
    let routes = connectrpc::Router::new().add_service(Arc::new(Service(app)));
    routes.into_axum_service().with_limits(limits).with_compression_policy(CompressionPolicy::disabled())
}

struct Service(App);

impl Service {
    fn sandbox(&self, context: &RequestContext) -> Result<Sandbox> {
        let name = context
            .header(SANDBOX_KEY)
            .and_then(|name| name.to_str().ok())
            .ok_or_else(|| invalid(SANDBOX_KEY, "it must name a sandbox"))?;
        self.0.node.get(name.strip_prefix("sandboxes/").unwrap_or(name))
    }

    async fn execute(
        &self,
        context: &RequestContext,
        request: pb::ExecuteCommandRequest,
    ) -> Result<Execution> {
        let mut command = commands::command(request.cmd, request.args, request.envs)?;
        command.stdio = match request.pty.as_option() {
            Some(pty) => Stdio::Terminal(commands::terminal_size(
                pty.cols.unwrap_or(0).into(),
                pty.rows.unwrap_or(0).into(),
                500,
            )?),
            None => Stdio::Pipes { stdin: true, merged: false },
        };
        command.id = request.command_id.filter(|id| !id.is_empty());
        if command.id.as_ref().is_some_and(|id| id.len() > 128) {
            return Err(invalid("command_id", "it is over 128 bytes"));
        }
        self.sandbox(context)?.enter().await?.start(command).await
    }

    async fn attach(&self, context: &RequestContext, id: &str, after: i64) -> Result<Execution> {
        let after =
            after.try_into().map_err(|_| invalid("last_sequence_number", "it must not be negative"))?;
        commands::instance_of(&self.sandbox(context)?, id)?.attach(id, after, true).await
    }

    /// Kills all that the command started, and waits for its end. One that has ended already is no error.
    async fn terminate(&self, context: &RequestContext, id: &str) -> Result<()> {
        if id.is_empty() {
            return Err(invalid("command_id", "it is missing"));
        }
        let sandbox = self.sandbox(context)?;
        let instance = commands::instance_of(&sandbox, id)?;
        sandbox.note_signal(id, SIGKILL);
        match instance.signal(id, SIGKILL, Scope::Tree).await {
            Err(error) if error.kind == ErrorKind::WrongState => return Ok(()),
            sent => sent?,
        }
        let ended = async { instance.attach(id, 0, true).await?.capture(0).await };
        let _ = tokio::time::timeout(KILL_WAIT, ended).await;
        Ok(())
    }

    /// Input for a command that no longer takes any is discarded, and is no error.
    async fn write_input(
        &self,
        context: &RequestContext,
        mut requests: InboundStream<pb::StreamInputRequest>,
    ) -> Result<(), ConnectError> {
        use stream_input_request::Event;
        let mut input = None::<Input>;
        let is_closed = |outcome: Result<()>| match outcome {
            Err(error) if error.kind == ErrorKind::WrongState => Ok(true),
            outcome => outcome.map(|()| false).map_err(to_grpc),
        };
        while let Some(request) = requests.next().await {
            let outcome = match (request?.to_owned_message().event, &mut input) {
                (Some(Event::Start(start)), None) => {
                    let id = start.command_id.unwrap_or_default();
                    let instance = self
                        .sandbox(context)
                        .and_then(|sandbox| commands::instance_of(&sandbox, &id))
                        .map_err(to_grpc)?;
                    input = Some(instance.input(&id).await.map_err(to_grpc)?);
                    Ok(())
                }
                (Some(Event::Data(data)), Some(input)) => input.write(&data.data.unwrap_or_default()).await,
                (Some(Event::Close(_)), Some(input)) => input.close().await,
                _ => Err(invalid("event", "send one start, then data and close")),
            };
            if is_closed(outcome)? {
                while requests.next().await.is_some_and(|request| request.is_ok()) {}
                return Ok(());
            }
        }
        let mut input = input.ok_or_else(|| to_grpc(invalid("event", "send a start first")))?;
        is_closed(input.flush().await).map(drop)
    }
}

#[allow(
    refining_impl_trait,
    reason = "the generated trait allows any encodable reply, and these are the plain ones"
)]
impl SandboxService for Service {
    async fn execute_command(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, pb::ExecuteCommandRequest>,
    ) -> ServiceResult<ServiceStream<pb::NumberedEvent>> {
        Response::stream_ok(events(
            self.execute(&context, request.to_owned_message()).await.map_err(to_grpc)?,
            0,
        ))
    }

    async fn attach_command(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, pb::AttachCommandRequest>,
    ) -> ServiceResult<ServiceStream<pb::NumberedEvent>> {
        let after = request.last_sequence_number.unwrap_or(0);
        Response::stream_ok(events(
            self.attach(&context, request.command_id.unwrap_or_default(), after).await.map_err(to_grpc)?,
            after as u64,
        ))
    }

    async fn stream_input(
        &self,
        context: RequestContext,
        requests: InboundStream<pb::StreamInputRequest>,
    ) -> ServiceResult<pb::Nothing> {
        self.write_input(&context, requests).await?;
        Response::ok(pb::Nothing::default())
    }

    async fn resize_command(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, pb::ResizeCommandRequest>,
    ) -> ServiceResult<pb::Nothing> {
        let id = request.command_id.unwrap_or_default();
        let sandbox = self.sandbox(&context).map_err(to_grpc)?;
        let instance = commands::instance_of(&sandbox, id).map_err(to_grpc)?;
        let size = commands::terminal_size(
            request.cols.unwrap_or(0).into(),
            request.rows.unwrap_or(0).into(),
            u16::MAX,
        );
        instance.resize(id, size.map_err(to_grpc)?).await.map_err(to_grpc)?;
        Response::ok(pb::Nothing::default())
    }

    async fn terminate_command(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, pb::TerminateCommandRequest>,
    ) -> ServiceResult<pb::Nothing> {
        self.terminate(&context, request.command_id.unwrap_or_default()).await.map_err(to_grpc)?;
        Response::ok(pb::Nothing::default())
    }

    async fn list_commands(
        &self,
        context: RequestContext,
        request: ServiceRequest<'_, pb::ListCommandsRequest>,
    ) -> ServiceResult<pb::ListCommandsResponse> {
        let paging = Paging {
            page_size: request.page_size.map(Into::into),
            page_token: request.page_token.map(Into::into),
        };
        let sandbox = self.sandbox(&context).map_err(to_grpc)?;
        let (found, next_page_token) =
            commands::history(&sandbox, &paging, CommandFilter::Any).await.map_err(to_grpc)?;
        let commands = found.iter().map(view).map(|command| pb::Command {
            command_id: Some(command.command_id),
            cmd: Some(command.cmd),
            args: command.args,
            pid: command.pid.map(Into::into),
            finished: Some(command.finished),
            exit_code: command.exit_code.map(Into::into),
            ..Default::default()
        });
        Response::ok(pb::ListCommandsResponse {
            commands: commands.collect(),
            next_page_token,
            ..Default::default()
        })
    }
}

/// The events after `after`, up to and including the end.
fn events(
    execution: Execution,
    after: u64,
) -> impl futures_util::Stream<Item = Result<pb::NumberedEvent, ConnectError>> {
    stream::try_unfold((execution, after), move |(mut execution, last)| async move {
        let Some(update) = execution.next().await.map_err(to_grpc)? else { return Ok(None) };
        let (number, event) = match update {
            Update::Event { number, event } => (number, translate(event, &execution)?),
            // A client that resumes counts on every byte. One that replays gets what is left, and a note.
            Update::Dropped { .. } if after > 0 => {
                return Err(ConnectError::data_loss(
                    "the command's log no longer holds the output that comes next; attach from 0 for the rest",
                ));
            }
            Update::Dropped { events } => (
                last + events,
                data(
                    Stream::Stderr,
                    b"arenite: earlier output was dropped from the command's bounded log\n".into(),
                ),
            ),
        };
        let process_event = pb::ProcessEvent { event: Some(event), ..Default::default() }.into();
        Ok(Some((
            pb::NumberedEvent { process_event, sequence_number: Some(number as i64), ..Default::default() },
            (execution, number),
        )))
    })
}

fn translate(event: Event, execution: &Execution) -> Result<process_event::Event, ConnectError> {
    Ok(match event {
        Event::Started { pid } => pb::StartEvent {
            pid: Some(pid.into()),
            command_id: Some(execution.id.clone()),
            ..Default::default()
        }
        .into(),
        Event::Output { stream, bytes } => data(stream, bytes.into_vec()),
        Event::Ended(ending) => {
            let verdict = execution.verdict(&ending);
            if let Some(error) = verdict.error {
                return Err(if verdict.shell_code == 127 {
                    ConnectError::not_found(error)
                } else {
                    ConnectError::failed_precondition(error)
                });
            }
            pb::EndEvent { exit_code: Some(verdict.shell_code.into()), ..Default::default() }.into()
        }
    })
}

fn data(stream: Stream, bytes: Vec<u8>) -> process_event::Event {
    let output = match stream {
        Stream::Stdout | Stream::Side => data_event::Output::Stdout(bytes),
        Stream::Stderr => data_event::Output::Stderr(bytes),
        Stream::Terminal => data_event::Output::Pty(bytes),
    };
    pb::DataEvent { output: Some(output), ..Default::default() }.into()
}

fn to_grpc(Error { kind, message }: Error) -> ConnectError {
    match kind {
        ErrorKind::Invalid => ConnectError::invalid_argument(message),
        ErrorKind::NotFound => ConnectError::not_found(message),
        ErrorKind::AlreadyExists => ConnectError::already_exists(message),
        ErrorKind::PermissionDenied => ConnectError::permission_denied(message),
        ErrorKind::WrongState => ConnectError::failed_precondition(message),
        ErrorKind::Exhausted => ConnectError::resource_exhausted(message),
        ErrorKind::Interrupted => ConnectError::aborted(message),
        ErrorKind::ShuttingDown => ConnectError::unavailable(message),
        ErrorKind::Internal => ConnectError::internal(message),
    }
}
