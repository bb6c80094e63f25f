//! Decides a sandbox's file system, as a list of steps. Nothing here touches the machine.

use std::path::{Path, PathBuf};

use arenite_image::WORKSPACE;
use rustix::mount::MountFlags;

use super::Tenant;
use super::site::{Site, Source};
use super::step::{
    AGENT, LASTING, PLAIN, Property, READ_ONLY, ROOT, SAFE, Step, bind, folder, mount, staged,
};
use crate::disk::{Area, IN_IMAGE, Provided};
use crate::ids::{Block, NOBODY};
use crate::{Access, Life, Mount};

pub const IN_MEMORY: &str = "files outside the home are kept in memory, and count against the limit: the data \
                             folder's file system cannot carry an overlay; set ARENITE_DATA_DIR to a folder on a local disk";

#[derive(Debug, PartialEq)]
pub struct IdMap {
    pub owner: u32,
    pub users: String,
    pub groups: String,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// For when the network namespace and the cgroups are there.
    pub late_steps: Vec<Step>,
    pub id_maps: Vec<IdMap>,
}

impl Plan {
    pub fn new(site: &Site<'_>, tenant: &impl Tenant) -> Self {
        let mut plan = Self::default();
        plan.id_maps.extend(site.block.map(|block| IdMap {
            owner: block.agent(),
            users: block.map(),
            groups: block.map(),
        }));
        plan.root(site);
        // Whatever the home holds, what is mounted after it lies on top.
        plan.home(site);
        plan.usr(site);
        tenant.furnish(site, &mut plan);
        plan.own_folders(site);
        for (number, source) in site.sources.iter().enumerate() {
            let at = tenant.place_of(number, source.mount);
            match &source.draft {
                Some(draft) => plan.draft(site, source, draft, at),
                None => plan.host_folder(site, source, at),
            }
        }
        plan
    }

    /// Writes go to `upper`. To unmount one that is not `volatile` syncs the whole disk: see [`crate::Unmounter`].
    pub(super) fn overlay(site: &Site<'_>, lower: &str, [upper, work]: &[String; 2], at: PathBuf) -> Step {
        // Only a mount made outside the user namespace can rename a lower layer's folders.
        let mode = if site.block.is_some() { "redirect_dir=on,metacopy=off" } else { "userxattr" };
        let volatile = if site.spec.durable { "" } else { ",volatile" };
        mount(
            "overlay",
            at,
            PLAIN,
            format!("lowerdir={lower},upperdir={upper},workdir={work},index=off,{mode}{volatile}"),
        )
    }

    /// The folder `within` of each stored layer, highest first, and then `base`.
    fn lowers(site: &Site<'_>, within: &str, base: Option<&str>) -> String {
        let stored = (0..site.layers.len()).rev().map(|number| format!("{number}{within}"));
        stored.chain(base.map(Into::into)).collect::<Vec<_>>().join(":")
    }

    fn whole_overlay(site: &Site<'_>, area: &str, at: &str) -> [Step; 4] {
        let (upper, lowers) =
            (Self::upper(area, Area::ROOT_UPPER), Self::lowers(site, "", site.host.map(|_| "image/root")));
        let [own, work, forget] = Self::ready(&upper);
        [own, work, forget, Self::overlay(site, &lowers, &upper, at.into())]
    }

    /// An upper layer, and its overlay's work folder.
    fn upper(area: &str, name: &str) -> [String; 2] {
        [format!("{area}/{name}"), format!("{area}/{name}.work")]
    }

    pub(super) fn ready([upper, work]: &[String; 2]) -> [Step; 3] {
        // A volatile mount leaves this as a warning that it was never synced.
        let warning = format!("{work}/work/incompat");
        [folder(upper), folder(work), Step::Forget(warning.into())]
    }

    /// Shows an area at `at`, with its owners as the sandbox knows them.
    fn area(site: &Site<'_>, provided: &Provided, at: &str) -> Vec<Step> {
        let Some(device) = &provided.device else {
            return vec![bind(&provided.area.0, at, SAFE, site.own_map())];
        };
        let [disk, mapped] = ["disk", "mapped"].map(|what| PathBuf::from(format!("{at}.{what}")));
        vec![
            folder(&disk),
            Step::Disk { device: device.path.clone(), at: disk.clone() },
            bind(disk, &mapped, SAFE, site.own_map()),
            folder(mapped.join(IN_IMAGE)),
            bind(mapped.join(IN_IMAGE), at, SAFE, None),
        ]
    }

    /// An overlay's folders take longer to make and remove on a disk than all else together. So the
    /// usual run keeps them in memory, and the places that programs write to are put on the disk one by one.
    fn is_lean(site: &Site<'_>) -> bool {
        matches!(site.spec.life, Life::Tethered)
            && site.spec.image.is_none()
            && !site.spec.limits.disk.asked()
            && site.sources.iter().all(|source| source.draft.is_none())
    }

