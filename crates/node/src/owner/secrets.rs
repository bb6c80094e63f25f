//! Gives a running sandbox the use of its secrets and header rules.

use arenite_catalog::{Settings, State};
use arenite_sandbox::Instance;
use arenite_secrets::SandboxSecrets;

use super::Owner;
use crate::events::observe_secrets;

impl Owner {
    /// Call it before the sandbox's network is set.
    pub(super) fn connect_secrets(&self, instance: &Instance, settings: &Settings) {
        if settings.secrets.is_empty() && settings.header_rules.is_empty() && self.secrets.get().is_none() {
            return;
        }
        let secrets = self.secrets.get_or_init(|| {
            let observer = observe_secrets(self.sandbox.recorder.clone(), &self.sandbox.record());
            SandboxSecrets::new(self.services.secrets.clone(), &self.sandbox.workspace(), observer)
        });
        secrets.set_rights(settings.secrets.clone(), settings.header_rules.clone());
        instance.egress().set_interceptor(secrets.clone());
    }

    /// After its header rules have changed.
    pub(super) async fn renew_trust(&self) {
        if let (State::Running, Some(instance)) = (self.sandbox.state(), self.sandbox.instance()) {
            instance.renew_trust().await;
        }
    }
}
