//! The steps that mount volumes.
//!
//! As root, each sandbox has host ids of its own, so each sees the volume through its own id map, as it does its home.
//! On the `host` image that map also swaps the sandbox's user with the volume's owner. So what one sandbox's user
//! writes belongs to the user of every other, as it does without root.

use std::path::PathBuf;

use super::inputs::PlanInputs;
use super::plan::{IdMap, Plan};
use super::step::{READ_ONLY, SAFE, Step, bind, folder};
use crate::{Mount, VolumeAccess};

fn in_staging(number: usize) -> PathBuf {
    format!("volume{number}").into()
}

/// Mounts each in the staging folder. The root must have nothing yet but the image, which is copied from there.
pub fn stage(plan: &mut Plan, inputs: &PlanInputs<'_>) {
    for (number, volume) in inputs.disks.volumes.iter().enumerate() {
        let at = in_staging(number);
        let mut from = volume.mount.source.clone();
        if let Some(device) = &volume.device {
            from = at.with_extension("disk");
            plan.steps.extend([folder(&from), Step::Disk { device: device.path.clone(), at: from.clone() }]);
        }
        let id_map = add_id_map(plan, inputs, volume.access);
        plan.steps.push(bind(from, &at, SAFE, id_map));
        // The copy is made with more rights than the sandbox has to the host's files.
        if volume.access.is_filled_from_image && inputs.host.is_none() {
            let (from, most_bytes) = (volume.mount.destination.clone(), volume.access.size_bytes);
            plan.steps.push(Step::FillVolume { from, to: at, most_bytes });
        }
    }
}

/// Returns the index of the map through which the sandbox sees the volume.
fn add_id_map(plan: &mut Plan, inputs: &PlanInputs<'_>, access: VolumeAccess) -> Option<usize> {
    let (block, user) = (inputs.block?, inputs.user_setup.layout.user);
    let (Some(_), Some(owner)) = (inputs.host, access.owner_to_swap_with(user)) else {
        return inputs.own_map();
    };
    plan.id_maps.push(IdMap {
        owner: block.agent(),
        users: block.map_swapping(owner.uid, user.uid),
        groups: block.map_swapping(owner.gid, user.gid),
    });
    Some(plan.id_maps.len() - 1)
}

pub fn mount(plan: &mut Plan, inputs: &PlanInputs<'_>, mount: &Mount, at: PathBuf) {
    if let Some(number) = inputs.disks.volumes.iter().position(|volume| volume.mount == *mount) {
        plan.steps.push(Step::Bind {
            from: in_staging(number),
            at,
            flags: if mount.access.changes_source() { SAFE } else { READ_ONLY },
            id_map: None,
            by_caller: true,
            follow_links: true,
        });
    }
}
