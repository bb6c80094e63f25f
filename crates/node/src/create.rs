//! Makes a named sandbox. Every API's create comes here, and the server's defaults are applied here alone.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;
use std::time::SystemTime;

use arenite_builder::images::parse_name;
use arenite_catalog::{
    DEFAULT_WORKSPACE, Deadline, HeaderRule, Keep, Life, OnExpiry, OwnProject, OwnResources, Record,
    Settings, Snapshot, State,
};
use arenite_common::{Context, Error, ErrorKind, Result, sandbox_id};
use arenite_egress::{Policy, Proxy};
use arenite_image::Image;
use arenite_image::memory::Memory;
use arenite_isolation::{Ability, Backend};
use arenite_sandbox::{LimitRequest, PythonOptions, check_variable};
use tokio::sync::OwnedMutexGuard;

use crate::copy::KeepMemory;
use crate::defaults::HOST_USER;
use crate::events::Origin;
use crate::node::Node;
use crate::owner::{Creation, Owner};
use crate::pool::{Shape, Spare};
use crate::resources::{ResourceRequest, Target};
use crate::sandbox::Sandbox;
use crate::volume_request::VolumeRequest;

#[derive(Default)]
pub enum UserChoice {
    /// The image's; else root, or on the `host` image [`HOST_USER`].
    #[default]
    Default,
    /// The image's, or else this one.
    ImagesOr(&'static str),
    Named(String),
}

/// What is left out gets its snapshot's value, or else the server's default.
#[derive(Default)]
pub struct CreateRequest {
    /// By default the id.
    pub name: Option<String>,
    /// Makes the request repeatable: if a sandbox has this id, that one is the answer.
    pub id: Option<String>,
    /// An image or a snapshot, as [`Node::find_image`] gives it.
    pub image: Option<Image>,
    /// For a snapshot.
    pub memory: KeepMemory,
    pub backend: Option<Backend>,
    pub user: UserChoice,
    pub sudo: bool,
    pub limits: LimitRequest,
    /// Public by default.
    pub network: Option<Policy>,
    /// Check it with [`Node::check_proxy`] first.
    pub proxy: Option<Proxy>,
    /// The names of those that it may use.
    pub secrets: Vec<String>,
    pub header_rules: Vec<HeaderRule>,
    /// The name of the group that it joins, or begins.
    pub group: Option<String>,
    /// In place of the image's.
    pub workdir: Option<String>,
    pub env: BTreeMap<String, String>,
    /// More variables, which are set to the sandbox's id.
    pub id_variables: Vec<String>,
    /// For the owner alone.
    pub resources: ResourceRequest,
    pub volumes: Vec<VolumeRequest>,
    pub python: PythonOptions,
    /// By default all files, or as many as the data folder can keep.
    pub keep: Option<Keep>,
    /// Each starts when the sandbox is made.
    pub deadlines: Vec<Deadline>,
    pub wakes_on_use: bool,
    pub display_name: Option<String>,
    pub tags: BTreeMap<String, String>,
    pub notes: BTreeMap<String, serde_json::Value>,
}

/// A sandbox with all of its settings chosen.
pub(crate) struct NewSandbox {
    pub name: Option<String>,
    pub id: Option<String>,
    pub settings: Settings,
    pub image: Option<Arc<Image>>,
    pub memory: Option<Memory>,
    /// The refusal, if it has to keep all files and the data folder turns out not to allow that.
    pub needs_to_keep_all: Option<&'static str>,
    /// A fork's image is made for it, so no later create could take a spare like it.
    pub is_fork: bool,
    /// Keeps its group as it is until others can find the sandbox in it.
    pub group_turn: Option<OwnedMutexGuard<()>>,
}

pub(crate) fn missing_snapshot(name: &str) -> Error {
    ErrorKind::NotFound.error(format!("there is no snapshot {name:?}; `arenite snapshot ls` lists them"))
}

impl Node {
    /// The image or snapshot of that name, pulled if need be.
    pub async fn find_image(&self, name: &str, backend: Option<Backend>) -> Result<Image> {
        self.images().obtain(name, self.choose_backend(backend)?).await
    }

    /// The operator has named it, so it is looked for in the owner's workspace.
    pub async fn default_image(&self, backend: Option<Backend>) -> Result<Image> {
        let Some(name) = &self.services.defaults.image else { return Ok(Image::host()) };
        self.workspace(DEFAULT_WORKSPACE).find_image(name, backend).await.map_err(|error| match error.kind {
            ErrorKind::Exhausted | ErrorKind::Internal => error,
            _ => Error::invalid(format!("invalid --image: {error}")),
        })
    }

    /// Refuses all but the owner anything of the host, without looking at the host.
    pub fn check_may_grant(&self, resources: &ResourceRequest) -> Result<()> {
        if !self.is_owners && !resources.is_empty() {
            return Err(ErrorKind::PermissionDenied.error(
                "only the owner's token may give a sandbox mounts, a Python or packages, or a project; on the server's machine, `arenite env` prints that token",
            ));
        }
        Ok(())
    }

