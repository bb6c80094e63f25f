//! Decides a sandbox's file system, as a list of steps. Nothing here touches the machine.

use std::path::PathBuf;

use arenite_image::RUN_WORKDIR;
use arenite_image::owners::{HighIds, stored_id};
use arenite_protocol::Meminfo;
use rustix::mount::MountFlags;

use super::inputs::{MountSource, PlanInputs};
use super::step::{
    AGENT, MEMINFO, OwnedFolder, PERSISTENT, PLAIN, READ_ONLY, ROOT, SAFE, Step, bind, folder, mount,
    optional, staged,
};
use crate::disk::{Area, IN_IMAGE, PreparedArea};
use crate::ids::NOBODY;
use crate::user_setup::UserFolder;
use crate::{Access, Mount};

const IN_MEMORY: &str = "files outside the home are kept in memory, and count against the limit: the data \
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
    /// Which of those is the sandbox's own user namespace.
    pub own_namespace: usize,
}

impl Plan {
    /// Begins with the root, the home and `/usr`.
    pub fn with_rootfs(inputs: &PlanInputs<'_>) -> Self {
        let mut plan = Self::default();
        if let Some(block) = inputs.block {
            let map = |ids| IdMap { owner: block.agent(), users: block.map(ids), groups: block.map(ids) };
            let stored = HighIds::default();
            plan.id_maps.push(map(&stored));
            if !inputs.high_ids.is_empty() {
                plan.own_namespace = plan.id_maps.len();
                plan.id_maps.push(map(inputs.high_ids));
            }
        }
        plan.root(inputs);
        if inputs.user.home.starts_with("/usr") {
            plan.usr(inputs);
            plan.home(inputs);
        } else {
            // Whatever the home holds, what is mounted after it lies on top.
            plan.home(inputs);
            plan.usr(inputs);
        }
        plan
    }

    /// Writes go to `upper`. To unmount one that is not `volatile` syncs the whole disk: see [`crate::Unmounter`].
    pub(super) fn overlay(inputs: &PlanInputs<'_>, lower: &str, upper: &[String; 2], at: PathBuf) -> Step {
        Self::overlay_with(inputs, lower, upper, at, true)
    }

    /// Without `renames_folders`, the kernel refuses to rename a folder of a lower layer.
    pub(super) fn overlay_with(
        inputs: &PlanInputs<'_>,
        lower: &str,
        [upper, work]: &[String; 2],
        at: PathBuf,
        renames_folders: bool,
    ) -> Step {
        // Only a mount made outside the user namespace can rename a lower layer's folders.
        let mode = match (inputs.block.is_some(), renames_folders) {
            (true, true) => "redirect_dir=on,metacopy=off",
            (true, false) => "redirect_dir=follow,metacopy=off",
            (false, _) => "userxattr",
        };
        let volatile = if inputs.spec.durable { "" } else { ",volatile" };
        mount(
            "overlay",
            at,
            PLAIN,
            format!("lowerdir={lower},upperdir={upper},workdir={work},index=off,{mode}{volatile}"),
        )
    }

    /// The folder `within` of each stored layer, highest first, and then `base`.
    fn lowers(inputs: &PlanInputs<'_>, within: &str, base: Option<&str>) -> String {
        let mut lowers: Vec<_> =
            (0..inputs.layers.len()).rev().map(|number| format!("{number}{within}")).collect();
        if let Some(base) = base {
            lowers.push(base.into());
        }
        lowers.join(":")
    }

    fn root_overlay(inputs: &PlanInputs<'_>, area: &str, at: &str) -> [Step; 4] {
        let upper = Self::upper(area, Area::ROOT_UPPER);
        let base = if inputs.host.is_some() { Some("image/root") } else { None };
        let lowers = Self::lowers(inputs, "", base);
        let [make_upper, make_work, remove_warning] = Self::prepare_upper(&upper);
        [make_upper, make_work, remove_warning, Self::overlay(inputs, &lowers, &upper, at.into())]
    }

    /// An upper layer, and its overlay's work folder.
    fn upper(area: &str, name: &str) -> [String; 2] {
        [format!("{area}/{name}"), format!("{area}/{name}.work")]
    }

