//! The code interpreter.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, SystemTime};

use arenite_common::Result;
use arenite_node::Session;
use arenite_sandbox::interpreter::{Cell, CellError, CellEvent, CellEvents, CellLanguage, Context, Formats};
use arenite_sandbox::{CHUNK, Stream};
use axum::Json;
use axum::body::Body;
use axum::extract::Request;
use axum::http::Method;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use crate::compat::e2b::error::{ApiError, ApiResult};
use crate::request::{self, invalid};
use arenite_api::time::write_time;

const FIELDS: [(&str, &str); 11] = [
    ("text/plain", "text"),
    ("text/html", "html"),
    ("text/markdown", "markdown"),
    ("text/latex", "latex"),
    ("image/svg+xml", "svg"),
    ("image/png", "png"),
    ("image/jpeg", "jpeg"),
    ("application/pdf", "pdf"),
    ("application/javascript", "javascript"),
    ("application/json", "json"),
    ("application/vnd.arenite.columns+json", "data"),
];

/// How long the start of a line waits for its end.
const LINE_TIMEOUT: Duration = Duration::from_millis(200);

const RESTARTED: &str = "arenite: the context was restarted, and has lost its state\n";

#[derive(Deserialize)]
struct InterpreterRequest {
    code: Option<String>,
    context_id: Option<String>,
    language: Option<String>,
    env_vars: Option<BTreeMap<String, String>>,
    cwd: Option<String>,
}

impl InterpreterRequest {
    fn language(&self) -> CellLanguage {
        self.language.as_deref().map_or(CellLanguage::Python, CellLanguage::named)
    }
}

fn view(Context { id, language, cwd }: Context) -> Value {
    json!({"id": id, "language": language.name(), "cwd": cwd})
}

pub async fn serve(session: Session, request: Request) -> ApiResult<Response> {
    let (parts, body) = request.into_parts();
    let request: InterpreterRequest = request::json(body).await?;
    let answer = match (&parts.method, &parts.uri.path().split('/').skip(1).collect::<Vec<_>>()[..]) {
        (&Method::POST, ["execute"]) => return Ok(execute(session, request).await?),
        (&Method::POST, ["contexts"]) => {
            view(session.create_context(request.language(), request.cwd.as_deref()).await?)
        }
        (&Method::GET, ["contexts"]) => session.contexts().await?.into_iter().map(view).collect(),
        (&Method::DELETE, ["contexts", id]) => session.delete_context(id).await?.into(),
        (&Method::POST, ["contexts", id, "restart"]) => session.restart_context(id).await?.into(),
        _ => return Err(ApiError::no_route(&parts.uri)),
    };
    Ok(Json(answer).into_response())
}

async fn execute(session: Session, request: InterpreterRequest) -> Result<Response> {
    let context = match &request.context_id {
        Some(_) if request.language.is_some() => {
            return Err(invalid("language", "a context has its own, so leave it out"));
        }
        Some(id) => id.clone(),
        None => request.language().name().into(),
    };
    let code = request.code.ok_or_else(|| invalid("code", "it is missing"))?;
    let instance = (*session).clone();
    let cell = Cell { code, env: request.env_vars.unwrap_or_default(), timeout: None };
    let events = session.run_cell(&context, cell).await?;
    // There are no keep-alive lines: the Python SDK's timeout is for a silence, and they would put it off for ever.
    let lines =
        stream::unfold((WholeLines { events, next: None }, instance), async |(mut events, instance)| {
            let event = events.next().await?;
            let lines = if matches!(event, CellEvent::Error(_)) && instance.usage().await.is_err() {
                sandbox_gone().right_stream()
            } else {
                stream::iter([Ok(translate(event).iter().map(write_line).collect::<String>())]).left_stream()
            };
            Some((lines, (events, instance)))
        });
    let lines = lines.flatten();
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

/// An error line that says so, and then a break. No line makes the SDKs raise: after a stream that ends well
/// they would return the cell as if it had merely failed, and only after a break do they ask after the sandbox.
fn sandbox_gone() -> impl futures_util::Stream<Item = Result<String, &'static str>> {
    const WHY: &str = "the sandbox was killed or stopped during the cell";
    let line = json!({"type": "error", "name": "SandboxStopped", "value": WHY, "traceback": ""});
    let break_off = async {
        // Lets the connection send the line.
        tokio::task::yield_now().await;
        Err(WHY)
    };
    stream::iter([Ok(write_line(&line))]).chain(stream::once(break_off))
}

/// Callers join pieces of output with line ends, so one `print` must not come as two.
struct WholeLines {
    events: CellEvents,
    next: Option<CellEvent>,
}

impl WholeLines {
    async fn next(&mut self) -> Option<CellEvent> {
        let mut event = match self.next.take() {
            Some(event) => event,
            None => self.events.recv().await?,
        };
        let give_up = Instant::now() + LINE_TIMEOUT;
        while let CellEvent::Output { stream, text } = &mut event
            && !text.ends_with('\n')
            && text.len() < CHUNK
            && self.next.is_none()
            && let Ok(Some(next)) = timeout_at(give_up, self.events.recv()).await
        {
            match next {
                CellEvent::Output { stream: same, text: more } if same == *stream => text.push_str(&more),
                other => self.next = Some(other),
            }
        }
        Some(event)
    }
}

fn translate(event: CellEvent) -> Vec<Value> {
    let output = |stream, text: &str| json!({"type": stream, "text": text, "timestamp": write_time(SystemTime::now())});
    let (restarted, line) = match event {
        CellEvent::Begun { count, restarted } => {
            (restarted, json!({"type": "number_of_executions", "execution_count": count}))
        }
        CellEvent::Output { stream, text } => {
            (false, output(if stream == Stream::Stderr { "stderr" } else { "stdout" }, &text))
        }
        CellEvent::Result { main, formats } => (false, result(main, formats)),
        CellEvent::Error(CellError { name, value, traceback }) => {
            (false, json!({"type": "error", "name": name, "value": value, "traceback": traceback}))
        }
        CellEvent::Ended { restarted, .. } => (restarted, json!({"type": "end_of_execution"})),
    };
    if restarted { vec![output("stderr", RESTARTED), line] } else { vec![line] }
}

fn result(main: bool, mut formats: Formats) -> Value {
    let mut line = json!({"type": "result", "is_main_result": main});
    for (kind, field) in FIELDS {
        if let Some(value) = formats.remove(kind) {
            line[field] = value;
        }
    }
    let text = line["text"].as_str().unwrap_or_default();
    if let Some(inner) =
        ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
    {
        line["text"] = inner.into();
    }
    if !formats.is_empty() {
        line["extra"] = formats.into();
    }
    line
}

/// In ASCII, since the Python SDK also ends a line at U+2028 and the like.
fn write_line(line: &Value) -> String {
    let mut text = String::new();
    for c in line.to_string().chars().chain(['\n']) {
        if c.is_ascii() {
            text.push(c);
        } else {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(text, "\\u{unit:04x}");
            }
        }
    }
    text
}
