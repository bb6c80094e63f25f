//! Which back ends a server or a build may use.

use arenite_common::{Error, Result};
use arenite_isolation::{Ability, Backend};

#[derive(Clone, Copy, Default)]
pub struct Backends {
    /// `None` takes the first that works, but never one below `weakest`, or one that gives no root of its own.
    pub usual: Option<Backend>,
    /// By default the usual one.
    pub weakest: Option<Backend>,
}

impl Backends {
    pub(crate) fn candidates(self) -> Result<Vec<Backend>> {
        let weakest = self.weakest.unwrap_or(Backend::Process);
        let Some(usual) = self.usual else {
            let fits = |backend: &Backend| *backend >= weakest && backend.can(Ability::Container);
            let fitting: Vec<_> = Backend::AUTO.into_iter().filter(fits).collect();
            return Ok(if fitting.is_empty() { vec![weakest] } else { fitting });
        };
        if usual < weakest {
            return Err(Error::invalid(format!(
                "the {usual} back end is weaker than --min-backend {weakest}; change one"
            )));
        }
        Ok(vec![usual])
    }
}