    pub(super) fn prepare_upper([upper, work]: &[String; 2]) -> [Step; 3] {
        // A volatile mount leaves this as a warning that it was never synced.
        let warning = format!("{work}/work/incompat");
        [folder(upper), folder(work), Step::Remove(warning.into())]
    }

    /// Shows an area at `at`, with its owners as the sandbox knows them.
    fn area(inputs: &PlanInputs<'_>, prepared: &PreparedArea, at: &str) -> Vec<Step> {
        let Some(device) = &prepared.device else {
            return vec![bind(&prepared.area.0, at, SAFE, inputs.own_map())];
        };
        let [disk, mapped] = ["disk", "mapped"].map(|what| PathBuf::from(format!("{at}.{what}")));
        vec![
            folder(&disk),
            Step::Disk { device: device.path.clone(), at: disk.clone() },
            bind(disk, &mapped, SAFE, inputs.own_map()),
            folder(mapped.join(IN_IMAGE)),
            bind(mapped.join(IN_IMAGE), at, SAFE, None),
        ]
    }

    /// An overlay's folders take longer to make and remove on a disk than all else together. So the
    /// usual run keeps them in memory, and the places that programs write to are put on the disk one by one.
    fn has_overlay_in_memory(inputs: &PlanInputs<'_>) -> bool {
        inputs.spec.is_tethered()
            && inputs.spec.image.is_none()
            && !inputs.spec.limits.disk.asked()
            && inputs.sources.iter().all(|source| source.overlaid.is_none())
    }

    fn root(&mut self, inputs: &PlanInputs<'_>) {
        // Any folder will do that exists and that no later step needs to see.
        self.steps.extend([Step::Stage("/proc/fs".into()), folder(ROOT), folder("state")]);
        self.steps.push(bind(&inputs.agent, AGENT, READ_ONLY, None));
        if let Some((layers, _)) = inputs.host {
            let copied = Step::Copy { from: layers.into(), to: "image".into(), owner: None };
            self.steps.push(Step::FirstOf(vec![
                vec![bind(layers, "image", READ_ONLY, inputs.own_map())],
                vec![copied],
            ]));
        }
        if !inputs.layers.is_empty() {
            self.steps.push(bind(&inputs.spec.images, "store", READ_ONLY, inputs.own_map()));
        }
        // A mount's options must fit a page, so each layer gets a short name.
        self.steps.extend(inputs.layers.iter().enumerate().map(|(number, layer)| Step::Link {
            at: number.to_string().into(),
            to: arenite_image::store::layer_files("store".as_ref(), layer),
        }));
        let overlay = Self::root_overlay(inputs, "state", ROOT);
        let room = inputs.spec.limits.tmpfs_bytes().min(inputs.spec.limits.disk.bytes.value());
        // Some programs take a file system of which nothing is used for a broken one.
        let memory = [
            mount("tmpfs", "state", PLAIN, format!("size={room}")),
            Step::File("state/used".into(), "\n".into()),
        ];
        let mut in_memory = [memory.as_slice(), &overlay].concat();
        if Self::has_overlay_in_memory(inputs) {
            self.steps.extend(in_memory);
            return;
        }
        let mut ways = vec![[Self::area(inputs, &inputs.disks.rootfs, "state"), overlay.into()].concat()];
        if inputs.disks.rootfs.device.is_none() {
            in_memory.extend([Step::Warn(IN_MEMORY.into()), Step::ReportInMemory]);
            ways.push(in_memory);
        }
        self.steps.push(Step::FirstOf(ways));
        for (file, line) in &inputs.user_setup.additions {
            if inputs.spec.build_step.is_bare {
                self.steps.push(Step::ReportAdded { path: file.into(), bytes: line.len() as u64 });
            }
            self.steps.push(Step::Append(file.into(), line.clone()));
        }
    }

    /// The id of root inside, in the namespace that the steps run in.
    fn root_id(inputs: &PlanInputs<'_>) -> u32 {
        inputs.block.map_or(0, |block| block.first)
    }

    /// Those of the sandbox's user, in the same way.
    pub(super) fn user_ids(inputs: &PlanInputs<'_>) -> (u32, u32) {
        match inputs.block {
            Some(block) => {
                (block.first + stored_id(inputs.user.uid), block.first + stored_id(inputs.user.gid))
            }
            None => (inputs.user.uid, inputs.user.gid),
        }
    }

