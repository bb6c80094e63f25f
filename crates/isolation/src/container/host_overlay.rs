//! The steps that show a folder of the host under an overlay. Nothing here touches the machine.

use std::path::{Path, PathBuf};

use arenite_image::owners::stored_id;

use super::inputs::{HostOverlay, MountSource, PlanInputs};
use super::plan::{IdMap, Plan};
use super::step::{READ_ONLY, SAFE, Step, bind, folder, optional, staged};
use crate::ids::MAPPED;
use crate::{Area, FileChange};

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
    let masked = masked_files(inputs, from);
    let overlay_on = |lowest: &str| {
        let mut steps = Vec::new();
        let mut lowers = earlier.clone();
        if !masked.is_empty() {
            let layer = format!("{merged}.mask");
            steps.push(Step::Remove(layer.clone().into()));
            steps.push(Step::Mask {
                layer: layer.clone().into(),
                lower: lowest.into(),
                files: masked.clone(),
            });
            lowers.push(layer);
        }
        lowers.push(lowest.into());
        // The kernel would only point the new name at the real folder's old one. That is gone once the patch has
        // been applied, so a sandbox that lasts must have the files itself.
        let renames_folders = inputs.spec.is_tethered();
        steps.push(Plan::overlay_with(
            inputs,
            &lowers.join(":"),
            &upper,
            merged.clone().into(),
            renames_folders,
        ));
        steps
    };
    let mut ways = Vec::new();
    if !overlaid.has_submounts {
        let real = format!("{merged}.real");
        ways.push([vec![bind(from, &real, READ_ONLY, id_map)], overlay_on(&real)].concat());
    }
    let copy = format!("{uppers}.work/{number}.copy");
    let why =
        if overlaid.has_submounts { "has other mounts below it" } else { "cannot lie under an overlay" };
    let mut by_copy = vec![
        Step::Remove(copy.clone().into()),
        Step::Copy { from: from.clone(), to: copy.clone().into(), owner: Some(owner) },
    ];
    by_copy.extend(overlay_on(&copy));
    by_copy.push(Step::Warn(format!("{} {why}, so it was copied, which takes longer", from.display())));
    ways.push(by_copy);
    plan.steps.push(Step::FirstOf(ways));
    plan.steps.push(Step::Bind {
        from: merged.into(),
        at,
        flags: SAFE,
        id_map: None,
        by_caller: true,
        follow_links: true,
    });
}

/// The changes to the files below `folder`, by their paths from there.
fn masked_files(inputs: &PlanInputs<'_>, folder: &Path) -> Vec<(PathBuf, Option<Vec<u8>>)> {
    let mut files = Vec::new();
    for change in &inputs.spec.files {
        let (path, content) = match change {
            FileChange::Hide(path) => (path, None),
            FileChange::Show(path, content) => (path, Some(content)),
            FileChange::AddLine(..) => continue,
        };
        if let Ok(name) = path.strip_prefix(folder) {
            files.push((name.into(), content.cloned()));
        }
    }
    files
}

/// The steps for the changes to the image's own files. They come before any folder of the host is mounted.
pub fn add_image_changes(plan: &mut Plan, inputs: &PlanInputs<'_>) {
    let is_overlaid =
        |path: &Path| inputs.spec.overlaid_mounts().any(|mount| path.starts_with(&mount.source));
    // An image may have anything at these paths, and a sandbox that has put it there must still start.
    for (number, change) in inputs.spec.files.iter().enumerate() {
        match change {
            FileChange::Show(path, content) if !is_overlaid(path) => {
                let file = format!("file{number}");
                plan.steps.push(Step::PublicFile(file.clone().into(), content.clone()));
                plan.steps.push(optional(bind(file, staged(path), READ_ONLY, None)));
            }
            FileChange::AddLine(path, line) => {
                plan.steps.push(optional(Step::Append(path.clone(), line.clone())))
            }
            _ => {}
        }
    }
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
