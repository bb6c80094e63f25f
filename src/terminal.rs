//! The user's own terminal, while a sandbox's program has it.

use arenite_api::Size;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

pub fn size() -> Size {
    let known = [stdin(), stdout(), stderr()]
        .into_iter()
        .flat_map(tcgetwinsize)
        .find(|size| size.ws_col > 0 && size.ws_row > 0);
    match known {
        Some(size) => Size { cols: size.ws_col.into(), rows: size.ws_row.into() },
        None => Size { cols: 80, rows: 24 },
    }
}

/// Passes every key on untouched, until it is dropped.
pub struct RawMode(Termios);

impl RawMode {
    /// `None` if stdin is no terminal.
    pub fn enter() -> Option<Self> {
        let before = tcgetattr(stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw).ok()?;
        Some(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}
