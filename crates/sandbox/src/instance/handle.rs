//! The handle of a running sandbox: what it is, its files, and pausing or ending it.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use arenite_common::{Context, Error, Result, lock};
use arenite_egress::Gateway;
use arenite_isolation::{Facts, HeldMounts, Running, VolumeAccess};
use arenite_protocol::{Account, Ids, Reply, Request, Usage};
use tokio::task::block_in_place;

use super::agent::{Agent, PauseCount};
use super::bundles::Bundles;
use super::files::Files;
use super::network::Network;
use super::uploads::UploadsInFlight;
use crate::descriptor_budget::DescriptorBudget;
use crate::environment::{self, Environment};
use crate::interpreter::ContextTable;
use crate::warm::starts::WarmStarts;

pub(super) struct Inner {
    pub network: Arc<Network>,
    pub disk_is_full: Arc<AtomicBool>,
    pub uploads: Arc<UploadsInFlight>,
    pub bundles: tokio::sync::Mutex<Bundles>,
    agent: Arc<Agent>,
    facts: Facts,
    environment: Environment,
    workdir: PathBuf,
    contexts: ContextTable,
    warm_starts: Mutex<WarmStarts>,
}

#[derive(Clone)]
pub struct Instance(pub(super) Arc<Inner>);

impl Instance {
    /// `own_env` is added to the variables of the image.
    pub fn new(running: Running, facts: Facts, own_env: Environment, gateway: Arc<Gateway>) -> Self {
        let network = Network::new(gateway, &running);
        Self::of(Arc::new(Agent::new(running, facts.backend)), Arc::new(network), facts, own_env)
    }

    /// For a sandbox that has run nothing, and whose folder has been renamed to `folder`: gives it its variables.
    pub fn hand_over(self, folder: &Path, own_env: Environment) -> Self {
        self.running().moved_to(folder);
        Self::of(self.0.agent.clone(), self.0.network.clone(), self.0.facts.clone(), own_env)
    }

    fn of(agent: Arc<Agent>, network: Arc<Network>, facts: Facts, own_env: Environment) -> Self {
        let mut environment = environment::defaults(&facts);
        environment::overlay(&mut environment, own_env);
        Self(Arc::new(Inner {
            network,
            disk_is_full: Arc::default(),
            uploads: UploadsInFlight::new(&facts.layout.home),
            bundles: Default::default(),
            agent,
            environment,
            workdir: facts.layout.workdir.as_ref().unwrap_or(&facts.layout.home).clone(),
            contexts: ContextTable::default(),
            warm_starts: Mutex::default(),
            facts,
        }))
    }

    /// From now on, the descriptors that the sandbox's streams and connections take count for `workspace`.
    pub fn charge_to(&self, workspace: &str) {
        self.agent().budget.get_or_init(|| DescriptorBudget::of(workspace));
    }

    /// Empty unless it is a server's sandbox.
    pub fn workspace(&self) -> &str {
        self.agent().budget.get().map_or("", |budget| budget.workspace())
    }

    /// For the commands that start from now on.
    pub fn set_warm_starts(&self, settings: WarmStarts) {
        *lock(&self.0.warm_starts) = settings;
    }

    pub(super) fn warm_starts(&self) -> WarmStarts {
        lock(&self.0.warm_starts).clone()
    }

    pub fn facts(&self) -> &Facts {
        &self.0.facts
    }

    /// Where commands start.
    pub fn workdir(&self) -> &Path {
        &self.0.workdir
    }

    pub fn environment(&self) -> &Environment {
        &self.0.environment
    }

    pub(super) fn agent(&self) -> &Arc<Agent> {
        &self.0.agent
    }

    pub(super) fn running(&self) -> &Arc<Running> {
        &self.0.agent.running
    }

    pub(crate) fn context_table(&self) -> &ContextTable {
        &self.0.contexts
    }

    pub(crate) fn pause_count(&self) -> PauseCount {
        self.agent().pause_count()
    }

    pub async fn usage(&self) -> Result<Usage> {
        let mut connection = self.agent().open(Request::Usage, "read the usage figures".into()).await?;
        match connection.receive_with_timeout().await? {
            Reply::Usage(usage) => Ok(usage),
            _ => Err(connection.malformed_reply()),
        }
    }

