//! The state that this dialect's routes share.

use std::ops::Deref;
use std::sync::Arc;

use super::keys::Keys;
use crate::app::{App, AppState};

/// Where the operator has named no domain. Clients take no wildcard certificate for `localhost` itself.
pub const LOCAL_DOMAIN: &str = "e2b.localhost";

#[derive(Clone)]
pub(crate) struct E2bState {
    app: App,
    pub(super) keys: Arc<Keys>,
}

impl Deref for E2bState {
    type Target = AppState;

    fn deref(&self) -> &AppState {
        &self.app
    }
}

impl E2bState {
    pub fn new(app: App, owners_token: &str) -> Self {
        Self { keys: Keys::new(owners_token, app.node.clone()).into(), app }
    }

    /// For another workspace.
    pub fn for_app(&self, app: App) -> Self {
        Self { app, keys: self.keys.clone() }
    }
}
