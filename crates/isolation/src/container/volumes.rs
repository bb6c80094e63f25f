//! The steps that mount volumes.
//!
//! A volume's files are stored under the ids that sandboxes see. As root, each sandbox has host ids of its own, so
//! each sees the volume through its own id map, as it does its home.

use std::path::PathBuf;

use super::inputs::PlanInputs;
use super::plan::Plan;
use super::step::{READ_ONLY, SAFE, Step, bind, folder};
use crate::Mount;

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
        plan.steps.push(bind(from, &at, SAFE, inputs.own_map()));
        // The copy is made with more rights than the sandbox has to the host's files.
        if volume.access.is_filled_from_image && inputs.host.is_none() {
            let (from, most_bytes) = (volume.mount.destination.clone(), volume.access.size_bytes);
            plan.steps.push(Step::FillVolume { from, to: at, most_bytes });
        }
    }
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
