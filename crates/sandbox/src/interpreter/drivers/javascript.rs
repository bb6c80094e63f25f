//! The driver of JavaScript cells.

use arenite_common::Result;

use crate::instance::{Command, Instance};

pub async fn command(_instance: &Instance, _is_typescript: bool) -> Result<Command> {
    let texts = [("ARENITE_DRIVER", include_str!("driver.js"))];
    let env = texts.iter().map(|(name, text)| (name.into(), text.into())).collect();
    Ok(Command { env, ..Command::new(["node", "-e", "eval(process.env.ARENITE_DRIVER)"]) })
}
