//! The steps that show a folder of the host under an overlay. Nothing here touches the machine.

use std::path::PathBuf;

use arenite_image::owners::stored_id;

use super::inputs::{HostOverlay, MountSource, PlanInputs};
use super::plan::{IdMap, Plan};
use super::step::{READ_ONLY, SAFE, Step, bind, folder};
use crate::Area;
use crate::ids::MAPPED;

pub fn add_steps(
    plan: &mut Plan,
    inputs: &PlanInputs<'_>,
    source: &MountSource<'_>,
    overlaid: &HostOverlay,
    at: PathBuf,
) {
    let from = &source.mount.source;
    let number = overlaid.number;
    let uppers = format!("state/{}", Area::MOUNT_UPPERS);
    let upper = [format!("{uppers}/{number}"), format!("{uppers}.work/{number}")];
    let merged = format!("overlay{number}");
    let owner = Plan::user_ids(inputs);
    plan.steps.extend([folder(&uppers), folder(format!("{uppers}.work")), folder(&merged)]);
    plan.steps.extend(Plan::prepare_upper(&upper));
    plan.steps.push(Step::Chown(upper[0].clone().into(), owner));

    let mut id_map = None;
    if let Some(block) = inputs.block {
        let users = swapped(source.uid, stored_id(inputs.user.uid), block.first);
        let groups = swapped(source.gid, stored_id(inputs.user.gid), block.first);
        id_map = Some(plan.id_maps.len());
        plan.id_maps.push(IdMap { owner: block.agent(), users, groups });
    }
    let mut earlier = Vec::new();
    for layer in overlaid.layers.iter().rev() {
        earlier.push(format!("{layer}/{}/{number}", Area::MOUNTS_IN_LAYER));
    }
    let overlay_on = |lowest: &str| {
        let lowers = [&earlier[..], &[lowest.into()]].concat().join(":");
        Plan::overlay(inputs, &lowers, &upper, merged.clone().into())
    };
    let mut ways = Vec::new();
    if !overlaid.has_submounts {
        let real = format!("{merged}.real");
        ways.push(vec![bind(from, &real, READ_ONLY, id_map), overlay_on(&real)]);
    }
    let copy = format!("{uppers}.work/{number}.copy");
    let why =
        if overlaid.has_submounts { "has other mounts below it" } else { "cannot lie under an overlay" };
    ways.push(vec![
        Step::Remove(copy.clone().into()),
        Step::Copy { from: from.clone(), to: copy.clone().into(), owner: Some(owner) },
        overlay_on(&copy),
        Step::Warn(format!("{} {why}, so it was copied, which takes longer", from.display())),
    ]);
    plan.steps.push(Step::FirstOf(ways));

    let own_layers: Vec<PathBuf> = earlier.iter().chain(&upper[..1]).map(Into::into).collect();
    for hidden in &inputs.spec.hidden {
        if let Ok(path) = hidden.strip_prefix(from) {
            let within = merged.clone().into();
            plan.steps.push(Step::Hide { within, own_layers: own_layers.clone(), path: path.into() });
        }
    }
    plan.steps.push(Step::Bind {
        from: merged.into(),
        at,
        flags: SAFE,
        id_map: None,
        by_caller: true,
        follow_links: true,
    });
}

/// A map into the block from `first`, in which `owner` becomes `user`. An overlay cannot change a file
/// whose id is not mapped, so the other ids stay as they are.
fn swapped(owner: u32, user: u32, first: u32) -> String {
    let mut lines = vec![(owner, user, 1)];
    if owner != user && owner < MAPPED {
        lines.push((user, owner, 1));
    }
    let low = owner.min(user);
    let high = owner.max(user).min(MAPPED);
    let gaps = [(0, low), (low + 1, high), (high + 1, MAPPED)].into_iter().filter(|(start, end)| start < end);
    lines.extend(gaps.map(|(start, end)| (start, start, end - start)));
    lines.iter().map(|(outside, inside, count)| format!("{outside} {} {count}\n", first + inside)).collect()
}

#[cfg(test)]
mod tests {
    use super::swapped;

    #[test]
    fn the_owner_becomes_the_user_and_no_id_is_mapped_twice() {
        assert_eq!(swapped(0, 0, 100_000), "0 100000 1\n1 100001 65534\n");
        assert_eq!(swapped(1000, 0, 100_000), "1000 100000 1\n0 101000 1\n1 100001 999\n1001 101001 64534\n");
        assert_eq!(swapped(70_000, 5, 100_000), "70000 100005 1\n0 100000 5\n6 100006 65529\n");
    }
}
