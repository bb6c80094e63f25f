//! Which back end a server uses, and which others its clients may choose.

use arenite_common::{Context, Error, Result};
use arenite_egress::Policy;
use arenite_isolation::{Backend, Facts, Life, Limits, Running, Spec, self as isolation};
use tokio::task::block_in_place;

use crate::instance::{Environment, Instance, check_network};
use super::{Node, Folders, Shared};

/// The folder of the sandbox that [`Shared::probe`] starts.
pub(super) const PROBE: &str = "probe";

#[derive(Clone, Copy, Default)]
pub struct Backends {
    /// `None` takes the first that works, but never `process` or one below `weakest`.
    pub usual: Option<Backend>,
    /// By default the usual one.
    pub weakest: Option<Backend>,
}

impl Backends {
    fn candidates(self) -> Result<Vec<Backend>> {
        let weakest = self.weakest.unwrap_or(Backend::Process);
        let Some(usual) = self.usual else {
            let fits = |backend: &Backend| *backend >= weakest.max(Backend::Docker);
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

impl Shared {
    /// Settles on a back end, and gives the facts of a trial sandbox on it.
    pub(super) async fn probe(&mut self, backends: Backends, limits: Limits) -> Result<Facts> {
        let mut hindrances = Vec::new();
        for backend in backends.candidates()? {
            (self.backend, self.weakest) = (backend, backends.weakest.unwrap_or(backend));
            match self.try_out(limits).await? {
                Ok(facts) => return Ok(Facts { warnings: [hindrances, facts.warnings].concat(), ..facts }),
                Err(error) => {
                    hindrances.push(error.message);
                    if error.kind != isolation::ErrorKind::Unavailable {
                        break;
                    }
                }
            }
        }
        Err(Error::invalid(hindrances.join("; and ")))
    }

    async fn try_out(&mut self, limits: Limits) -> Result<Result<Facts, isolation::Error>> {
        let folders = Folders::of(self.data.path(), PROBE);
        folders.prepare().step("make a sandbox's folders")?;
        let spec = Spec {
            backend: self.backend,
            id: arenite_common::sandbox_id(),
            folder: folders.live(),
            rest: folders.rest(),
            sudo: false,
            images: self.image_folder.clone(),
            image: None,
            user: None,
            limits,
            mounts: self.fittings.furnishings.all_mounts(),
            hidden: Vec::new(),
            life: Life::Independent { home: Some(folders.home_area()) },
            durable: false,
            online: true,
        };
        let facts = self.launchers.launch(&spec).await?;
        if let Ok(facts) = &facts {
            self.network = check_network(self.backend).and_then(|()| {
                let running = Running::find(&folders.live()).step("reach the sandbox")?;
                Instance::new(running, facts.clone(), Environment::new(), "/".into(), self.gateway.clone())
                    .set_network(Policy::PUBLIC)
            });
        }
        block_in_place(|| folders.remove()).step("remove a sandbox")?;
        Ok(facts)
    }

    pub(super) fn choose_backend(&self, wanted: Option<Backend>) -> Result<Backend> {
        let (backend, weakest) = (wanted.unwrap_or(self.backend), self.weakest);
        if backend < weakest {
            return Err(Error::invalid(format!(
                "this server allows no back end weaker than {weakest}; its operator can allow {backend} with --min-backend"
            )));
        }
        Ok(backend)
    }

    pub(super) fn check_network(&self, backend: Option<Backend>) -> Result<()> {
        backend.filter(|backend| *backend != self.backend).map_or_else(|| self.network.clone(), check_network)
    }
}

impl Node {
    /// The back end that a client gets which asks for `wanted`.
    pub fn choose_backend(&self, wanted: Option<Backend>) -> Result<Backend> {
        self.shared.choose_backend(wanted)
    }

    /// Fails, with the reason, where sandboxes of that back end can have neither network nor ports.
    pub fn check_network(&self, backend: Option<Backend>) -> Result<()> {
        self.shared.check_network(backend)
    }
}