    pub async fn files(&self) -> Result<Files> {
        self.open_files(self.0.facts.layout.user, false).await
    }

    /// With root's rights, where the sandbox has a root. What is made belongs to `owner`.
    pub async fn files_for(&self, owner: &Account) -> Result<Files> {
        self.open_files(owner.ids, !self.0.facts.one_id).await
    }

    /// With only that user's own rights.
    pub async fn files_as(&self, user: &Account) -> Result<Files> {
        self.open_files(user.ids, false).await
    }

    async fn open_files(&self, user: Ids, as_root: bool) -> Result<Files> {
        self.start_file_worker(Request::Files { user, as_root }).await
    }

    /// For a sandbox of [`crate::VolumeFolder::spec_for_file_calls`]: the volume's files, with its top as `/`, and
    /// with root's rights. What is made belongs to `owner`, or to the sandbox's user where there is no other.
    pub async fn volume_files(&self, owner: Ids) -> Result<Files> {
        let Facts { one_id, layout, .. } = &self.0.facts;
        let user = if *one_id { layout.user } else { owner };
        let folder = VolumeAccess::FOR_FILE_CALLS.into();
        self.start_file_worker(Request::FilesWithin { folder, user, as_root: !one_id }).await
    }

    /// Fails unless files can have this owner.
    pub fn check_owner(&self, owner: Ids) -> Result<()> {
        let Ids { uid, gid } = self.0.facts.layout.user;
        if self.0.facts.one_id && owner != self.0.facts.layout.user {
            return Err(Error::invalid(format!(
                "files can have no owner but {uid}:{gid}; give the server's user subordinate ids, or run it as root"
            )));
        }
        Ok(())
    }

    async fn start_file_worker(&self, request: Request) -> Result<Files> {
        let connection = self.agent().open(request, "reach the sandbox's files".into()).await?;
        Ok(Files::new(connection, self.0.disk_is_full.clone(), self.0.uploads.clone()))
    }

    /// Freezes or thaws the workload, with a cgroup where there is one and with signals elsewhere.
    pub async fn set_paused(&self, paused: bool) -> Result<()> {
        let set_frozen =
            || block_in_place(|| self.running().set_frozen(paused)).step("change the sandbox's freezer");
        if paused {
            self.agent()
                .call(Request::Pause { by_signal: !self.running().can_freeze() }, "pause".into())
                .await?;
            set_frozen()?;
        } else {
            set_frozen()?;
            self.agent().call(Request::Resume, "resume".into()).await?;
        }
        self.agent().note_paused(paused);
        Ok(())
    }

    /// Sends SIGTERM to every program, even if the sandbox is paused. The agent exits after the last.
    pub async fn terminate(&self) -> Result<()> {
        block_in_place(|| self.running().set_frozen(false)).step("thaw the sandbox")?;
        self.agent().call(Request::Terminate, "end the programs".into()).await
    }

    /// Readable once the agent has exited.
    pub fn exit_signal(&self) -> Arc<OwnedFd> {
        self.running().exit_signal()
    }

    /// A dying agent keeps its socket until its file systems are unmounted, but not its namespaces. Only for a
    /// back end that has a container of ours.
    pub fn has_live_container(&self) -> bool {
        self.hold_mounts().is_some() && !self.running().has_exited()
    }

    pub fn has_exited(&self) -> bool {
        self.running().has_exited()
    }

    /// Blocks until the agent, which has been told to go, has ended every process.
    pub fn wait_for_exit(&self) {
        self.running().wait_for_exit();
    }

    pub fn hold_mounts(&self) -> Option<HeldMounts> {
        self.running().hold_mounts()
    }

    /// After the sandbox has stopped by itself: the most memory that it had, if it was for lack of more.
    pub fn peak_if_died_of_memory(&self) -> Option<u64> {
        self.agent().peak_if_died_of_memory()
    }

    /// Whether [`Self::peak_if_died_of_memory`] has found that it died.
    pub fn is_lost(&self) -> bool {
        self.running().is_known_out_of_memory()
    }
}
