//! The steps that show a folder of the host under an overlay. Nothing here touches the machine.

use std::path::{Path, PathBuf};

use super::plan::{IdMap, Plan};
use super::site::{Draft, Site, Source};
use super::step::{READ_ONLY, SAFE, Step, bind, folder};
use crate::Area;
use crate::ids::MAPPED;

impl Plan {
    pub(super) fn draft(&mut self, site: &Site<'_>, source: &Source<'_>, draft: &Draft, at: PathBuf) {
        let (from, number, uppers) = (&source.mount.source, draft.number, Area::DRAFT_UPPERS);
        let upper = [format!("state/{uppers}/{number}"), format!("state/{uppers}.work/{number}")];
        let (merged, owner) = (format!("draft{number}"), Self::property(site, (from, false)).owner);
        self.steps
            .extend([format!("state/{uppers}"), format!("state/{uppers}.work"), merged.clone()].map(folder));
        self.steps.extend(Self::ready(&upper));
        self.steps.push(Step::Give(upper[0].clone().into(), owner));

        let id_map = site.block.map(|block| {
            let (users, groups) = (
                swapped(source.uid, site.user.uid, block.first),
                swapped(source.gid, site.user.gid, block.first),
            );
            self.id_maps.push(IdMap { owner: block.agent(), users, groups });
            self.id_maps.len() - 1
        });
        let earlier: Vec<_> = draft
            .layers
            .iter()
            .rev()
            .map(|layer| format!("{layer}/{}/{number}", Area::DRAFTS_IN_LAYER))
            .collect();
        let over = |lowest: &str| {
            Self::overlay(
                site,
                &[&earlier[..], &[lowest.into()]].concat().join(":"),
                &upper,
                merged.clone().into(),
            )
        };
        let (real, copy) = (format!("{merged}.real"), format!("state/{uppers}.work/{number}.copy"));
        let direct = vec![bind(from, &real, READ_ONLY, id_map), over(&real)];
        let why =
            if draft.has_submounts { "has other mounts below it" } else { "cannot lie under an overlay" };
        let copied = vec![
            Step::Forget(copy.clone().into()),
            Step::Copy { from: from.clone(), to: copy.clone().into(), owner: Some(owner) },
            over(&copy),
            Step::Warn(format!("{} {why}, so it was copied, which takes longer", from.display())),
        ];
        self.steps.push(Step::FirstOf(
            (!draft.has_submounts).then_some(direct).into_iter().chain([copied]).collect(),
        ));

        let hidden = site.spec.hidden.iter().filter_map(|path| path.strip_prefix(from).ok());
        let own_layers: Vec<PathBuf> = earlier.iter().chain(&upper[..1]).map(Into::into).collect();
        let hide = |path: &Path| Step::Hide {
            within: merged.clone().into(),
            own_layers: own_layers.clone(),
            path: path.into(),
        };
        self.steps.extend(hidden.map(hide));
        self.steps.push(Step::Bind { from: merged.into(), at, flags: SAFE, id_map: None, guest: true });
    }
}

/// A map into the block from `first`, in which `owner` becomes `user`. An overlay cannot change a file
/// whose id is not mapped, so the other ids stay as they are.
fn swapped(owner: u32, user: u32, first: u32) -> String {
    let mut lines = vec![(owner, user, 1)];
    if owner != user && owner < MAPPED {
        lines.push((user, owner, 1));
    }
    let (low, high) = (owner.min(user), owner.max(user).min(MAPPED));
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
