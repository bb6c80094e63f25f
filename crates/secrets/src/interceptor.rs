//! One sandbox's secrets and header rules, as its way out sees them.

use std::sync::{Arc, Mutex};

use arenite_catalog::{HeaderRule, SecretGrant};
use arenite_common::{Context, Result, lock};
use arenite_egress::{Intercepted, Interceptor, Pending, SitePattern};
use tokio::sync::OnceCell;

use crate::access::{Access, Observer, Rights};
use crate::handshake::{Halves, Handshakes};
use crate::proxy;
use crate::store::Secrets;
use crate::stream::Stream;

/// The sites whose connections are opened.
struct Opened {
    sites: Arc<[SitePattern]>,
    /// The authority's, for just those. It is made when it is first asked for.
    certificate: Option<Arc<str>>,
}

pub struct SandboxSecrets {
    access: Arc<Access>,
    handshakes: OnceCell<Handshakes>,
    /// `None` until they have been looked up.
    opened: Mutex<Option<Opened>>,
}

impl SandboxSecrets {
    /// It may use nothing yet. `observer` hears of each use.
    pub fn new(store: Secrets, workspace: &str, observer: Observer) -> Arc<Self> {
        let access = Arc::new(Access::new(store, workspace, observer));
        Arc::new(Self { access, handshakes: OnceCell::new(), opened: Mutex::default() })
    }

    /// Holds from the next request, also on a connection that is open.
    pub fn set_rights(&self, grants: Vec<SecretGrant>, rules: Vec<HeaderRule>) {
        let new = Rights { grants, rules };
        if *self.access.rights() != new {
            *lock(&self.access.rights) = Arc::new(new);
            *lock(&self.opened) = None;
        }
    }

    async fn handshakes(&self) -> Result<&Handshakes> {
        let make = || async {
            let authority = self.access.store.authority(&self.access.workspace).await?;
            Handshakes::new(authority).step("set up TLS")
        };
        self.handshakes.get_or_try_init(make).await
    }

    async fn look_up_sites(&self) -> Result<Arc<[SitePattern]>> {
        let sites: Arc<[SitePattern]> = self.access.sites().await?.into();
        let mut opened = lock(&self.opened);
        if opened.as_ref().is_none_or(|opened| opened.sites != sites) {
            *opened = Some(Opened { sites: sites.clone(), certificate: None });
        }
        Ok(sites)
    }

    async fn renew_certificate(&self) -> Result<Option<Arc<str>>> {
        self.look_up_sites().await?;
        if *self.access.rights() == Rights::default() {
            return Ok(None);
        }
        let authority = &self.handshakes().await?.authority;
        let mut opened = lock(&self.opened);
        let Some(Opened { sites, certificate }) = opened.as_mut() else { return Ok(None) };
        if certificate.is_none() {
            *certificate = Some(authority.own_certificate(sites)?.into());
        }
        Ok(certificate.clone())
    }

    async fn open(&self, Intercepted { greeting, inside, outside, refuse }: Intercepted) {
        let (halves, _slot) = if greeting.site.is_tls {
            let handshakes = match self.handshakes().await {
                Ok(handshakes) => handshakes,
                Err(error) => return refuse(error.message),
            };
            let Some(shaken) = handshakes.shake(&greeting, inside, outside, &*refuse).await else { return };
            shaken
        } else {
            (
                Halves { inside: Stream::new(inside), outside: Some(Stream::new(outside)), is_http2: false },
                None,
            )
        };
        // The sandbox sees a failure as the end of its connection.
        let _ = proxy::carry(halves, greeting.site, self.access.clone(), refuse).await;
    }
}

impl Interceptor for SandboxSecrets {
    fn renew(&self) -> Pending<'_, Result<Option<Arc<str>>>> {
        Box::pin(self.renew_certificate())
    }

    fn sites(&self) -> Pending<'_, Arc<[SitePattern]>> {
        let known = lock(&self.opened).as_ref().map(|opened| opened.sites.clone());
        Box::pin(async move {
            match known {
                Some(sites) => sites,
                // No command has been started since it was adopted, or its rules were changed.
                None => self.look_up_sites().await.unwrap_or_default(),
            }
        })
    }

    fn carry(&self, connection: Intercepted) -> Pending<'_, ()> {
        Box::pin(self.open(connection))
    }
}