    /// Refuses all but the owner a compose file's leave to open the host.
    pub fn check_may_allow_host(&self) -> Result<()> {
        if !self.is_owners {
            return Err(ErrorKind::PermissionDenied.error(
                "only the owner's token may let a compose file open the host; on the server's machine, `arenite env` prints that token",
            ));
        }
        Ok(())
    }

    /// Returns once the sandbox is ready. Once its packages are installed, the work goes on if the caller stops
    /// waiting.
    pub async fn create(&self, mut request: CreateRequest) -> Result<Sandbox> {
        let group = request.group.take();
        let mut new = self.apply_defaults(request).await?;
        let node = self.clone();
        let create = tokio::spawn(Origin::inherit(async move {
            let mut _turn = None;
            if let Some(id) = &new.id {
                _turn = Some(node.workspace.repeatable_creates.lock(id.clone()).await);
                if let Ok(sandbox) = node.get_by_id(id) {
                    return Ok(sandbox);
                }
            }
            if let Some(group) = group {
                new.group_turn = Some(node.workspace.group_turns.wait(&group).await);
                new.settings.group = Some(node.place_in_group(group, &new.settings)?);
            }
            node.add(new).await
        }));
        create.await.step("create the sandbox")?
    }

    pub(crate) async fn apply_defaults(&self, request: CreateRequest) -> Result<NewSandbox> {
        self.check_may_grant(&request.resources)?;
        let mut backend = self.choose_backend(request.backend)?;
        for (name, value) in &request.env {
            check_variable(name.as_ref(), value.as_ref())?;
        }
        let volumes = self.volumes().resolve(&request.volumes).await?;
        if !request.secrets.is_empty() || !request.header_rules.is_empty() {
            self.check_network(Some(backend))?;
        }
        let is_set = |variable: &str| request.env.contains_key(variable);
        let secrets =
            self.services.secrets.for_sandbox(self.workspace_name(), &request.secrets, is_set).await?;
        let Snapshot { mut image, settings: source, mut memory } = match request.image {
            Some(image) => self.whole_snapshot(image).await?,
            None => Snapshot::of_image(self.default_image(Some(backend)).await?),
        };
        if request.memory == KeepMemory::No {
            memory = None;
        }
        if let Some(source) = &source
            && request.backend.is_none()
            && memory.as_ref().is_some_and(|memory| memory.layer.is_some())
            && source.backend > backend
        {
            backend = source.backend;
        }
        let source_user = image.config.user.clone();
        let user = match (request.user, &image.config.user) {
            (UserChoice::Named(user), _) => user,
            (_, Some(user)) => user.clone(),
            (UserChoice::ImagesOr(user), None) => user.into(),
            (UserChoice::Default, None) if image.on_host => HOST_USER.into(),
            (UserChoice::Default, None) => "root".into(),
        };
        let mut life = Life {
            keep: request.keep.unwrap_or_default(),
            wakes_on_use: request.wakes_on_use,
            ..Life::default()
        };
        for deadline in request.deadlines {
            life.set(deadline.restarted());
        }
        let mut needs_to_keep_all = if request.keep == Some(Keep::All) {
            Some("invalid keep: to keep all files needs a data folder whose file system can carry an overlay")
        } else if life.deadlines.iter().any(|deadline| deadline.then == OnExpiry::Archive) {
            Some("a pause that keeps only files needs a data folder that can carry an overlay")
        } else {
            None
        };
        if image.is_host() && request.workdir.is_some() && !backend.can(Ability::StoredImages) {
            return Err(Error::invalid(format!(
                "the {backend} back end cannot give the host image another working folder"
            )));
        }
        let is_plain_host = image.is_host() && request.workdir.is_none();
        image.config.workdir = request.workdir.or(image.config.workdir);
        let image = if is_plain_host { None } else { Some(Arc::new(image)) };
        let mut resources = OwnResources::default();
        if !request.resources.is_empty() {
            let target = Target { defaults: &self.services.defaults, image: image.as_deref(), backend };
            resources = self.services.provisioner.grant(request.resources, target).await?;
        }
        if let Some(project) = source.as_ref().and_then(|source| source.resources.project.as_ref()) {
            self.inherit_project(project, &mut resources)?;
        }
        if resources.project.is_some() {
            needs_to_keep_all = Some("a project needs a data folder whose file system can carry an overlay");
        }
        let mut settings = Settings {
            backend,
            user,
            sudo: request.sudo,
            limits: request
                .limits
                .over(source.as_ref().map_or(self.default_limits(), |source| source.limits)),
            network: request.network.unwrap_or(Policy::PUBLIC),
            proxy: request.proxy,
            secrets: arenite_secrets::grants_for(&secrets),
            header_rules: request.header_rules,
            env: request.env,
            id_variables: request.id_variables,
            resources,
            volumes,
            preload: request.python.preload,
            cold: request.python.cold,
            group: None,
            service: None,
            life,
            display_name: request.display_name,
            tags: request.tags,
            published: BTreeMap::new(),
            notes: request.notes,
        };
        if let Some(source) = &source {
            source.add_variables_to(&mut settings);
            if let Some(memory) = memory.as_mut().filter(|memory| memory.layer.is_some())
                && let Some(why) = source.find_mismatch(source_user.as_deref(), &settings)
            {
                if request.memory == KeepMemory::Required {
                    return Err(Error::invalid(format!("the snapshot's memory cannot be used, since {why}")));
                }
                memory.give_up(why);
            }
        }
        Ok(NewSandbox {
            name: request.name,
            id: request.id,
            settings,
            image,
            memory,
            needs_to_keep_all,
            is_fork: false,
            group_turn: None,
        })
    }

