//! A row of the grid as spans. Their texts, joined, are what was printed there.

use alacritty_terminal::Term;
use alacritty_terminal::index;
use alacritty_terminal::term::cell::{Cell, Flags};
use alacritty_terminal::term::color::Colors;
use alacritty_terminal::vte::ansi::{Color, NamedColor};
use arenite_api::{Line, Span, Style};

use super::handler::PRINTED_SPACE;
use super::palette;

const WIDEST_TAB: u16 = 8;

/// The flags that say where a cell lies, and not how it looks.
const LAYOUT: Flags = Flags::WRAPLINE
    .union(Flags::WIDE_CHAR)
    .union(Flags::WIDE_CHAR_SPACER)
    .union(Flags::LEADING_WIDE_CHAR_SPACER);

#[derive(Clone, Copy, PartialEq)]
enum Content {
    /// After the end of the text.
    Nothing,
    Tab,
    /// Any monospace font gives it one column.
    Plain,
    /// No font can be trusted with its width, so it has a span of its own.
    Special,
}

pub fn read_row<L>(term: &Term<L>, row: i32) -> Line {
    let cells = &term.grid()[index::Line(row)][..];
    let wrapped = cells.last().is_some_and(|cell| cell.flags.contains(Flags::WRAPLINE));
    let text_end = if wrapped { cells.len() } else { end_of_text(cells) };
    let mut spans = Vec::<Span>::new();
    let mut previous: Option<(&Cell, Content)> = None;
    for (column, cell) in cells.iter().enumerate() {
        let content = if column < text_end { content_of(cell) } else { Content::Nothing };
        if let (Some((before, its_content)), Some(span)) = (previous, spans.last_mut()) {
            let is_second_half = before.flags.contains(Flags::WIDE_CHAR) && span.cells == 1 && is_blank(cell);
            let is_within_tab = its_content == Content::Tab && span.cells < WIDEST_TAB && is_blank(cell);
            let continues = content == its_content && look_alike(before, cell);
            if is_second_half
                || (is_within_tab && look_alike(before, cell))
                || (continues && content == Content::Nothing)
            {
                span.cells += 1;
                continue;
            }
            if continues && content == Content::Plain {
                span.text.push(character_of(cell));
                span.cells += 1;
                continue;
            }
        }
        let mut text = String::new();
        if content != Content::Nothing {
            text.push(character_of(cell));
            text.extend(cell.zerowidth().unwrap_or_default());
        }
        spans.push(Span { text, cells: 1, style: style_of(cell, term.colors()) });
        previous = Some((cell, content));
    }
    spans.pop_if(|last| last.text.is_empty() && last.style == Style::default());
    Line { row, spans, wrapped }
}

fn has_marks(cell: &Cell) -> bool {
    cell.zerowidth().is_some_and(|marks| !marks.is_empty())
}

fn is_blank(cell: &Cell) -> bool {
    cell.c == ' ' && !has_marks(cell)
}

fn end_of_text(cells: &[Cell]) -> usize {
    cells.iter().rposition(|cell| !is_blank(cell)).map_or(0, |last| last + 1)
}

fn character_of(cell: &Cell) -> char {
    if cell.c == PRINTED_SPACE { ' ' } else { cell.c }
}

fn content_of(cell: &Cell) -> Content {
    match character_of(cell) {
        // A wide character did not fit here, and went to the next row.
        _ if cell.flags.contains(Flags::LEADING_WIDE_CHAR_SPACER) => Content::Nothing,
        _ if has_marks(cell) => Content::Special,
        '\t' => Content::Tab,
        // Latin, Cyrillic, and lines and blocks.
        ' '..='\u{17f}' | '\u{400}'..='\u{45f}' | '\u{2500}'..='\u{259f}' => Content::Plain,
        _ => Content::Special,
    }
}

fn look_alike(one: &Cell, other: &Cell) -> bool {
    one.fg == other.fg && one.bg == other.bg && LAYOUT.contains(one.flags ^ other.flags)
}

fn style_of(cell: &Cell, changed: &Colors) -> Style {
    let colour = |colour| match colour {
        Color::Named(NamedColor::Foreground | NamedColor::Background) => None,
        Color::Named(name) => Some(palette::colour(changed, name as usize).to_string()),
        Color::Indexed(index) => Some(palette::colour(changed, index.into()).to_string()),
        Color::Spec(exact) => Some(exact.to_string()),
    };
    Style {
        fg: colour(cell.fg),
        bg: colour(cell.bg),
        bold: cell.flags.contains(Flags::BOLD),
        dim: cell.flags.contains(Flags::DIM),
        italic: cell.flags.contains(Flags::ITALIC),
        underline: cell.flags.intersects(Flags::ALL_UNDERLINES),
        strikeout: cell.flags.contains(Flags::STRIKEOUT),
        inverse: cell.flags.contains(Flags::INVERSE),
        hidden: cell.flags.contains(Flags::HIDDEN),
    }
}
