//! What a program may do to the grid. Titles, links and the clipboard are left out: nothing shows them, and they
//! would take any amount of memory.

use alacritty_terminal::Term;
use alacritty_terminal::event::EventListener;
use alacritty_terminal::index::Column;
use alacritty_terminal::term::TermMode;
use alacritty_terminal::vte::ansi::{
    Attr, CharsetIndex, ClearMode, CursorShape, CursorStyle, Handler, LineClearMode, Mode, NamedPrivateMode,
    PrivateMode, Rgb, StandardCharset, TabulationClearMode,
};
use unicode_width::UnicodeWidthChar;

/// Stands in the grid for a space that was printed, since a cell that never was has a space too. Unicode keeps this
/// character for such uses.
pub const PRINTED_SPACE: char = '\u{fdd0}';

const MOST_COMBINING_MARKS: usize = 8;

const ALTERNATE_SCREEN: PrivateMode = PrivateMode::Named(NamedPrivateMode::SwapScreenAndSetRestoreCursor);

pub struct GridHandler<'a, L> {
    pub term: &'a mut Term<L>,
    /// Whether the lines above the screen have changed in another way than by scrolling.
    pub has_replaced_history: bool,
}

impl<L> GridHandler<'_, L> {
    /// Programs also erase with spaces: over other text, and anywhere on a full screen.
    fn would_space_erase(&self) -> bool {
        let grid = self.term.grid();
        let covers_text = !grid.cursor.input_needs_wrap && grid[grid.cursor.point].c != ' ';
        covers_text || self.term.mode().contains(TermMode::ALT_SCREEN)
    }

    /// A mark joins the cell under the cursor, or one of the two before it.
    fn has_room_for_mark(&self) -> bool {
        let grid = self.term.grid();
        let (row, column) = (&grid[grid.cursor.point.line], grid.cursor.point.column.0);
        let marks = |column| row[Column(column)].zerowidth().map_or(0, <[char]>::len);
        (column.saturating_sub(2)..=column).all(|column| marks(column) < MOST_COMBINING_MARKS)
    }

    /// Alacritty knows only the newest of xterm's three numbers for the alternate screen.
    fn translate(&mut self, mode: PrivateMode) -> PrivateMode {
        if !matches!(mode, ALTERNATE_SCREEN | PrivateMode::Unknown(47 | 1047)) {
            return mode;
        }
        self.has_replaced_history = true;
        ALTERNATE_SCREEN
    }
}

macro_rules! pass_on {
    ($($method:ident($($argument:ident: $kind:ty),*);)*) => {
        $(fn $method(&mut self, $($argument: $kind),*) {
            Handler::$method(&mut *self.term, $($argument),*)
        })*
    };
}

impl<L: EventListener> Handler for GridHandler<'_, L> {
    fn input(&mut self, character: char) {
        match character {
            ' ' if !self.would_space_erase() => self.term.input(PRINTED_SPACE),
            PRINTED_SPACE => self.term.input(char::REPLACEMENT_CHARACTER),
            _ if character.width() == Some(0) && !self.has_room_for_mark() => {}
            _ => self.term.input(character),
        }
    }

    fn clear_screen(&mut self, mode: ClearMode) {
        self.has_replaced_history |= matches!(mode, ClearMode::Saved);
        self.term.clear_screen(mode);
    }

    fn reset_state(&mut self) {
        self.has_replaced_history = true;
        self.term.reset_state();
    }

    fn set_private_mode(&mut self, mode: PrivateMode) {
        let mode = self.translate(mode);
        self.term.set_private_mode(mode);
    }

    fn unset_private_mode(&mut self, mode: PrivateMode) {
        let mode = self.translate(mode);
        self.term.unset_private_mode(mode);
    }

    pass_on! {
        goto(line: i32, column: usize);
        goto_line(line: i32);
        goto_col(column: usize);
        move_up(count: usize);
        move_down(count: usize);
        move_forward(count: usize);
        move_backward(count: usize);
        move_down_and_cr(count: usize);
        move_up_and_cr(count: usize);
        backspace();
        carriage_return();
        linefeed();
        newline();
        reverse_index();
        save_cursor_position();
        restore_cursor_position();
        set_cursor_style(style: Option<CursorStyle>);
        set_cursor_shape(shape: CursorShape);

        put_tab(count: u16);
        move_backward_tabs(count: u16);
        move_forward_tabs(count: u16);
        set_horizontal_tabstop();
        clear_tabs(mode: TabulationClearMode);
        set_tabs(interval: u16);

        scroll_up(count: usize);
        scroll_down(count: usize);
        set_scrolling_region(top: usize, bottom: Option<usize>);
        insert_blank(count: usize);
        insert_blank_lines(count: usize);
        delete_lines(count: usize);
        delete_chars(count: usize);
        erase_chars(count: usize);
        clear_line(mode: LineClearMode);
        decaln();

        terminal_attribute(attribute: Attr);
        set_color(index: usize, colour: Rgb);
        reset_color(index: usize);
        set_active_charset(index: CharsetIndex);
        configure_charset(index: CharsetIndex, charset: StandardCharset);
        set_mode(mode: Mode);
        unset_mode(mode: Mode);
        set_keypad_application_mode();
        unset_keypad_application_mode();

        identify_terminal(intermediate: Option<char>);
        device_status(question: usize);
        report_mode(mode: Mode);
        report_private_mode(mode: PrivateMode);
        dynamic_color_sequence(prefix: String, index: usize, terminator: &str);
        text_area_size_pixels();
        text_area_size_chars();
    }
}
