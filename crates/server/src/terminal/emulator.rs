//! One terminal's state: output goes in, and answers to its queries come out. It does no I/O.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use alacritty_terminal::Term;
use alacritty_terminal::event::{Event, EventListener, WindowSize};
use alacritty_terminal::grid::Dimensions;
use alacritty_terminal::index::Line;
use alacritty_terminal::term::{Config, TermMode};
use alacritty_terminal::vte::ansi::{Processor, Timeout};
use arenite_sandbox::TerminalSize;

use super::bounds::SequenceFilter;
use super::handler::GridHandler;
use super::palette;

/// How many lines are kept above the screen.
pub const HISTORY: usize = 1000;

/// The grid does not count the lines that scroll. With room to spare, the growth of its history tells.
const HISTORY_ROOM: usize = 2 * HISTORY;

pub struct Emulator {
    pub term: Term<Listener>,
    /// How many lines have left the top of the screen.
    pub scrolled: usize,
    /// Changes whenever the lines that a viewer has are of no more use.
    pub generation: u64,
    parser: Processor<NeverHoldBack>,
    filter: SequenceFilter,
    events: Receiver<Event>,
}

pub struct Listener(Sender<Event>);

impl EventListener for Listener {
    fn send_event(&self, event: Event) {
        let _ = self.0.send(event);
    }
}

/// The parser could hold back megabytes of a synchronized update, and apply them in one call. Frames do that job here.
#[derive(Default)]
struct NeverHoldBack;

impl Timeout for NeverHoldBack {
    fn set_timeout(&mut self, _: Duration) {}

    fn clear_timeout(&mut self) {}

    fn pending_timeout(&self) -> bool {
        false
    }
}

struct GridSize {
    columns: usize,
    rows: usize,
}

impl Dimensions for GridSize {
    fn total_lines(&self) -> usize {
        self.screen_lines()
    }

    fn screen_lines(&self) -> usize {
        self.rows
    }

    fn columns(&self) -> usize {
        self.columns
    }
}

impl Emulator {
    pub fn new(size: TerminalSize) -> Self {
        let (sender, events) = channel();
        let config = Config { scrolling_history: HISTORY_ROOM, ..Config::default() };
        let size = GridSize { columns: size.columns.into(), rows: size.rows.into() };
        Self {
            term: Term::new(config, &size, Listener(sender)),
            scrolled: 0,
            generation: 0,
            parser: Processor::new(),
            filter: SequenceFilter::default(),
            events,
        }
    }

    /// Returns the answers to the queries in `output`.
    pub fn feed(&mut self, output: &[u8]) -> String {
        let history = self.term.history_size();
        let mut handler = GridHandler { term: &mut self.term, has_replaced_history: false };
        self.parser.advance(&mut handler, &self.filter.apply(output));
        if handler.has_replaced_history {
            self.generation += 1;
        }
        self.scrolled += self.term.history_size().saturating_sub(history);
        self.trim_history();
        self.events.try_iter().filter_map(|event| self.answer(event)).collect()
    }

    /// Wraps the lines anew.
    pub fn resize(&mut self, size: TerminalSize) {
        let (columns, rows) = (size.columns.into(), size.rows.into());
        let (old_rows, old_history) = (self.term.screen_lines(), self.term.history_size());
        if (columns, rows) == (self.term.columns(), old_rows) {
            return;
        }
        self.term.resize(GridSize { columns, rows: old_rows });
        // Lines that wrap push others up, even if the screen has room. A screen that grows takes them back.
        let pushed_up = self.term.history_size().saturating_sub(old_history);
        self.term.resize(GridSize { columns, rows: old_rows - pushed_up.min(self.unused_rows()) });
        self.term.resize(GridSize { columns, rows: old_rows });
        self.term.resize(GridSize { columns, rows });
        self.generation += 1;
        self.trim_history();
    }

    /// At the bottom of the screen.
    fn unused_rows(&self) -> usize {
        let grid = self.term.grid();
        let below_cursor = grid.cursor.point.line.0 + 1..grid.screen_lines() as i32;
        below_cursor.rev().take_while(|row| grid[Line(*row)].is_clear()).count()
    }

    fn trim_history(&mut self) {
        if !self.term.mode().contains(TermMode::ALT_SCREEN) {
            self.term.grid_mut().update_history(HISTORY);
            self.term.grid_mut().update_history(HISTORY_ROOM);
        }
    }

    fn answer(&self, event: Event) -> Option<String> {
        match event {
            Event::PtyWrite(answer) => Some(answer),
            Event::ColorRequest(index, format) => Some(format(palette::colour(self.term.colors(), index))),
            Event::TextAreaSizeRequest(format) => Some(format(WindowSize {
                num_lines: self.term.screen_lines() as u16,
                num_cols: self.term.columns() as u16,
                cell_width: 8,
                cell_height: 17,
            })),
            _ => None,
        }
    }
}
