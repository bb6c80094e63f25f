//! Commands that take several names. One failure does not stop the rest.

use anyhow::Result;

use super::api::Route;
use crate::streams;

/// Prints a name that the command was done to, or else why it was not. Returns an exit code.
pub fn print_outcome(name: &str, outcome: Result<()>) -> Result<u8> {
    if let Err(error) = outcome {
        streams::say(format_args!("{error:#}"));
        return Ok(crate::exit_code::FAILED);
    }
    streams::print(name)?;
    Ok(0)
}

pub async fn for_each(names: &[String], action: impl AsyncFn(&str) -> Result<()>) -> Result<u8> {
    let mut code = 0;
    for name in names {
        code = code.max(print_outcome(name, action(name).await)?);
    }
    Ok(code)
}

pub async fn delete_each(names: &[String], collection: &Route) -> Result<u8> {
    for_each(names, async |name| collection.join(name).delete().await).await
}

pub async fn post_each(names: &[String], collection: &Route, verb: &str) -> Result<u8> {
    for_each(names, async |name| collection.join(name).join(verb).post_only(&arenite_api::Empty {}).await)
        .await
}
