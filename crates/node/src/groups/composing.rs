//! Makes a group from services: whole, or not at all.
//!
//! All images are fetched, and then all sandboxes are created, before any service's command runs. So a name or a
//! quota is refused before anything has had an effect, and each service finds the others' names from its start.

use std::collections::BTreeSet;

use arenite_builder::images::{DEFAULT_MAX_BYTES, discard_progress, parse_name};
use arenite_catalog::{Condition, Membership, Restart, Volume};
use arenite_common::{Context, Error, ErrorKind, Result, random_hex};
use arenite_image::Image;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::group_volumes::GroupVolume;
use super::joining::next_number;
use super::ordering::{Sandboxes, start_in_order};
use super::request::{ImageSource, ServiceRequest};
use crate::copy::KeepMemory;
use crate::create::{CreateRequest, NewSandbox};
use crate::events::Origin;
use crate::group_turns::Start;
use crate::node::Node;
use crate::sandbox::Sandbox;

/// Drops `work` once nobody waits for the answer.
async fn unless_abandoned<T>(
    answer: &mut oneshot::Sender<Result<()>>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        biased;
        () = answer.closed() => Err(ErrorKind::Interrupted.error("the client has gone")),
        outcome = work => outcome,
    }
}

/// Refuses a wait that could never end.
fn check_conditions(sandboxes: &[NewSandbox]) -> Result<()> {
    let services = || sandboxes.iter().filter_map(|new| new.settings.service.as_ref());
    for service in services() {
        for other in services() {
            let (what, why) = match service.depends_on.get(&other.name) {
                Some(Condition::Healthy) if other.health_check.is_none() => {
                    ("be healthy", "neither it nor its image has a health check")
                }
                Some(Condition::Completed) if other.command.is_empty() => ("complete", "it has no command"),
                Some(Condition::Completed) if other.restart == Restart::Always => {
                    ("complete", "it is always restarted")
                }
                _ => continue,
            };
            let (name, other) = (&service.name, &other.name);
            return Err(Error::invalid(format!(
                "the service {name:?} waits for {other:?} to {what}, but {why}"
            )));
        }
    }
    Ok(())
}

impl Node {
    /// Returns once every service is ready. If the caller stops waiting before that, nothing is left.
    pub async fn create_group(
        &self,
        name: &str,
        services: Vec<ServiceRequest>,
        volumes: Vec<GroupVolume>,
    ) -> Result<()> {
        let (node, name) = (self.clone(), name.to_owned());
        let (mut answer, answered) = oneshot::channel();
        tokio::spawn(Origin::inherit(async move {
            let outcome = node.compose(&name, services, volumes, &mut answer).await;
            let _ = answer.send(outcome);
        }));
        answered.await.map_err(|_| ErrorKind::Internal.error("the work on the group was cut short"))?
    }

    async fn compose(
        &self,
        name: &str,
        services: Vec<ServiceRequest>,
        volumes: Vec<GroupVolume>,
        answer: &mut oneshot::Sender<Result<()>>,
    ) -> Result<()> {
        let is_owners_only = services.iter().any(|service| !service.sandbox.resources.is_empty());
        let start = self.workspace.group_turns.wait_to_start(name, is_owners_only).await;
        if !self.memberships(name).is_empty() {
            return Err(ErrorKind::AlreadyExists.error(format!(
                "group {name:?} already exists; `arenite compose start` starts it, and \
                 `arenite compose down` deletes it"
            )));
        }
        let group = Membership {
            name: name.into(),
            id: random_hex::<8>(),
            is_owners_only,
            number: 0,
            attachments: Default::default(),
        };
        let mut new_volumes = Vec::new();
        let mut made = self.make_group_volumes(name, volumes, &mut new_volumes).await;
        if made.is_ok() {
            made = self.make_services(group, services, &new_volumes, &start, answer).await;
        }
        if made.is_err() {
            for volume in &new_volumes {
                self.discard_provisional_volume(volume).await;
            }
        }
        made
    }