    fn owned_folder(inputs: &PlanInputs<'_>, folder: UserFolder<'_>) -> OwnedFolder {
        let take_from =
            if folder.take_from_root && inputs.user.uid != 0 { Some(Self::root_id(inputs)) } else { None };
        OwnedFolder { path: folder.path.into(), owner: Self::user_ids(inputs), take_from }
    }

    fn home(&mut self, inputs: &PlanInputs<'_>) {
        let home = Self::owned_folder(inputs, inputs.user_setup.home());
        match &inputs.disks.home {
            Some(prepared) if inputs.spec.image.is_some() => {
                self.steps.extend(Self::area(inputs, prepared, "kept"));
                self.steps.push(folder(PERSISTENT));
                self.steps.extend(
                    Self::root_overlay(inputs, "kept", PERSISTENT).into_iter().chain([Step::Home(home)]),
                );
            }
            Some(prepared) => {
                self.steps.extend(Self::area(inputs, prepared, "kept"));
                self.steps.extend([
                    Step::RestoreOwnerAccess("kept".into()),
                    bind("kept", staged(&home.path), SAFE, None),
                ]);
                self.steps.push(Step::EnsureFolder(home));
            }
            None if Self::has_overlay_in_memory(inputs) => {
                let usual = [
                    ("home", home.path.as_path(), 0o755),
                    (Area::RUN_WORKDIR, RUN_WORKDIR.as_ref(), 0o755),
                    ("tmp", "/tmp".as_ref(), 0o1777),
                ];
                for (name, at, mode) in usual {
                    let on_disk = inputs.disks.rootfs.area.0.join(name);
                    self.steps
                        .extend([Step::Folder(on_disk.clone(), mode), bind(on_disk, staged(at), SAFE, None)]);
                }
                self.steps.push(Step::EnsureFolder(home));
            }
            None if inputs.spec.build_step.is_bare => {}
            None => self.steps.push(Step::EnsureFolder(home)),
        }
    }

    fn usr(&mut self, inputs: &PlanInputs<'_>) {
        let Some((_, outside_usr)) = inputs.host else { return };
        let upper = Self::upper("state", Area::USR_UPPER);
        self.steps.extend(Self::prepare_upper(&upper));
        let mut ways = Vec::new();
        let over =
            |base| Self::overlay(inputs, &Self::lowers(inputs, "/usr", Some(base)), &upper, staged("/usr"));
        if let Some(block) = inputs.block {
            // Through the id map, root inside owns the host's files and could read its secrets. So
            // /usr is first seen through a read-only overlay that reads as an id that owns nothing.
            let public = mount("overlay", "public", PLAIN | MountFlags::RDONLY, "lowerdir=image/usr:host");
            let public = Step::MountAs { reader: block.agent(), step: public.into() };
            ways.push(vec![
                bind("/usr", "host", READ_ONLY, inputs.own_map()),
                folder("public"),
                public,
                over("public"),
            ]);
        }
        ways.push(vec![over("image/usr:/usr")]);
        if inputs.usr_has_submounts {
            ways.clear();
        }
        let warning = "/usr is read-only in the sandbox: it has other mounts below it, or cannot be overlaid; install into the home folder";
        ways.push(vec![bind("/usr", staged("/usr"), READ_ONLY, None), Step::Warn(warning.into())]);
        self.steps.push(Step::FirstOf(ways));
        self.steps.extend(outside_usr.iter().map(|folder| bind(folder, staged(folder), READ_ONLY, None)));
        if let Some((from, at)) = inputs.package_records {
            self.steps.push(optional(bind(from, staged(at), READ_ONLY, None)));
        }
    }

    /// Mounts [`MEMINFO`] on `at`, where the memory limit is enforced.
    pub fn meminfo(&mut self, inputs: &PlanInputs<'_>, at: PathBuf) {
        if inputs.memory_limit_file.is_some() {
            let text = Meminfo::unused(inputs.spec.limits.memory_bytes.value()).text();
            self.steps.extend([Step::File(MEMINFO.into(), text), bind(MEMINFO, at, READ_ONLY, None)]);
        }
    }