    /// A snapshot's changes to a project make sense only on top of that folder.
    fn inherit_project(&self, project: &OwnProject, resources: &mut OwnResources) -> Result<()> {
        if !self.is_owners {
            return Err(ErrorKind::PermissionDenied.error(
                "the snapshot has a project of the server's machine, so only the owner's token may use it",
            ));
        }
        if resources.project.get_or_insert_with(|| project.clone()).path != project.path {
            let why =
                format!("the snapshot has changes to the project {:?}; leave --project out", project.path);
            return Err(Error::invalid(why));
        }
        Ok(())
    }

    /// Adds what only a snapshot has, if the image is one of this workspace's.
    async fn whole_snapshot(&self, image: Image) -> Result<Snapshot> {
        if image.source.is_none() {
            return Ok(Snapshot::of_image(image));
        }
        let snapshot = self.describe_snapshot(&image.name).await;
        if snapshot.as_ref().is_ok_and(|found| found.image.created == image.created) {
            return snapshot;
        }
        if let Ok(Some(reference)) = parse_name(&image.name)
            && self
                .images()
                .find_stored(&reference)
                .await?
                .is_some_and(|found| found.created == image.created)
        {
            // It was only made from a snapshot.
            return Ok(Snapshot::of_image(image));
        }
        // It has just been replaced or removed.
        snapshot
    }

    pub async fn describe_snapshot(&self, name: &str) -> Result<Snapshot> {
        self.services
            .catalog
            .snapshot(self.workspace_name(), name)
            .await?
            .ok_or_else(|| missing_snapshot(name))
    }

    /// Must not be cancelled, or a record could be left with no owner.
    pub(crate) async fn add(&self, mut new: NewSandbox) -> Result<Sandbox> {
        let (services, pool) = (&self.services, &self.server.pool);
        services.machine.disk.check_room()?;
        pool.make_room_for_launch(services).await?;
        let quota = services.catalog.quota(self.workspace_name()).await?;
        quota.fit(&mut new.settings.limits);

        let needs_to_keep_all = new.needs_to_keep_all;
        let layers = self.hold_layers(new.image.as_deref())?;
        let shape = self.shape_of(&new);
        let spare = shape.as_ref().and_then(|shape| pool.take(services, shape));
        let group_turn = new.group_turn.take();
        let record = self.new_record(new, spare.as_ref());
        let creation = Creation::new(services, &record, spare, quota, needs_to_keep_all);
        // Whoever hears that the name is taken must also find the sandbox.
        let turn = self.workspace.creates.lock(record.name.clone()).await;
        if let Err(error) = services.catalog.add_sandbox(creation.record_to_store(&record)).await {
            if let Some(spare) = creation.spare {
                pool.put_back(services, spare);
            }
            return Err(error);
        }
        let (mut owner, inbox) = Owner::new(services.clone(), pool.clone(), record);
        drop((turn, group_turn, layers));
        let alive = shape.map(|shape| pool.note_create(shape));
        self.images().free_evicted_layers().await;

        let created = owner.create(creation).await;
        tokio::spawn(async move {
            owner.run(inbox).await;
            drop(alive);
        });
        created
    }

    /// Keeps them from the collector until the sandbox's record does.
    fn hold_layers(&self, image: Option<&Image>) -> Result<Option<File>> {
        match image {
            Some(image) if !image.layers.is_empty() => Ok(Some(self.images().hold(image)?)),
            _ => Ok(None),
        }
    }

    /// `None` if it cannot take a spare, which has its id already, and has been launched without memory.
    fn shape_of(&self, new: &NewSandbox) -> Option<Shape> {
        // A project's baseline is taken at the launch.
        let has_project = self.services.defaults.project.is_some();
        if new.id.is_some() || new.is_fork || new.memory.is_some() || has_project {
            return None;
        }
        Shape::of(self.workspace_name(), &new.settings, new.image.as_ref())
    }

    fn new_record(&self, new: NewSandbox, spare: Option<&Spare>) -> Record {
        let NewSandbox { name, id, mut settings, image, memory, .. } = new;
        let id = id.or(spare.map(|spare| spare.id.clone())).unwrap_or_else(sandbox_id);
        for variable in &settings.id_variables {
            settings.env.insert(variable.clone(), id.clone());
        }
        let now = SystemTime::now();
        Record {
            name: name.unwrap_or_else(|| id.clone()),
            id,
            workspace: self.workspace_name().into(),
            state: State::Creating,
            settings,
            image,
            created: now,
            updated: now,
            facts: None,
            started: None,
            executions: 0,
            error: None,
            memory,
            restored_from: None,
            not_carried: Vec::new(),
        }
    }
}
