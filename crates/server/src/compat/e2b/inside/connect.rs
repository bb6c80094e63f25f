//! The Connect protocol in JSON, and the methods that it carries.

use std::convert::Infallible;
use std::time::Duration;

use arenite_catalog::State;
use arenite_common::{Error, ErrorKind};
use arenite_node::{Sandbox, Session};
use arenite_sandbox::Account;
use axum::Json;
use axum::body::{Body, BodyDataStream};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{filesystem, processes};
use crate::compat::e2b::Dialect;
use crate::compat::e2b::error::ApiError;
use crate::request::{self, header, invalid};

const STREAMED: &str = "application/connect+json";
const LONGEST_MESSAGE: usize = 16 << 20;
const END_OF_STREAM: u8 = 2;
const GONE: &str = "the sandbox was not found: it was killed, stopped or paused during the call";

pub type RpcResult<T> = Result<T, RpcError>;
pub type Messages = BoxStream<'static, RpcResult<Value>>;

#[derive(Clone, Copy, PartialEq)]
pub struct Code(&'static str, u16);

impl Code {
    pub const INVALID: Self = Self("invalid_argument", 400);
    pub const NOT_FOUND: Self = Self("not_found", 404);
    pub const EXISTS: Self = Self("already_exists", 409);
    pub const DEADLINE: Self = Self("deadline_exceeded", 504);
    pub const INTERNAL: Self = Self("internal", 500);
    const UNAVAILABLE: Self = Self("unavailable", 503);

    pub fn error(self, message: impl Into<String>) -> RpcError {
        RpcError(self, message.into())
    }
}

pub struct RpcError(pub Code, String);

impl From<Error> for RpcError {
    fn from(error: Error) -> Self {
        let code = match error.kind {
            ErrorKind::Invalid => Code::INVALID,
            ErrorKind::NotFound => Code::NOT_FOUND,
            ErrorKind::AlreadyExists => Code::EXISTS,
            ErrorKind::PermissionDenied => Code("permission_denied", 403),
            ErrorKind::WrongState => Code("failed_precondition", 400),
            ErrorKind::Exhausted => Code("resource_exhausted", 429),
            ErrorKind::Interrupted | ErrorKind::ShuttingDown => Code::UNAVAILABLE,
            ErrorKind::Internal => Code::INTERNAL,
        };
        code.error(error.message)
    }
}

impl RpcError {
    fn view(&self) -> Value {
        json!({"code": self.0.0, "message": self.1})
    }
}

pub struct Call {
    pub session: Session,
    pub user: Account,
    pub timeout: Option<Duration>,
    body: BodyDataStream,
    is_streamed: bool,
    held: Vec<u8>,
}

impl Call {
    /// The next of the client's messages.
    pub async fn next<T: DeserializeOwned>(&mut self) -> RpcResult<Option<T>> {
        loop {
            if let Some(([_, len @ ..], rest)) =
                self.held.split_first_chunk::<5>().filter(|_| self.is_streamed)
                && let Some(message) = rest.get(..u32::from_be_bytes(*len) as usize)
            {
                let (len, message) = (5 + message.len(), request::parse_json(message)?);
                self.held.drain(..len);
                return Ok(Some(message));
            }
            if self.held.len() > LONGEST_MESSAGE {
                Err(invalid("request body", "a message is over 16 MiB; send it in parts, or as a file"))?;
            }
            match self.body.next().await {
                Some(chunk) => self.held.extend(chunk.map_err(|cause| invalid("request body", cause))?),
                None if self.is_streamed && self.held.is_empty() => return Ok(None),
                None if self.is_streamed => Err(invalid("request body", "it ends within a message"))?,
                None => return Ok(Some(request::parse_json(&self.held)?)),
            }
        }
    }

    pub async fn message<T: DeserializeOwned>(&mut self) -> RpcResult<T> {
        self.next().await?.ok_or_else(|| Code::INVALID.error("the request has no message"))
    }
}

enum Answer {
    /// As JSON text.
    One(Vec<u8>),
    /// With what to send when there has been nothing else, and when to stop.
    Many(Messages, Value, Option<Duration>),
}

async fn dispatch(dialect: &Dialect, sandbox: &Sandbox, method: &str, call: &mut Call) -> RpcResult<Answer> {
    let (process_beat, watch_beat) = (json!({"event": {"keepalive": {}}}), json!({"keepalive": {}}));
    let (watchers, timeout) = (&dialect.watchers, call.timeout);
    Ok(match method {
        // The agent keeps this deadline, since it also ends the command.
        "/process.Process/Start" => Answer::Many(processes::start(call).await?, process_beat, None),
        "/process.Process/Connect" => Answer::Many(processes::attach(call).await?, process_beat, timeout),
        "/filesystem.Filesystem/WatchDir" => {
            Answer::Many(watchers.stream(sandbox, call).await?, watch_beat, timeout)
        }
        "/filesystem.Filesystem/ListDir" => Answer::One(filesystem::list(call).await?),
        "/filesystem.Filesystem/GetWatcherEvents" => Answer::One(watchers.drain(sandbox, call).await?),
        _ => Answer::One(encode(&match method {
            "/process.Process/List" => processes::list(call).await?,
            "/process.Process/SendInput" => processes::send_input(call).await?,
            "/process.Process/StreamInput" => processes::stream_input(call).await?,
            "/process.Process/CloseStdin" => processes::close_stdin(call).await?,
            "/process.Process/SendSignal" => processes::signal(call).await?,
            "/process.Process/Update" => processes::resize(call).await?,
            "/filesystem.Filesystem/Stat" => filesystem::stat(call).await?,
            "/filesystem.Filesystem/MakeDir" => filesystem::make_dir(call).await?,
            "/filesystem.Filesystem/Move" => filesystem::rename(call).await?,
            "/filesystem.Filesystem/Remove" => filesystem::remove(call).await?,
            "/filesystem.Filesystem/CreateWatcher" => watchers.create(sandbox, call).await?,
            "/filesystem.Filesystem/RemoveWatcher" => watchers.remove(sandbox, call).await?,
            _ => return Err(Code("unimplemented", 501).error(format!("there is no method {method}"))),
        })),
    })
}

pub async fn serve(dialect: &Dialect, sandbox: &Sandbox, session: Session, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let kind = header(&parts.headers, CONTENT_TYPE.as_str());
    let is_streamed = kind.starts_with(STREAMED);
    if !is_streamed && !kind.starts_with("application/json") {
        return ApiError::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            format!("send application/json or {STREAMED}"),
        )
        .into_response();
    }
    let number =
        |name| header(&parts.headers, name).parse::<u32>().ok().filter(|number| *number > 0).map(u64::from);
    let (timeout, beat) =
        (number("connect-timeout-ms").map(Duration::from_millis), number("keepalive-ping-interval"));
    let user = match super::account(&session, "", &parts.headers).await {
        Ok(user) => user,
        Err(ApiError { status, message }) => {
            request::discard(body).await;
            let code = if status == StatusCode::UNAUTHORIZED {
                Code("unauthenticated", 401)
            } else {
                Code::UNAVAILABLE
            };
            return reply(Err(code.error(message)), is_streamed);
        }
    };
    let mut call =
        Call { session, user, timeout, body: body.into_data_stream(), is_streamed, held: Vec::new() };
    match dispatch(dialect, sandbox, parts.uri.path(), &mut call).await {
        Ok(Answer::Many(messages, filler, limit)) => {
            let pace = Pace {
                filler,
                beat: Duration::from_secs(beat.unwrap_or(90)),
                deadline: limit.map(|limit| Instant::now() + limit),
            };
            ([(CONTENT_TYPE, STREAMED)], pace.body(until_gone(messages, sandbox.clone()), call))
                .into_response()
        }
        Ok(Answer::One(message)) => reply(Ok(message), is_streamed),
        Err(error) => {
            request::discard(Body::from_stream(call.body)).await;
            reply(Err(error), is_streamed)
        }
    }
}

