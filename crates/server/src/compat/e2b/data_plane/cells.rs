//! The code interpreter.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, SystemTime};

use arenite_common::Result;
use arenite_node::Session;
use arenite_sandbox::interpreter::{
    Cell, CellError, CellEvent, CellEvents, CellLanguage, CellResult, Context, Formats,
};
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

const FIELDS: [(&str, &str); 14] = [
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
    ("application/vnd.arenite.chart+json", "chart"),
    // Code that was written for E2B may use its names in a raw bundle.
    ("e2b/data", "data"),
    ("e2b/chart", "chart"),
];

/// An E2B sandbox has their default contexts from its start. Here each starts with its first cell.
const ALWAYS_LISTED: [CellLanguage; 2] = [CellLanguage::Python, CellLanguage::JavaScript];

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
        given(&self.language).map_or(CellLanguage::Python, CellLanguage::named)
    }
}

/// E2B takes an empty field for a missing one.
fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

/// E2B also knows Python's default context as `default`.
fn context_id(id: &str) -> &str {
    if id == "default" { "python" } else { id }
}

async fn list_contexts(session: &Session) -> Result<Value> {
    let defaults = ALWAYS_LISTED.map(|language| session.default_context(language));
    let mut others = session.contexts().await?;
    others.retain(|context| !defaults.iter().any(|default| default.id == context.id));
    Ok(defaults.into_iter().chain(others).map(view).collect())
}

fn view(Context { id, language, cwd, .. }: Context) -> Value {
    json!({"id": id, "language": language.name(), "cwd": cwd})
}

pub async fn serve(session: Session, request: Request, interrupt_grace: Duration) -> ApiResult<Response> {
    let (parts, body) = request.into_parts();
    let request: InterpreterRequest = request::json(body).await?;
    let answer = match (&parts.method, &parts.uri.path().split('/').skip(1).collect::<Vec<_>>()[..]) {
        (&Method::POST, ["execute"]) => return Ok(execute(session, request, interrupt_grace).await?),
        (&Method::POST, ["contexts"]) => {
            view(session.create_context(request.language(), given(&request.cwd)).await?)
        }
        (&Method::GET, ["contexts"]) => list_contexts(&session).await?,
        (&Method::DELETE, ["contexts", id]) => session.delete_context(context_id(id)).await?.into(),
        (&Method::POST, ["contexts", id, "restart"]) => session.restart_context(context_id(id)).await?.into(),
        _ => return Err(ApiError::no_route(&parts.uri)),
    };
    Ok(Json(answer).into_response())
}

async fn execute(
    session: Session,
    request: InterpreterRequest,
    interrupt_grace: Duration,
) -> Result<Response> {
    let context = match given(&request.context_id) {
        Some(_) if given(&request.language).is_some() => {
            return Err(invalid("language", "a context has its own, so leave it out"));
        }
        Some(id) => context_id(id).to_owned(),
        None => session.default_context_id(&request.language()).await?,
    };
    let code = request.code.ok_or_else(|| invalid("code", "it is missing"))?;
    let instance = (*session).clone();
    let cell = Cell { code, env: request.env_vars.unwrap_or_default(), timeout: None, interrupt_grace };
    let events = session.run_cell(&context, cell).await?;
    // There are no keep-alive lines: an older Python SDK's timeout is for a silence, which they would never allow.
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
        // E2B's protocol cannot withdraw output, and its own server drops these too.
        CellEvent::Clear { .. } | CellEvent::Result(CellResult { is_update: true, .. }) => return Vec::new(),
        CellEvent::Result(CellResult { is_main, formats, .. }) => (false, result(is_main, formats)),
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
    line["extra"] = formats.into();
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
