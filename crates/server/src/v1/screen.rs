//! A terminal's screen, emulated here so that a client has only to draw rows.

use std::num::NonZeroU16;
use std::time::Duration;

use arenite_api::{Frame, Line, Span, Style};
use arenite_sandbox::{Event, Execution, Update};
use axum::response::Response;
use futures_util::stream;
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::Named;
use super::lines;
use crate::app::App;
use crate::request::invalid;
use crate::rest::commands::instance_of;
use crate::rest::error::ApiResult;
use crate::rest::extract::{CommandId, CommandPath, Query};

const SCROLLBACK: usize = 1000;

/// How long a frame collects output.
const FRAME_TIME: Duration = Duration::from_millis(12);

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(read_screen))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ScreenQuery {
    /// From 2 to 500, as are the rows.
    cols: u16,
    rows: u16,
    /// How many lines to scroll up, of the last 1,000.
    back: Option<usize>,
}

struct Screen {
    execution: Execution,
    parser: vt100::Parser,
    counts: Counts,
    back: usize,
    shown: Vec<Vec<Span>>,
    ended: bool,
}

/// Where the output is within a control sequence. The emulator repeats work as often as a sequence says, so no count may
/// have over three digits.
#[derive(Clone, Copy)]
enum Counts {
    Outside,
    AfterEscape,
    Digits(u8),
}

impl Counts {
    fn shorten(&mut self, bytes: &[u8]) -> Vec<u8> {
        let keep = |byte: &u8| {
            *self = match (*self, byte) {
                (_, 0x1b) => Self::AfterEscape,
                (Self::AfterEscape, b'[') | (Self::Digits(_), b';' | b':') => Self::Digits(0),
                (Self::Digits(3), b'0'..=b'9') => return false,
                (Self::Digits(count), b'0'..=b'9') => Self::Digits(count + 1),
                // After `?` the numbers are those of modes.
                (_, b'?'..=b'~' | 0x18 | 0x1a) | (Self::AfterEscape, b' '..=b'>') => Self::Outside,
                (same, _) => same,
            };
            true
        };
        bytes.iter().copied().filter(keep).collect()
    }
}

/// Stream what a terminal of this size shows of a command's output, one frame a line
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/commands/{command_id}/screen",
    params(CommandPath, ScreenQuery),
    responses((status = OK, body = Frame, content_type = "application/x-ndjson"))
)]
async fn read_screen(
    Named(sandbox): Named,
    CommandId(id): CommandId,
    Query(query): Query<ScreenQuery>,
) -> ApiResult<Response> {
    let side = |field, len| match NonZeroU16::new(len) {
        Some(side) if (2..=500).contains(&len) => Ok(side),
        _ => Err(invalid(field, "it must be from 2 to 500")),
    };
    let parser = vt100::Parser::new(side("rows", query.rows)?, side("cols", query.cols)?, SCROLLBACK);
    let execution = instance_of(&sandbox, &id)?.attach(&id, 0, true).await?;
    let screen = Screen {
        execution,
        parser,
        counts: Counts::Outside,
        back: query.back.unwrap_or(0),
        shown: Vec::new(),
        ended: false,
    };
    let frames = stream::unfold(screen, async |mut screen| {
        if screen.ended {
            return None;
        }
        screen.read_output().await;
        Some((screen.frame(), screen))
    });
    Ok(lines::respond(frames))
}

impl Screen {
    async fn read_output(&mut self) {
        let mut update = self.execution.next().await;
        let until = Instant::now() + FRAME_TIME;
        loop {
            match update {
                Ok(Some(Update::Event { event: Event::Output { bytes, .. }, .. })) => {
                    for piece in bytes.chunks(64) {
                        self.parser.process(&self.counts.shorten(piece));
                        tokio::task::consume_budget().await;
                    }
                }
                Ok(Some(Update::Event { event: Event::Ended(_), .. }) | None) | Err(_) => self.ended = true,
                Ok(Some(_)) => {}
            }
            if self.ended || Instant::now() >= until {
                return;
            }
            let Ok(next) = timeout_at(until, self.execution.next()).await else { return };
            update = next;
        }
    }

    fn frame(&mut self) -> Frame {
        self.parser.screen_mut().set_scrollback(self.back);
        let screen = self.parser.screen();
        let now: Vec<_> = (0..screen.size().0.get()).map(|row| spans(screen, row)).collect();
        let changed =
            now.iter().zip(0..).filter(|(spans, row)| self.shown.get(usize::from(*row)) != Some(*spans));
        let lines = changed.map(|(spans, row)| Line { row, spans: spans.clone() }).collect();
        self.shown = now;
        let shows_cursor = !screen.hide_cursor() && screen.scrollback() == 0;
        Frame {
            lines,
            cursor: if shows_cursor { Some(screen.cursor_position().into()) } else { None },
            application_cursor: screen.application_cursor(),
            bracketed_paste: screen.bracketed_paste(),
            back: screen.scrollback(),
            ended: self.ended,
        }
    }
}

fn spans(screen: &vt100::Screen, row: u16) -> Vec<Span> {
    let colour = |colour| match colour {
        vt100::Color::Default => serde_json::Value::Null,
        vt100::Color::Idx(index) => index.into(),
        vt100::Color::Rgb(red, green, blue) => format!("#{red:02x}{green:02x}{blue:02x}").into(),
    };
    let mut spans = Vec::<Span>::new();
    let cells = (0..screen.size().1.get()).filter_map(|column| screen.cell(row, column));
    for cell in cells.filter(|cell| !cell.is_wide_continuation()) {
        let (fg, bg) = (colour(cell.fgcolor()), colour(cell.bgcolor()));
        let style = Style {
            fg,
            bg,
            bold: cell.bold(),
            dim: cell.dim(),
            italic: cell.italic(),
            underline: cell.underline(),
            inverse: cell.inverse(),
        };
        let text = if cell.has_contents() { cell.contents() } else { " " };
        match spans.last_mut() {
            // No font can be trusted with the width of anything else.
            Some(last)
                if last.style == style && text.is_ascii() && last.text.len() == usize::from(last.cells) =>
            {
                last.text.push_str(text);
                last.cells += 1;
            }
            _ => spans.push(Span { text: text.into(), cells: 1 + u16::from(cell.is_wide()), style }),
        }
    }
    spans
}
