//! Why something is done, and who asked.

use arenite_catalog::{Cause, Event};

tokio::task_local! {
    static CURRENT: Origin;
}

/// The server sets one around each request, so no dialect has to pass it along.
#[derive(Clone, Debug)]
pub struct Origin {
    pub cause: Cause,
    /// `owner`, or a token's id.
    pub by: Option<String>,
    pub detail: Option<String>,
}

impl Origin {
    pub fn of(cause: Cause) -> Self {
        Self { cause, by: None, detail: None }
    }

    pub fn with_detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    /// That of the request which this task works on.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or(Self::of(Cause::Request))
    }

    /// Makes this the current one while `work` runs.
    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    /// For a part of the current request that gets a task of its own.
    pub fn inherit<F: Future>(work: F) -> impl Future<Output = F::Output> {
        Self::current().scope(work)
    }

    pub fn event(&self, name: &'static str) -> Event {
        Event {
            cause: Some(self.cause),
            by: self.by.clone(),
            detail: self.detail.clone(),
            ..Event::new(name)
        }
    }
}
