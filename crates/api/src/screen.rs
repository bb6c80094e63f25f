//! A terminal's screen.

use std::ops::Not;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ScreenRequest {
    /// From 2 to 500, as are the rows.
    pub cols: u16,
    pub rows: u16,
    /// Whether to answer the queries that the command has printed already. Set it if the command is new.
    #[serde(default)]
    pub from_start: bool,
}

/// To apply one: if it is `fresh`, forget all lines. Add `scrolled` lines at the end, keep the last `history` and
/// `rows` of them, and replace those in `lines`.
#[derive(Serialize, ToSchema)]
pub struct Frame {
    pub cols: usize,
    pub rows: usize,
    pub fresh: bool,
    /// How many lines have left the top of the screen since the last frame.
    pub scrolled: usize,
    /// How many lines there are above the screen.
    pub history: usize,
    pub lines: Vec<Line>,
    /// The row and the column, from 0. Null while it is hidden.
    pub cursor: Option<[usize; 2]>,
    pub cursor_shape: CursorShape,
    /// Whether the arrow keys are to be sent as `ESC O`.
    pub application_cursor: bool,
    pub bracketed_paste: bool,
    /// What the program wants to hear of the mouse.
    pub mouse: Option<MouseEvents>,
    pub mouse_encoding: MouseEncoding,
    /// Whether the wheel is to be sent as arrow keys, if `mouse` is null.
    pub wheel_sends_arrows: bool,
    /// Whether `ESC [ I` and `ESC [ O` are to be sent as the focus comes and goes.
    pub reports_focus: bool,
    pub ended: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CursorShape {
    Block,
    Underline,
    Beam,
}

/// Each includes those before it.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum MouseEvents {
    Clicks,
    Drags,
    Moves,
}

/// The formats of xterm's modes 1000, 1005 and 1006.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum MouseEncoding {
    Bytes,
    Utf8,
    Sgr,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct Line {
    /// From 0. The lines above the screen are negative.
    pub row: i32,
    pub spans: Vec<Span>,
    /// Whether its text goes on in the next row.
    pub wrapped: bool,
}

#[derive(Clone, PartialEq, Serialize, ToSchema)]
pub struct Span {
    /// What was printed. It is empty for cells that only have a colour. A tab has a span of its own.
    pub text: String,
    /// Its width in columns.
    pub cells: u16,
    #[serde(flatten)]
    pub style: Style,
}

/// A field that has its default is left out.
#[derive(Clone, Default, PartialEq, Serialize, ToSchema)]
#[serde(default)]
pub struct Style {
    /// As `#rrggbb`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fg: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bg: Option<String>,
    #[serde(skip_serializing_if = "Not::not")]
    pub bold: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub dim: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub italic: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub underline: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub strikeout: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub inverse: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub hidden: bool,
}
