//! Starts and stops the sandboxes of a group in the order of their services' dependencies.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arenite_catalog::Condition;
use arenite_common::{Context, Result};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::health::Member;
use crate::events::Origin;
use crate::sandbox::Sandbox;

/// A command that fails at once has this long to do so.
const SETTLE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Waiting,
    Started,
    Healthy,
}

/// By the service's name.
type Stages = BTreeMap<String, (Member, watch::Sender<Stage>)>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sandboxes {
    /// They run, and their services have not been started.
    New,
    /// Each that does not run starts its service when it is started.
    Existing,
}

/// Returns once every service has started, and each that has a health check has passed it. Safe to cancel.
pub(super) async fn start_in_order(sandboxes: &[Sandbox], kind: Sandboxes) -> Result<()> {
    let (mut stages, mut starts) = (Stages::new(), JoinSet::new());
    for sandbox in sandboxes {
        match Member::of(sandbox) {
            Some(member) => {
                stages.insert(member.service.name.clone(), (member, watch::Sender::new(Stage::Waiting)));
            }
            None => {
                let sandbox = sandbox.clone();
                starts.spawn(Origin::inherit(async move { sandbox.start().await }));
            }
        }
    }
    let stages = Arc::new(stages);
    for name in stages.keys() {
        starts.spawn(Origin::inherit(start_one(stages.clone(), name.clone(), kind)));
    }
    while let Some(started) = starts.join_next().await {
        started.step("start a service")??;
    }
    if stages.values().any(|(member, _)| may_fail_soon(&member.service.command)) {
        tokio::time::sleep(SETTLE).await;
    }
    for (member, _) in stages.values() {
        member.check_has_not_failed().await?;
    }
    Ok(())
}

/// The commands that are written only to keep a container running do nothing that could fail once they have started.
fn may_fail_soon(command: &[String]) -> bool {
    !(command.is_empty() || command == ["tail", "-f", "/dev/null"] || command == ["sleep", "infinity"])
}

async fn start_one(stages: Arc<Stages>, name: String, kind: Sandboxes) -> Result<()> {
    let (member, own_stage) = &stages[&name];
    for (other, condition) in &member.service.depends_on {
        // Its sandbox may have been deleted since the group was made.
        let Some((other, stage)) = stages.get(other) else { continue };
        let needed = if *condition == Condition::Healthy { Stage::Healthy } else { Stage::Started };
        let _ = stage.subscribe().wait_for(|reached| *reached >= needed).await;
        if *condition == Condition::Completed {
            other.wait_until_completed().await?;
        }
    }
    let started = match kind {
        Sandboxes::New => member.sandbox.start_service().await,
        Sandboxes::Existing => member.sandbox.start().await,
    };
    started.map_err(|error| error.during(format_args!("start the service {name:?}")))?;
    own_stage.send_replace(Stage::Started);
    // A service that others wait to end need not be healthy on its way there.
    let must_end =
        |(other, _): &(Member, _)| other.service.depends_on.get(&name) == Some(&Condition::Completed);
    let must_be_healthy =
        |(other, _): &(Member, _)| other.service.depends_on.get(&name) == Some(&Condition::Healthy);
    if stages.values().any(must_be_healthy) || !stages.values().any(must_end) {
        member.wait_until_healthy().await?;
    }
    own_stage.send_replace(Stage::Healthy);
    Ok(())
}

/// A service stops after those that depend on it. One failure does not stop the rest.
pub(super) async fn stop_in_order(mut sandboxes: Vec<Sandbox>) -> Result<()> {
    let mut outcome = Ok(());
    while !sandboxes.is_empty() {
        let members: Vec<_> = sandboxes.iter().filter_map(Member::of).collect();
        let is_needed = |sandbox: &Sandbox| {
            let Some(own) = Member::of(sandbox) else { return false };
            members.iter().any(|other| other.service.depends_on.contains_key(&own.service.name))
        };
        let mut stops = JoinSet::new();
        for sandbox in sandboxes.extract_if(.., |sandbox| !is_needed(sandbox)) {
            stops.spawn(Origin::inherit(async move { sandbox.stop().await }));
        }
        if stops.is_empty() {
            break;
        }
        while let Some(stopped) = stops.join_next().await {
            outcome = outcome.and(stopped.step("stop a sandbox").flatten());
        }
    }
    outcome
}
