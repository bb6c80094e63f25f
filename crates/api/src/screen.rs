//! A terminal's screen.

use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Frame {
    /// The rows that have changed, which at first is all of them.
    pub lines: Vec<Line>,
    /// The row and the column, from 0. Null while it is hidden.
    pub cursor: Option<[u16; 2]>,
    /// Whether the arrow keys are to be sent as `ESC O`.
    pub application_cursor: bool,
    pub bracketed_paste: bool,
    /// How far it could scroll up.
    pub back: usize,
    pub ended: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Line {
    pub row: u16,
    pub spans: Vec<Span>,
}

#[derive(Clone, PartialEq, Serialize, ToSchema)]
pub struct Span {
    pub text: String,
    /// Its width in columns.
    pub cells: u16,
    #[serde(flatten)]
    pub style: Style,
}

#[derive(Clone, PartialEq, Serialize, ToSchema)]
pub struct Style {
    /// Null, a number of the palette, or `#rrggbb`.
    pub fg: Value,
    pub bg: Value,
    pub bold: bool,
    pub dim: bool,
    pub italic: bool,
    pub underline: bool,
    pub inverse: bool,
}
