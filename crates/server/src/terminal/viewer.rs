//! What one client has been shown, so that a frame holds only the difference.

use alacritty_terminal::grid::Dimensions;
use alacritty_terminal::term::TermMode;
use alacritty_terminal::vte::ansi;
use arenite_api::{CursorShape, Frame, Line, MouseEncoding, MouseEvents};

use super::emulator::Emulator;
use super::rows::read_row;

/// Once a frame has this many, it gets no older lines of the history.
const MOST_SPANS: usize = 30_000;

#[derive(Default)]
pub struct Viewer {
    wants_history: bool,
    /// These two are the emulator's, as of the last frame.
    generation: Option<u64>,
    scrolled: usize,
    /// How many lines above the screen the client has.
    history: usize,
    screen: Vec<Line>,
}

impl Viewer {
    pub fn new(wants_history: bool) -> Self {
        Self { wants_history, ..Self::default() }
    }

    pub fn frame(&mut self, emulator: &Emulator, ended: bool) -> Frame {
        let term = &emulator.term;
        let fresh = self.generation != Some(emulator.generation);
        let scrolled = if self.wants_history && !fresh { emulator.scrolled - self.scrolled } else { 0 };
        let available = if self.wants_history { term.history_size() } else { 0 };
        if fresh {
            self.screen.clear();
        }
        let new_history = if fresh { available } else { available.min(scrolled) };
        self.history = if fresh { available } else { available.min(self.history + scrolled) };

        let screen: Vec<_> = (0..term.screen_lines() as i32).map(|row| read_row(term, row)).collect();
        let mut lines: Vec<_> = screen.iter().filter(|line| !self.has(line, scrolled)).cloned().collect();
        let mut spans = 0;
        for above in 1..=new_history {
            if spans > MOST_SPANS {
                self.history = above - 1;
                break;
            }
            let line = read_row(term, -(above as i32));
            spans += line.spans.len();
            if !self.has(&line, scrolled) {
                lines.push(line);
            }
        }
        (self.generation, self.scrolled, self.screen) =
            (Some(emulator.generation), emulator.scrolled, screen);

        let (mode, cursor) = (*term.mode(), term.grid().cursor.point);
        let position = [cursor.line.0 as usize, cursor.column.0];
        Frame {
            cols: term.columns(),
            rows: term.screen_lines(),
            fresh,
            scrolled,
            history: self.history,
            lines,
            cursor: mode.contains(TermMode::SHOW_CURSOR).then_some(position),
            cursor_shape: match term.cursor_style().shape {
                ansi::CursorShape::Underline => CursorShape::Underline,
                ansi::CursorShape::Beam => CursorShape::Beam,
                _ => CursorShape::Block,
            },
            application_cursor: mode.contains(TermMode::APP_CURSOR),
            bracketed_paste: mode.contains(TermMode::BRACKETED_PASTE),
            mouse: mouse_events(mode),
            mouse_encoding: mouse_encoding(mode),
            wheel_sends_arrows: mode.contains(TermMode::ALT_SCREEN | TermMode::ALTERNATE_SCROLL),
            reports_focus: mode.contains(TermMode::FOCUS_IN_OUT),
            ended,
        }
    }

    /// Whether the client has this line already, `scrolled` rows further down.
    fn has(&self, line: &Line, scrolled: usize) -> bool {
        let shown = scrolled.checked_add_signed(line.row as isize).and_then(|row| self.screen.get(row));
        shown.is_some_and(|shown| shown.wrapped == line.wrapped && shown.spans == line.spans)
    }
}

fn mouse_events(mode: TermMode) -> Option<MouseEvents> {
    if mode.contains(TermMode::MOUSE_MOTION) {
        Some(MouseEvents::Moves)
    } else if mode.contains(TermMode::MOUSE_DRAG) {
        Some(MouseEvents::Drags)
    } else if mode.contains(TermMode::MOUSE_REPORT_CLICK) {
        Some(MouseEvents::Clicks)
    } else {
        None
    }
}

fn mouse_encoding(mode: TermMode) -> MouseEncoding {
    if mode.contains(TermMode::SGR_MOUSE) {
        MouseEncoding::Sgr
    } else if mode.contains(TermMode::UTF8_MOUSE) {
        MouseEncoding::Utf8
    } else {
        MouseEncoding::Bytes
    }
}