    async fn make_services(
        &self,
        group: Membership,
        services: Vec<ServiceRequest>,
        new_volumes: &[Volume],
        start: &Start,
        answer: &mut oneshot::Sender<Result<()>>,
    ) -> Result<()> {
        let (name, id) = (group.name.clone(), group.id.clone());
        let mut sandboxes =
            unless_abandoned(answer, start.unless_interrupted(self.prepare_all(group, services))).await?;
        // A service also gets a project from a snapshot, which its request does not show.
        if sandboxes.iter().any(|new| new.settings.is_owners_only()) {
            for membership in sandboxes.iter_mut().filter_map(|new| new.settings.group.as_mut()) {
                membership.is_owners_only = true;
            }
        }
        check_conditions(&sandboxes)?;

        let catalog = &self.services.catalog;
        catalog.mark_group_unfinished(id.clone()).await?;
        let mut members = Vec::new();
        let made = async {
            self.add_all(sandboxes, &mut members).await?;
            unless_abandoned(answer, start.unless_interrupted(start_in_order(&members, Sandboxes::New)))
                .await?;
            for volume in new_volumes {
                catalog.keep_volume(volume.id.clone()).await?;
            }
            catalog.mark_group_finished(id.clone()).await
        };
        let made = made.await;
        if made.is_err()
            && let Err(error) = self.delete_members(id, members).await
        {
            tracing::warn!(group = name, %error, "cannot yet delete a group that was not finished");
        }
        made
    }

    async fn prepare_all(&self, group: Membership, services: Vec<ServiceRequest>) -> Result<Vec<NewSandbox>> {
        let (mut preparations, mut numbers) = (JoinSet::new(), BTreeSet::new());
        for service in services {
            let number = next_number(&numbers);
            numbers.insert(number);
            let membership = Membership { number, attachments: service.attachments.clone(), ..group.clone() };
            let (node, step) = (self.clone(), format!("create the service {:?}", service.name));
            preparations.spawn(async move {
                node.prepare(service, membership).await.map_err(|error| error.during(step))
            });
        }
        let mut sandboxes = Vec::new();
        while let Some(prepared) = preparations.join_next().await {
            sandboxes.push(prepared.step("create a service")??);
        }
        Ok(sandboxes)
    }

    async fn prepare(&self, request: ServiceRequest, membership: Membership) -> Result<NewSandbox> {
        if !membership.attachments.is_empty() {
            self.check_network(request.sandbox.backend)?;
        }
        let image = self.image_of(&request).await.map_err(|error| match error.kind {
            ErrorKind::Exhausted | ErrorKind::Internal => error,
            // "Not found" would seem to be about the group.
            _ => Error::invalid(error.message),
        })?;
        let service = request.on_image(&image.config)?;
        // A snapshot's processes would run beside the service's.
        let sandbox = CreateRequest { image: Some(image), memory: KeepMemory::No, ..request.sandbox };
        let mut new = self.apply_defaults(sandbox).await?;
        new.settings.group = Some(membership);
        new.settings.service = Some(service);
        Ok(new)
    }

    async fn image_of(&self, request: &ServiceRequest) -> Result<Image> {
        let backend = self.choose_backend(request.sandbox.backend)?;
        let Some(reference) = parse_name(&request.image)? else { return Ok(Image::host()) };
        match request.image_source {
            ImageSource::StoredOrPulled => {}
            _ if backend.own_images().is_some() => {
                return Err(Error::invalid(format!(
                    "the {backend} back end keeps its own images, so it takes neither `build` nor `pull_policy`"
                )));
            }
            ImageSource::Stored => {
                let missing = || {
                    Error::invalid(format!("the image {:?} is not stored; build or import it", request.image))
                };
                return self.images().find_stored(&reference).await?.ok_or_else(missing);
            }
            ImageSource::Pulled => {
                return self.images().pull(&reference, None, DEFAULT_MAX_BYTES, &discard_progress()).await;
            }
        }
        self.find_image(&request.image, Some(backend)).await
    }

    /// Must not be cancelled. `members` gets those that were made, whatever becomes of the others.
    async fn add_all(&self, sandboxes: Vec<NewSandbox>, members: &mut Vec<Sandbox>) -> Result<()> {
        let mut creates = JoinSet::new();
        for new in sandboxes {
            let service =
                new.settings.service.as_ref().map(|service| service.name.clone()).unwrap_or_default();
            let (node, step) = (self.clone(), format!("create the service {service:?}"));
            creates.spawn(Origin::inherit(
                async move { node.add(new).await.map_err(|error| error.during(step)) },
            ));
        }
        let mut outcome = Ok(());
        while let Some(created) = creates.join_next().await {
            match created.step("create a service").flatten() {
                Ok(member) => members.push(member),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }
}