    pub(super) fn user_folders(&mut self, inputs: &PlanInputs<'_>) {
        for folder in inputs.user_setup.folders(&inputs.spec.mode) {
            // Where an image has a broken link, only the commands that need that folder should fail.
            self.steps.push(optional(Step::EnsureFolder(Self::owned_folder(inputs, folder))));
        }
    }

    pub(super) fn script(&mut self, inputs: &PlanInputs<'_>) {
        if let Some(script) = &inputs.spec.script {
            self.steps.push(Step::Script(script.clone(), Self::user_ids(inputs)));
        }
    }

    pub(super) fn host_folder(&mut self, inputs: &PlanInputs<'_>, source: &MountSource<'_>, at: PathBuf) {
        let Mount { source: from, access, .. } = source.mount;
        let flags = if *access == Access::Write { SAFE } else { READ_ONLY };
        let follow_links = !matches!(access, Access::Read | Access::Write);
        let bound = |id_map| Step::Bind {
            from: from.clone(),
            at: at.clone(),
            flags,
            id_map,
            by_caller: true,
            follow_links,
        };
        let public = *access == Access::Programs && source.mode & 0o005 == 0o005;
        let block = match inputs.block {
            Some(block) if !public => block,
            _ => return self.steps.push(bound(None)),
        };
        let first = block.first;
        let map = |owner, user| match (owner, access) {
            // What root inside makes is the host's nobody's. It may change the host's root's files
            // whoever they show as, so here they are nobody's.
            (0, Access::Write) if user == first => format!("0 {} 1\n{NOBODY} {first} 1\n", first + NOBODY),
            // Another user can write only as the owner. That gives it these files and no right of root's:
            // its id on the host stays the sandbox's, and it can make no set-id file and no device.
            (0, Access::Write) => format!("0 {user} 1\n{NOBODY} {first} 1\n"),
            _ => format!("{owner} {user} 1\n"),
        };
        let (uid, gid) = Self::user_ids(inputs);
        self.id_maps.push(IdMap {
            owner: block.agent(),
            users: map(source.uid, uid),
            groups: map(source.gid, gid),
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
    use std::path::Path;

    use super::*;
    use crate::disk::Disks;
    use crate::ids::Block;
    use crate::{Backend, Enforcement, LaunchMode, Limits, Spec};

    fn plan_for(access: Access, uid: u32, mode: u32) -> Plan {
        let mount = Mount { source: "/srv/data".into(), destination: "/data".into(), access };
        let limits = Limits::by_default(1 << 30, None, 64);
        let (folder, images) = ("/d/run/x".into(), "/d/images".into());
        let spec = Spec {
            backend: Backend::Native,
            id: "x".into(),
            rootfs: Area::within("/d/run/x".as_ref()),
            sudo: false,
            folder,
            images,
            user: None,
            image: None,
            limits,
            mounts: vec![],
            build_step: Default::default(),
            files: vec![],
            mode: LaunchMode::Tethered,
            durable: false,
            online: false,
            script: None,
            restore: None,
        };
        let inputs = PlanInputs {
            spec: &spec,
            host: Some((Path::new("/d/images/host/1"), &[])),
            layers: &[],
            user_setup: &crate::user_setup::UserSetup::of_host_image(&spec).unwrap(),
            disks: &Disks {
                rootfs: PreparedArea {
                    area: Area::within(&spec.folder),
                    enforcement: Enforcement::Watched,
                    device: None,
                },
                home: None,
                volumes: Vec::new(),
            },
            agent: "/d/images/agent".into(),
            user: &arenite_image::accounts::ROOT.into(),
            high_ids: &HighIds::default(),
            block: Some(Block { first: 700_000 }),
            sources: vec![MountSource { mount: &mount, uid, gid: uid, mode, overlaid: None }],
            cgroup_views: vec![],
            memory_limit_file: None,
            usr_has_submounts: false,
            package_records: None,
            cores: None,
            online_file: None,
        };
        let mut plan = Plan::with_rootfs(&inputs);
        plan.host_folder(&inputs, &inputs.sources[0], staged(&mount.destination));
        plan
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
                by_caller: true,
                follow_links: true,
            })
        );
        assert_eq!(plan_for(Access::Programs, 0, 0o700).id_maps[1].users, "0 700000 1\n");
    }
}