    fn root(&mut self, site: &Site<'_>) {
        // Any folder will do that exists and that no later step needs to see.
        self.steps.extend([Step::Stage("/proc/fs".into()), folder(ROOT), folder("state")]);
        self.steps.push(bind(&site.agent, AGENT, READ_ONLY, None));
        if let Some((layers, _)) = site.host {
            let copied = Step::Copy { from: layers.into(), to: "image".into(), owner: None };
            self.steps.push(Step::FirstOf(vec![
                vec![bind(layers, "image", READ_ONLY, site.own_map())],
                vec![copied],
            ]));
        }
        if !site.layers.is_empty() {
            self.steps.push(bind(&site.spec.images, "store", READ_ONLY, site.own_map()));
        }
        // A mount's options must fit a page, so each layer gets a short name.
        self.steps.extend(site.layers.iter().enumerate().map(|(number, layer)| Step::Link {
            at: number.to_string().into(),
            to: arenite_image::store::layer_files("store".as_ref(), layer),
        }));
        let overlay = Self::whole_overlay(site, "state", ROOT);
        let room = site.spec.limits.room_in_memory().min(site.spec.limits.disk.bytes.value());
        // Some programs take a file system of which nothing is used for a broken one.
        let memory = [
            mount("tmpfs", "state", PLAIN, format!("size={room}")),
            Step::File("state/used".into(), "\n".into()),
        ];
        let mut in_memory = [memory.as_slice(), &overlay].concat();
        if Self::is_lean(site) {
            return self.steps.extend(in_memory);
        }
        in_memory.push(Step::Warn(IN_MEMORY.into()));
        let on_disk = [Self::area(site, &site.disks.rest, "state"), overlay.into()].concat();
        let fallback = site.disks.rest.device.is_none().then_some(in_memory);
        self.steps.push(Step::FirstOf([on_disk].into_iter().chain(fallback).collect()));
        self.steps.extend(
            site.inhabitant.additions.iter().map(|(file, line)| Step::Append(file.into(), line.clone())),
        );
    }

    /// With `take`, the user gets the folder even if the image has it as root's.
    pub(super) fn property(site: &Site<'_>, (path, take): (&Path, bool)) -> Property {
        let root = site.block.map_or(0, |block| block.first);
        let take_from = (take && site.user.uid != 0).then_some(root);
        Property { path: path.into(), owner: (root + site.user.uid, root + site.user.gid), take_from }
    }

    fn home(&mut self, site: &Site<'_>) {
        let home = Self::property(site, site.inhabitant.home());
        match &site.disks.home {
            Some(provided) if site.spec.image.is_some() => {
                self.steps.extend(Self::area(site, provided, "kept"));
                self.steps.push(folder(LASTING));
                self.steps
                    .extend(Self::whole_overlay(site, "kept", LASTING).into_iter().chain([Step::Home(home)]));
            }
            Some(provided) => {
                self.steps.extend(Self::area(site, provided, "kept"));
                self.steps
                    .extend([Step::Reopen("kept".into()), bind("kept", staged(&home.path), SAFE, None)]);
                self.steps.push(Step::Provide(home));
            }
            None if Self::is_lean(site) => {
                let usual = [
                    ("home", home.path.as_path(), 0o755),
                    ("workspace", WORKSPACE.as_ref(), 0o755),
                    ("tmp", "/tmp".as_ref(), 0o1777),
                ];
                for (name, at, mode) in usual {
                    let on_disk = site.disks.rest.area.0.join(name);
                    self.steps
                        .extend([Step::Folder(on_disk.clone(), mode), bind(on_disk, staged(at), SAFE, None)]);
                }
                self.steps.push(Step::Provide(home));
            }
            None => self.steps.push(Step::Provide(home)),
        }
    }

    fn usr(&mut self, site: &Site<'_>) {
        let Some((_, outside_usr)) = site.host else { return };
        let upper = Self::upper("state", Area::USR_UPPER);
        self.steps.extend(Self::ready(&upper));
        let mut ways = Vec::new();
        let over =
            |base| Self::overlay(site, &Self::lowers(site, "/usr", Some(base)), &upper, staged("/usr"));
        if let Some(block) = site.block {
            // Through the id map, root inside owns the host's files and could read its secrets. So
            // /usr is first seen through a read-only overlay that reads as an id that owns nothing.
            let public = mount("overlay", "public", PLAIN | MountFlags::RDONLY, "lowerdir=image/usr:host");
            let public = Step::MountAs { reader: block.agent(), step: public.into() };
            ways.push(vec![
                bind("/usr", "host", READ_ONLY, site.own_map()),
                folder("public"),
                public,
                over("public"),
            ]);
        }
        ways.push(vec![over("image/usr:/usr")]);
        if site.usr_has_submounts {
            ways.clear();
        }
        let warning = "/usr is read-only in the sandbox: it has other mounts below it, or cannot be overlaid; install into the home folder";
        ways.push(vec![bind("/usr", staged("/usr"), READ_ONLY, None), Step::Warn(warning.into())]);
        self.steps.push(Step::FirstOf(ways));
        self.steps.extend(outside_usr.iter().map(|folder| bind(folder, staged(folder), READ_ONLY, None)));
    }

