//! The steps that give a build's step its mounts. Nothing here touches the machine.

use std::path::{Path, PathBuf};

use arenite_image::Layer;
use arenite_image::owners::stored_id;
use arenite_image::store::layer_files;

use super::inputs::PlanInputs;
use super::plan::Plan;
use super::step::{PLAIN, READ_ONLY, SAFE, Step, bind, folder, mount};
use crate::Area;
use crate::build_step::{MemoryFile, StepMount, StepMountSource};

pub fn add_steps(plan: &mut Plan, inputs: &PlanInputs<'_>) {
    for (number, StepMount { at, source, is_writable }) in inputs.spec.build_step.mounts.iter().enumerate() {
        let within = PathBuf::from(format!("m{number}"));
        plan.steps.push(folder(&within));
        let path = match source {
            StepMountSource::Layers { layers, path } => {
                overlay(plan, inputs, number, layers, &within);
                path.clone()
            }
            StepMountSource::Memory { most_bytes } => {
                let size = most_bytes.unwrap_or(u64::MAX).min(inputs.spec.limits.tmpfs_bytes());
                plan.steps.push(mount("tmpfs", &within, PLAIN, format!("mode=1777,size={size}")));
                "/".into()
            }
            StepMountSource::File(file) => {
                let mut owner = file.owner;
                if let Some(block) = inputs.block {
                    owner.uid = block.first + stored_id(owner.uid);
                    owner.gid = block.first + stored_id(owner.gid);
                }
                plan.steps.push(Step::MemoryFile(within.join("file"), MemoryFile { owner, ..file.clone() }));
                "file".into()
            }
        };
        let flags = if *is_writable { SAFE } else { READ_ONLY };
        plan.steps.push(Step::ReportAdded { path: at.clone(), bytes: 0 });
        plan.steps.push(Step::BindWithin { within, path, at: at.clone(), flags });
    }
}

fn overlay(plan: &mut Plan, inputs: &PlanInputs<'_>, number: usize, layers: &[Layer], at: &Path) {
    let store = format!("m{number}.store");
    plan.steps.push(bind(&inputs.spec.images, &store, READ_ONLY, inputs.own_map()));
    let mut lowers = Vec::new();
    for (index, layer) in layers.iter().enumerate().rev() {
        // The kernel takes each layer only once, and a mount's options must fit a page.
        if !layers[index + 1..].contains(layer) {
            let name = format!("{number}.{index}");
            plan.steps.push(Step::Link { at: (&name).into(), to: layer_files(store.as_ref(), layer) });
            lowers.push(name);
        }
    }
    if lowers.is_empty() {
        lowers.push(format!("m{number}.empty"));
        plan.steps.push(folder(&lowers[0]));
    }
    let work_folders = format!("state/{}.work", Area::MOUNT_UPPERS);
    let upper =
        [format!("state/{}", StepMount::upper(number).display()), format!("{work_folders}/m{number}")];
    plan.steps.extend([folder(format!("state/{}", StepMount::UPPERS)), folder(work_folders)]);
    plan.steps.extend(Plan::prepare_upper(&upper));
    plan.steps.push(Plan::overlay(inputs, &lowers.join(":"), &upper, at.into()));
}
