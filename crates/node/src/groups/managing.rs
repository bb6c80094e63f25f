//! Finds, starts, stops and deletes groups.

use std::collections::BTreeMap;

use arenite_catalog::Record;
use arenite_common::{Context, Error, ErrorKind, Result};
use tokio::task::JoinSet;

use super::ordering::{Sandboxes, start_in_order, stop_in_order};
use crate::events::Origin;
use crate::node::Node;
use crate::sandbox::Sandbox;
use crate::service_runs::ServiceRun;

fn no_such_group(name: &str) -> Error {
    ErrorKind::NotFound.error(format!("group not found: {name:?}; `arenite compose ls` lists them"))
}

impl Node {
    /// The records of each group's members, by the group's name.
    pub fn groups(&self) -> BTreeMap<String, Vec<Record>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for record in self.select(|record| record.settings.group.is_some()) {
            if let Some(group) = &record.settings.group {
                groups.entry(group.name.clone()).or_default().push(record);
            }
        }
        groups
    }

    /// Its members, by name. There is at least one.
    pub fn group(&self, name: &str) -> Result<Vec<Sandbox>> {
        let mut members = self.services.registry.by_group(self.workspace_name(), name);
        members.retain(|member| {
            let record = &member.published().record;
            record.is_listed() && self.sees(record)
        });
        members.sort_by_cached_key(|member| member.published().record.name.clone());
        if members.is_empty() { Err(no_such_group(name)) } else { Ok(members) }
    }

    /// The latest run of a member's service, if its sandbox runs and can say. This does not count as activity.
    pub async fn service_run(&self, member: &Sandbox) -> Option<ServiceRun> {
        member.published().record.settings.service.as_ref()?;
        ServiceRun::latest(&member.instance()?).await.ok()?
    }

    /// Returns once its services are ready. After a failure, what has been started runs on.
    pub async fn start_group(&self, name: &str) -> Result<()> {
        let is_owners_only = self.group(name)?.iter().any(|member| member.record().settings.is_owners_only());
        let start = self.workspace.group_turns.wait_to_start(name, is_owners_only).await;
        start.unless_interrupted(start_in_order(&self.group(name)?, Sandboxes::Existing)).await
    }

    /// Goes on if the caller stops waiting.
    pub async fn stop_group(&self, name: &str) -> Result<()> {
        self.group(name)?;
        let (node, name) = (self.clone(), name.to_owned());
        let stop = tokio::spawn(Origin::inherit(async move {
            node.workspace.group_turns.interrupt_start(&name, node.is_owners);
            let _turn = node.workspace.group_turns.wait(&name).await;
            stop_in_order(node.group(&name)?).await
        }));
        stop.await.step("stop the group")?
    }

    /// Goes on if the caller stops waiting. If the server dies, the next one finishes it.
    pub async fn delete_group(&self, name: &str) -> Result<()> {
        let (node, name) = (self.clone(), name.to_owned());
        let delete = tokio::spawn(Origin::inherit(async move {
            let was_starting = node.workspace.group_turns.interrupt_start(&name, node.is_owners);
            if !was_starting {
                node.group(&name)?;
            }
            let _turn = node.workspace.group_turns.wait(&name).await;
            // A group that was still being made has removed itself.
            let Ok(members) = node.group(&name) else { return Ok(()) };
            let id = node.memberships(&name).pop().map(|membership| membership.id).unwrap_or_default();
            // A full disk must not stand in the way of what frees it.
            if let Err(error) = node.services.catalog.mark_group_unfinished(id.clone()).await {
                tracing::warn!(group = name, %error);
            }
            node.delete_members(id, members).await
        }));
        delete.await.step("delete the group")?
    }

    /// The group `id` is marked as unfinished, and stays so unless all of them go.
    pub(super) async fn delete_members(&self, id: String, members: Vec<Sandbox>) -> Result<()> {
        let mut deletes = JoinSet::new();
        for member in members {
            deletes.spawn(Origin::inherit(async move { member.delete().await }));
        }
        let mut outcome = Ok(());
        while let Some(deleted) = deletes.join_next().await {
            outcome = outcome.and(deleted.step("delete a sandbox").flatten());
        }
        outcome?;
        // A mark that stays does no harm, since no other group will have this id.
        let _ = self.services.catalog.mark_group_finished(id).await;
        Ok(())
    }
}