    fn own_folders(&mut self, site: &Site<'_>) {
        // Where an image has a broken link, only the commands that need that folder should fail.
        let provide = |folder| Step::FirstOf(vec![vec![Step::Provide(Self::property(site, folder))], vec![]]);
        self.steps.extend(site.inhabitant.folders(&site.spec.life).into_iter().map(provide));
    }

    fn host_folder(&mut self, site: &Site<'_>, source: &Source<'_>, at: PathBuf) {
        let Mount { source: from, access, .. } = source.mount;
        let flags = if *access == Access::Write { SAFE } else { READ_ONLY };
        let bound = |id_map| Step::Bind { from: from.clone(), at: at.clone(), flags, id_map, guest: true };
        let public = *access == Access::Programs && source.mode & 0o005 == 0o005;
        let Some(block @ Block { first }) = site.block.filter(|_| !public) else {
            return self.steps.push(bound(None));
        };
        let map = |owner, user| match (owner, access) {
            // What root inside makes is the host's nobody's. It may change the host's root's files
            // whoever they show as, so here they are nobody's.
            (0, Access::Write) if user == first => format!("0 {} 1\n{NOBODY} {first} 1\n", first + NOBODY),
            // Another user can write only as the owner. That gives it these files and no right of root's:
            // its id on the host stays the sandbox's, and it can make no set-id file and no device.
            (0, Access::Write) => format!("0 {user} 1\n{NOBODY} {first} 1\n"),
            _ => format!("{owner} {user} 1\n"),
        };
        self.id_maps.push(IdMap {
            owner: block.agent(),
            users: map(source.uid, first + site.user.uid),
            groups: map(source.gid, first + site.user.gid),
        });
        let warning = format!(
            "the sandbox has only everyone's rights to {}: its file system cannot map owners",
            from.display()
        );
        self.steps.push(Step::FirstOf(vec![
            vec![bound(Some(self.id_maps.len() - 1))],
            vec![bound(None), Step::Warn(warning)],
        ]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::Disks;
    use crate::{Backend, Guard, Limits, Spec};

    fn plan_for(access: Access, uid: u32, mode: u32) -> Plan {
        let mount = Mount { source: "/srv/data".into(), destination: "/data".into(), access };
        let limits = Limits::by_default(1 << 30, None, 64);
        let (folder, images) = ("/d/run/x".into(), "/d/images".into());
        let spec = Spec {
            backend: Backend::Native,
            id: "x".into(),
            rest: Area::within("/d/run/x".as_ref()),
            sudo: false,
            folder,
            images,
            user: None,
            image: None,
            limits,
            mounts: vec![],
            hidden: vec![],
            life: Life::Tethered,
            durable: false,
            online: false,
        };
        Plan::new(
            &Site {
                spec: &spec,
                host: Some((Path::new("/d/images/host/1"), &[])),
                layers: &[],
                inhabitant: &crate::inhabitant::Inhabitant::of_host_image(&spec).unwrap(),
                disks: &Disks {
                    rest: Provided { area: Area::within(&spec.folder), guard: Guard::Watched, device: None },
                    home: None,
                },
                agent: "/d/images/agent".into(),
                user: &arenite_image::accounts::ROOT.into(),
                block: Some(Block { first: 700_000 }),
                sources: vec![Source { mount: &mount, uid, gid: uid, mode, draft: None }],
                cgroup_views: vec![],
                usr_has_submounts: false,
                cores: None,
            },
            &crate::native::Native,
        )
    }

    #[test]
    fn root_inside_is_never_the_hosts_root() {
        assert_eq!(plan_for(Access::Write, 0, 0o755).id_maps[1].users, "0 765534 1\n65534 700000 1\n");
        assert_eq!(plan_for(Access::Write, 1234, 0o755).id_maps[1].users, "1234 700000 1\n");
    }

    #[test]
    fn programs_that_everyone_may_use_are_mounted_without_their_owners_rights() {
        assert_eq!(
            plan_for(Access::Programs, 0, 0o755).steps.last(),
            Some(&Step::Bind {
                from: "/srv/data".into(),
                at: "root/data".into(),
                flags: READ_ONLY,
                id_map: None,
                guest: true
            })
        );
        assert_eq!(plan_for(Access::Programs, 0, 0o700).id_maps[1].users, "0 700000 1\n");
    }
}
