//! Runs the method that a Connect request names.

use std::time::Duration;

use arenite_catalog::State;
use arenite_node::{Sandbox, Session};
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::connect::{Call, Code, Messages, RpcResult, STREAMED, StreamTimers, encode, reply};
use super::{auth, filesystem, processes, watches};
use crate::compat::e2b::error::ApiError;
use crate::compat::e2b::state::E2bState;
use crate::request::{self, header};

const GONE: &str = "the sandbox was not found: it was killed, stopped or paused during the call";

enum Answer {
    /// As JSON text.
    One(Vec<u8>),
    /// With what to send when there has been nothing else, and when to stop.
    Many(Messages, Value, Option<Duration>),
}

async fn dispatch(e2b: &E2bState, sandbox: &Sandbox, method: &str, call: &mut Call) -> RpcResult<Answer> {
    let process_keepalive = json!({"event": {"keepalive": {}}});
    let watch_keepalive = json!({"keepalive": {}});
    let timeout = call.timeout;
    Ok(match method {
        // The agent keeps this deadline, since it also ends the command.
        "/process.Process/Start" => Answer::Many(processes::start(call).await?, process_keepalive, None),
        "/process.Process/Connect" => {
            Answer::Many(processes::attach(call).await?, process_keepalive, timeout)
        }
        "/filesystem.Filesystem/WatchDir" => {
            Answer::Many(watches::stream(&e2b.watchers, sandbox, call).await?, watch_keepalive, timeout)
        }
        "/filesystem.Filesystem/ListDir" => Answer::One(filesystem::list(call).await?),
        "/filesystem.Filesystem/GetWatcherEvents" => {
            Answer::One(watches::drain(&e2b.watchers, sandbox, call).await?)
        }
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
            "/filesystem.Filesystem/CreateWatcher" => watches::create(&e2b.watchers, sandbox, call).await?,
            "/filesystem.Filesystem/RemoveWatcher" => watches::remove(&e2b.watchers, sandbox, call).await?,
            _ => return Err(Code::UNIMPLEMENTED.error(format!("there is no method {method}"))),
        })),
    })
}

fn positive_number(headers: &HeaderMap, name: &str) -> Option<u64> {
    match header(headers, name).parse::<u32>() {
        Ok(0) | Err(_) => None,
        Ok(number) => Some(number.into()),
    }
}

pub async fn serve(e2b: &E2bState, sandbox: &Sandbox, session: Session, request: Request) -> Response {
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
    let timeout = positive_number(&parts.headers, "connect-timeout-ms").map(Duration::from_millis);
    let interval = positive_number(&parts.headers, "keepalive-ping-interval");
    let user = match auth::account(&session, "", &parts.headers).await {
        Ok(user) => user,
        Err(ApiError { status, message }) => {
            request::discard(body).await;
            let code =
                if status == StatusCode::UNAUTHORIZED { Code::UNAUTHENTICATED } else { Code::UNAVAILABLE };
            return reply(Err(code.error(message)), is_streamed);
        }
    };
    let mut call = Call::new(session, user, timeout, body, is_streamed);
    match dispatch(e2b, sandbox, parts.uri.path(), &mut call).await {
        Ok(Answer::Many(messages, keepalive, limit)) => {
            let timers = StreamTimers {
                keepalive,
                interval: Duration::from_secs(interval.unwrap_or(90)),
                deadline: limit.map(|limit| Instant::now() + limit),
            };
            ([(CONTENT_TYPE, STREAMED)], timers.body(until_gone(messages, sandbox.clone()), call))
                .into_response()
        }
        Ok(Answer::One(message)) => reply(Ok(message), is_streamed),
        Err(error) => {
            call.discard().await;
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
            Some(Err(error)) if error.code == Code::UNAVAILABLE && sandbox.state() != State::Running => {
                gone()
            }
            Some(message) => message,
            None if messages.take_result().is_some() => gone(),
            None => return None,
        };
        Some((message, (messages, sandbox)))
    });
    explained.boxed()
}
