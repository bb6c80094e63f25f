//! The driver of JavaScript cells.

use crate::instance::Command;

pub fn command() -> Command {
    let texts = [("ARENITE_DRIVER", include_str!("driver.js"))];
    let env = texts.iter().map(|(name, text)| (name.into(), text.into())).collect();
    Command { env, ..Command::new(["node", "-e", "eval(process.env.ARENITE_DRIVER)"]) }
}