/// Ends a stream with an error that says so when its sandbox is killed, stopped or paused. The SDKs know that
/// error by its words.
fn until_gone(messages: Messages, sandbox: Sandbox) -> Messages {
    let messages = messages.take_until(Box::pin(sandbox.paused()));
    let explained = stream::unfold((messages, sandbox), async |(mut messages, sandbox)| {
        let gone = || Err(Code::UNAVAILABLE.error(GONE));
        let message = match messages.next().await {
            Some(Err(RpcError(Code::UNAVAILABLE, _))) if sandbox.state() != State::Running => gone(),
            Some(message) => message,
            None if messages.take_result().is_some() => gone(),
            None => return None,
        };
        Some((message, (messages, sandbox)))
    });
    explained.boxed()
}

fn encode(message: &Value) -> Vec<u8> {
    message.to_string().into_bytes()
}

fn frame(flag: u8, message: &[u8]) -> Vec<u8> {
    [&[flag][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

fn last_frame(error: Option<RpcError>) -> Vec<u8> {
    frame(END_OF_STREAM, &encode(&error.map_or(json!({}), |error| json!({"error": error.view()}))))
}

fn reply(outcome: RpcResult<Vec<u8>>, is_streamed: bool) -> Response {
    match outcome {
        Ok(message) if is_streamed => {
            ([(CONTENT_TYPE, STREAMED)], [frame(0, &message), last_frame(None)].concat()).into_response()
        }
        Ok(message) => ([(CONTENT_TYPE, "application/json")], message).into_response(),
        Err(error) if is_streamed => ([(CONTENT_TYPE, STREAMED)], last_frame(Some(error))).into_response(),
        Err(error) => {
            (StatusCode::from_u16(error.0.1).unwrap_or_default(), Json(error.view())).into_response()
        }
    }
}

struct Pace {
    filler: Value,
    beat: Duration,
    deadline: Option<Instant>,
}

impl Pace {
    /// The call keeps the sandbox from counting as idle.
    fn body(self, messages: Messages, call: Call) -> Body {
        let frames = stream::unfold(Some((self, messages, call)), async |state| {
            let (pace, mut messages, call) = state?;
            let wake = pace.deadline.into_iter().fold(Instant::now() + pace.beat, Instant::min);
            let next = tokio::time::timeout_at(wake, messages.next()).await;
            let error = match next.unwrap_or_else(|_| Some(Ok(pace.filler.clone()))) {
                _ if pace.deadline.is_some_and(|deadline| deadline <= Instant::now()) => {
                    Some(Code::DEADLINE.error("the timeout has passed"))
                }
                Some(Ok(message)) => {
                    return Some((frame(0, &encode(&message)), Some((pace, messages, call))));
                }
                last => last.and_then(Result::err),
            };
            Some((last_frame(error), None))
        });
        Body::from_stream(frames.map(Ok::<_, Infallible>))
    }
}
