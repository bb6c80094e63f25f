//! The driver of bash cells.

use crate::instance::Command;

pub fn command() -> Command {
    let texts = [("ARENITE_DRIVER", include_str!("driver.bash"))];
    let env = texts.iter().map(|(name, text)| (name.into(), text.into())).collect();
    Command { env, ..Command::new(["bash", "-c", "eval \"$ARENITE_DRIVER\""]) }
}
