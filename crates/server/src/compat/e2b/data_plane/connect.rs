//! The Connect protocol in JSON: its messages, errors and streams.

use std::convert::Infallible;
use std::time::Duration;

use arenite_common::{Error, ErrorKind};
use arenite_node::Session;
use arenite_sandbox::Account;
use axum::Json;
use axum::body::{Body, BodyDataStream};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::request::{self, invalid};

pub const STREAMED: &str = "application/connect+json";
const LONGEST_MESSAGE: usize = 16 << 20;
const END_OF_STREAM: u8 = 2;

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
    pub const UNAUTHENTICATED: Self = Self("unauthenticated", 401);
    pub const UNIMPLEMENTED: Self = Self("unimplemented", 501);
    pub const UNAVAILABLE: Self = Self("unavailable", 503);

    pub fn error(self, message: impl Into<String>) -> RpcError {
        RpcError { code: self, message: message.into() }
    }
}

pub struct RpcError {
    pub code: Code,
    message: String,
}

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
        json!({"code": self.code.0, "message": self.message})
    }
}

pub struct Call {
    pub session: Session,
    pub user: Account,
    pub timeout: Option<Duration>,
    body: BodyDataStream,
    is_streamed: bool,
    buffer: Vec<u8>,
}

impl Call {
    pub fn new(
        session: Session,
        user: Account,
        timeout: Option<Duration>,
        body: Body,
        is_streamed: bool,
    ) -> Self {
        Self { session, user, timeout, body: body.into_data_stream(), is_streamed, buffer: Vec::new() }
    }

    /// Reads the rest of the request, after a failure.
    pub async fn discard(self) {
        request::discard(Body::from_stream(self.body)).await;
    }

    /// The next of the client's messages.
    pub async fn next<T: DeserializeOwned>(&mut self) -> RpcResult<Option<T>> {
        loop {
            if self.is_streamed
                && let Some(([_, len @ ..], rest)) = self.buffer.split_first_chunk::<5>()
                && let Some(message) = rest.get(..u32::from_be_bytes(*len) as usize)
            {
                let frame_len = 5 + message.len();
                let message = request::parse_json(message)?;
                self.buffer.drain(..frame_len);
                return Ok(Some(message));
            }
            if self.buffer.len() > LONGEST_MESSAGE {
                Err(invalid("request body", "a message is over 16 MiB; send it in parts, or as a file"))?;
            }
            match self.body.next().await {
                Some(chunk) => self.buffer.extend(chunk.map_err(|cause| invalid("request body", cause))?),
                None if self.is_streamed && self.buffer.is_empty() => return Ok(None),
                None if self.is_streamed => {
                    return Err(invalid("request body", "it ends within a message").into());
                }
                None => return Ok(Some(request::parse_json(&self.buffer)?)),
            }
        }
    }

    pub async fn message<T: DeserializeOwned>(&mut self) -> RpcResult<T> {
        self.next().await?.ok_or_else(|| Code::INVALID.error("the request has no message"))
    }
}

pub fn encode(message: &Value) -> Vec<u8> {
    message.to_string().into_bytes()
}

fn frame(flag: u8, message: &[u8]) -> Vec<u8> {
    [&[flag][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

fn last_frame(error: Option<RpcError>) -> Vec<u8> {
    frame(END_OF_STREAM, &encode(&error.map_or(json!({}), |error| json!({"error": error.view()}))))
}

pub fn reply(outcome: RpcResult<Vec<u8>>, is_streamed: bool) -> Response {
    match outcome {
        Ok(message) if is_streamed => {
            ([(CONTENT_TYPE, STREAMED)], [frame(0, &message), last_frame(None)].concat()).into_response()
        }
        Ok(message) => ([(CONTENT_TYPE, "application/json")], message).into_response(),
        Err(error) if is_streamed => ([(CONTENT_TYPE, STREAMED)], last_frame(Some(error))).into_response(),
        Err(error) => {
            (StatusCode::from_u16(error.code.1).unwrap_or_default(), Json(error.view())).into_response()
        }
    }
}

pub struct StreamTimers {
    /// What to send when there has been no message for `interval`.
    pub keepalive: Value,
    pub interval: Duration,
    pub deadline: Option<Instant>,
}

impl StreamTimers {
    /// The call keeps the sandbox from counting as idle.
    pub fn body(self, messages: Messages, call: Call) -> Body {
        let frames = stream::unfold(Some((self, messages, call)), async |state| {
            let (timers, mut messages, call) = state?;
            let mut wake = Instant::now() + timers.interval;
            if let Some(deadline) = timers.deadline {
                wake = wake.min(deadline);
            }
            let next = tokio::time::timeout_at(wake, messages.next()).await;
            let error = match next.unwrap_or_else(|_| Some(Ok(timers.keepalive.clone()))) {
                _ if timers.deadline.is_some_and(|deadline| deadline <= Instant::now()) => {
                    Some(Code::DEADLINE.error("the timeout has passed"))
                }
                Some(Ok(message)) => {
                    return Some((frame(0, &encode(&message)), Some((timers, messages, call))));
                }
                last => last.and_then(Result::err),
            };
            Some((last_frame(error), None))
        });
        Body::from_stream(frames.map(Ok::<_, Infallible>))
    }
}
