//! Decides a sandbox's file system, as a list of steps. Nothing here touches the machine but
//! [`Site::survey`].
//!
//! The steps run in a private staging folder, in which `root` becomes the sandbox's `/`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use arenite_image::accounts::Account;
use arenite_image::{HostImage, SCRIPTS, WORKSPACE};
use rustix::mount::{MountAttrFlags, MountFlags};

use crate::cgroup::Cgroups;
use crate::error::{Context, Error};
use crate::ids::{Block, NOBODY};
use crate::mount_table::MountEntry;
use crate::{Access, Life, Mount, Spec};

pub const ROOT: &str = "root";
pub const AGENT: &str = "agent";

/// The staging path of a path in the sandbox.
pub fn staged(path: impl AsRef<Path>) -> PathBuf {
    Path::new(ROOT).join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Mounts the staging folder on this one, and goes there.
    Stage(PathBuf),
    Folder(PathBuf, u32),
    File(PathBuf, String),
    Link {
        at: PathBuf,
        to: &'static str,
    },
    /// A character device, by its major and minor number.
    Device(PathBuf, u32, u32),
    Give {
        path: PathBuf,
        owner: u32,
    },
    Copy {
        from: PathBuf,
        to: PathBuf,
    },
    Mount {
        kind: &'static str,
        at: PathBuf,
        flags: MountFlags,
        options: String,
    },
    /// Mounts with `reader`'s rights to files, which an overlay then keeps for its lower layers.
    MountAs {
        reader: u32,
        step: Box<Step>,
    },
    /// Makes the mount point if need be. Below `root`, links in `at` resolve as they will inside.
    Bind {
        from: PathBuf,
        at: PathBuf,
        flags: MountAttrFlags,
        id_map: Option<usize>,
    },
    /// Sets something in the sandbox's own namespaces, if the kernel has it.
    Tune(&'static str, String),
    Warn(String),
    /// The first of these lists that works.
    FirstOf(Vec<Vec<Step>>),
}

#[derive(Debug, PartialEq)]
pub struct IdMap {
    pub owner: u32,
    pub users: String,
    pub groups: String,
}

/// A mount, with the owner and mode of its source.
pub struct Source<'a> {
    mount: &'a Mount,
    uid: u32,
    gid: u32,
    mode: u32,
}

/// All that a plan depends on.
pub struct Site<'a> {
    spec: &'a Spec,
    layers: &'a Path,
    outside_usr: &'a [PathBuf],
    agent: PathBuf,
    user: Account,
    /// As root: the first id of the sandbox's block, the agent's id, and the map.
    block: Option<(u32, u32, String)>,
    sources: Vec<Source<'a>>,
    cgroup_views: Vec<(PathBuf, &'static str)>,
    usr_has_submounts: bool,
    cores: Option<&'a [usize]>,
}

impl<'a> Site<'a> {
    pub fn survey(
        spec: &'a Spec,
        image: &'a HostImage,
        user: Account,
        block: Option<&Block>,
        cgroups: &Cgroups,
        host_mounts: &[MountEntry],
        cores: Option<&'a [usize]>,
    ) -> Result<Self, Error> {
        let source = |mount: &'a Mount| {
            let found = mount.source.metadata().step(format_args!("mount {}", mount.source.display()))?;
            if let Some(file) = (mount.access == Access::Write)
                .then(|| super::privileged_files::find(&mount.source))
                .flatten()
            {
                let why = format!(
                    "the sandbox could put its own code in {file:?}, which is set-id or has capabilities"
                );
                return Err(Error::refused(format!(
                    "cannot mount {:?} for writing: {why}; mount it read-only, or a folder without that file",
                    mount.source
                )));
            }
            Ok(Source { mount, uid: found.uid(), gid: found.gid(), mode: found.mode() })
        };
        let mut sources = spec.mounts.iter().map(source).collect::<Result<Vec<_>, Error>>()?;
        sources.sort_by_key(|source| source.mount.destination.components().count());
        Ok(Self {
            spec,
            layers: &image.layers,
            outside_usr: &image.outside_usr,
            agent: crate::executable::stored(&spec.images).step("store the agent")?,
            user,
            block: block.map(|block| (block.first, block.agent(), block.map())),
            sources,
            cgroup_views: cgroups.views(host_mounts),
            usr_has_submounts: host_mounts
                .iter()
                .any(|mount| mount.point.parent().is_some_and(|parent| parent.starts_with("/usr"))),
            cores,
        })
    }

    /// Files in memory count against the limit. Filling it all would leave none for the `rm`.
    fn room_in_memory(&self) -> u64 {
        let limit = self.spec.limits.memory_bytes.value();
        limit - (limit / 4).min(64 << 20)
    }

    /// The map that shows stored ids as the sandbox's own.
    fn own_map(&self) -> Option<usize> {
        self.block.as_ref().map(|_| 0)
    }
}

const SAFE: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
const READ_ONLY: MountAttrFlags = SAFE.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

fn bind(
    from: impl Into<PathBuf>,
    at: impl Into<PathBuf>,
    flags: MountAttrFlags,
    id_map: Option<usize>,
) -> Step {
    Step::Bind { from: from.into(), at: at.into(), flags, id_map }
}

fn mount(kind: &'static str, at: impl Into<PathBuf>, flags: MountFlags, options: impl Into<String>) -> Step {
    Step::Mount { kind, at: at.into(), flags, options: options.into() }
}

fn folder(path: impl Into<PathBuf>) -> Step {
    Step::Folder(path.into(), 0o755)
}

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// For when the network namespace and the cgroups are there.
    pub late_steps: Vec<Step>,
    pub id_maps: Vec<IdMap>,
}

impl Plan {
    pub fn new(site: &Site<'_>) -> Self {
        let mut plan = Self::default();
        plan.id_maps.extend(site.block.iter().map(|(_, agent, map)| IdMap {
            owner: *agent,
            users: map.clone(),
            groups: map.clone(),
        }));
        plan.root(site);
        plan.usr(site);
        plan.devices(site);
        plan.kernel_views(site);
        plan.own_folders(site);
        site.sources.iter().for_each(|source| plan.host_folder(site, source));
        plan
    }

    /// Writes go to `state/NAME`. Nothing there outlives the sandbox, so it is never synced.
    fn overlay(site: &Site<'_>, lower: &str, name: &str, at: PathBuf) -> Step {
        // Only a mount made outside the user namespace can rename a lower layer's folders.
        let mode = if site.block.is_some() { "redirect_dir=on,metacopy=off" } else { "userxattr" };
        mount(
            "overlay",
            at,
            PLAIN,
            format!(
                "lowerdir={lower},upperdir=state/{name},workdir=state/{name}.work,index=off,volatile,{mode}"
            ),
        )
    }

    fn root(&mut self, site: &Site<'_>) {
        // Any folder will do that exists and that no later step needs to see.
        self.steps.extend([Step::Stage("/proc/fs".into()), folder(ROOT), folder("state")]);
        self.steps.push(bind(&site.agent, AGENT, READ_ONLY, None));
        let copied = Step::Copy { from: site.layers.into(), to: "image".into() };
        self.steps.push(Step::FirstOf(vec![
            vec![bind(site.layers, "image", READ_ONLY, site.own_map())],
            vec![copied],
        ]));
        let uppers = ["root", "root.work", "usr", "usr.work"].map(|name| folder(format!("state/{name}")));
        let writing_to = |state| -> Vec<Step> {
            [state]
                .into_iter()
                .chain(uppers.clone())
                .chain([Self::overlay(site, "image/root", "root", ROOT.into())])
                .collect()
        };
        let mut in_memory =
            writing_to(mount("tmpfs", "state", PLAIN, format!("size={}", site.room_in_memory())));
        // Some programs take a file system of which nothing is used for a broken one.
        in_memory.push(Step::File("state/used".into(), "\n".into()));
        if matches!(site.spec.life, Life::Tethered) {
            // An overlay's folders take longer to make and remove on a disk than all else together.
            // The places that programs write to are put on the disk one by one.
            return self.steps.extend(in_memory);
        }
        in_memory.push(Step::Warn(
            "files outside the home are kept in memory, and count against the limit: the data folder's file system \
             cannot carry an overlay; set ARENITE_DATA_DIR to a folder on a local disk"
                .into(),
        ));
        self.steps.push(Step::FirstOf(vec![
            writing_to(bind(&site.spec.folder, "state", SAFE, site.own_map())),
            in_memory,
        ]));
    }

    fn usr(&mut self, site: &Site<'_>) {
        let mut ways = Vec::new();
        let over = |lower| Self::overlay(site, lower, "usr", staged("/usr"));
        if let Some((_, agent, _)) = site.block {
            // Through the id map, root inside owns the host's files and could read its secrets. So
            // /usr is first seen through a read-only overlay that reads as an id that owns nothing.
            let public = mount("overlay", "public", PLAIN | MountFlags::RDONLY, "lowerdir=image/usr:host");
            let public = Step::MountAs { reader: agent, step: public.into() };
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
        self.steps
            .extend(site.outside_usr.iter().map(|folder| bind(folder, staged(folder), READ_ONLY, None)));
    }

    fn devices(&mut self, site: &Site<'_>) {
        // Shared memory lives here too.
        let options = format!("mode=755,size={}", site.room_in_memory());
        self.steps.extend([
            mount("tmpfs", staged("/dev"), MountFlags::NOSUID, options),
            Step::Folder(staged("/dev/shm"), 0o1777),
            folder(staged("/dev/pts")),
        ]);
        let terminals = "newinstance,ptmxmode=666,mode=600,max=512";
        self.steps.push(mount(
            "devpts",
            staged("/dev/pts"),
            MountFlags::NOSUID | MountFlags::NOEXEC,
            terminals,
        ));
        for (name, major, minor) in [
            ("null", 1, 3),
            ("zero", 1, 5),
            ("full", 1, 7),
            ("random", 1, 8),
            ("urandom", 1, 9),
            ("tty", 5, 0),
        ] {
            let (device, at) = (Path::new("/dev").join(name), staged("/dev").join(name));
            // Making a device is quicker, but takes the host's root.
            let made = site.block.as_ref().map(|_| vec![Step::Device(at.clone(), major, minor)]);
            let bound = vec![bind(device, at, MountAttrFlags::MOUNT_ATTR_RDONLY, None)];
            self.steps.push(Step::FirstOf(made.into_iter().chain([bound]).collect()));
        }
        let links = [
            ("ptmx", "pts/ptmx"),
            ("fd", "/proc/self/fd"),
            ("stdin", "/proc/self/fd/0"),
            ("stdout", "/proc/self/fd/1"),
            ("stderr", "/proc/self/fd/2"),
        ];
        self.steps.extend(links.map(|(name, to)| Step::Link { at: staged("/dev").join(name), to }));
    }

    fn kernel_views(&mut self, site: &Site<'_>) {
        self.steps.push(mount("proc", staged("/proc"), PLAIN | MountFlags::NOEXEC, ""));
        // Capabilities inside do not reach the network namespace, so low ports and ping need these.
        self.late_steps.push(Step::Tune("net/ipv4/ip_unprivileged_port_start", "0".into()));
        let groups =
            site.block.as_ref().map_or((site.user.id, site.user.id), |(first, ..)| (*first, first + NOBODY));
        self.late_steps.push(Step::Tune("net/ipv4/ping_group_range", format!("{} {}", groups.0, groups.1)));
        // Root inside owns the agent's entries, and could raise its OOM score.
        self.steps.push(bind(staged("/proc/1"), staged("/proc/1"), READ_ONLY, None));
        if site.block.is_none() {
            // It lists the keys of the user whose id the sandbox shares.
            self.steps.push(Step::FirstOf(vec![
                vec![bind("/dev/null", staged("/proc/keys"), MountAttrFlags::MOUNT_ATTR_RDONLY, None)],
                vec![],
            ]));
        }
        let cpus = Path::new("/sys/devices/system/cpu");
        // A host may have no /sys.
        self.steps.push(Step::FirstOf(vec![vec![bind(cpus, staged(cpus), READ_ONLY, None)], vec![]]));
        if let Some(cores) = site.cores {
            let list: Vec<String> = cores.iter().map(usize::to_string).collect();
            self.steps.extend([
                Step::File("online".into(), list.join(",") + "\n"),
                bind("online", staged(cpus).join("online"), READ_ONLY, None),
            ]);
        }
        let view = |(cgroup, name): &(PathBuf, &str)| {
            bind(cgroup, staged("/sys/fs/cgroup").join(name), READ_ONLY, None)
        };
        self.late_steps.extend(site.cgroup_views.iter().map(view));
    }

    fn own_folders(&mut self, site: &Site<'_>) {
        match &site.spec.life {
            Life::Independent { home } => {
                self.steps.push(bind(home, staged(site.user.home), SAFE, site.own_map()))
            }
            Life::Tethered => {
                for (name, at, mode) in [
                    ("home", site.user.home, 0o755),
                    ("workspace", WORKSPACE, 0o755),
                    ("tmp", "/tmp", 0o1777),
                ] {
                    let on_disk = site.spec.folder.join(name);
                    self.steps
                        .extend([Step::Folder(on_disk.clone(), mode), bind(on_disk, staged(at), SAFE, None)]);
                }
            }
        }
        if let Some((first, ..)) = site.block.as_ref().filter(|_| site.user.id != 0) {
            let give = |path| Step::Give { path: staged(path), owner: first + site.user.id };
            self.steps.extend([site.user.home, WORKSPACE, SCRIPTS].map(give));
        }
    }

    fn host_folder(&mut self, site: &Site<'_>, source: &Source<'_>) {
        let Mount { source: from, destination, access } = source.mount;
        let bound = |id_map| {
            bind(from, staged(destination), if *access == Access::Write { SAFE } else { READ_ONLY }, id_map)
        };
        let public = *access == Access::Programs && source.mode & 0o005 == 0o005;
        let Some((first, agent, _)) = site.block.as_ref().filter(|_| !public) else {
            return self.steps.push(bound(None));
        };
        let user = first + site.user.id;
        let map = |owner| match (owner, access) {
            // The sandbox's user must not be the host's root. Root's files show as nobody's, which
            // root inside may change all the same, and new files are the host's nobody's.
            (0, Access::Write) => format!("0 {} 1\n{NOBODY} {user} 1\n", first + NOBODY),
            _ => format!("{owner} {user} 1\n"),
        };
        self.id_maps.push(IdMap { owner: *agent, users: map(source.uid), groups: map(source.gid) });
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
    use crate::{Backend, Limit, Limits};

    fn plan_for(access: Access, uid: u32, mode: u32) -> Plan {
        let mount = Mount { source: "/srv/data".into(), destination: "/data".into(), access };
        let limits = Limits { memory_bytes: Limit::Default(1 << 30), cpus: None, tasks: Limit::Default(64) };
        let (folder, images) = ("/d/run/x".into(), "/d/images".into());
        let spec = Spec {
            backend: Backend::Native,
            id: "x".into(),
            folder,
            images,
            user: None,
            limits,
            mounts: vec![],
            life: Life::Tethered,
        };
        Plan::new(&Site {
            spec: &spec,
            layers: Path::new("/d/images/host/1"),
            outside_usr: &[],
            agent: "/d/images/agent".into(),
            user: arenite_image::accounts::ROOT,
            block: Some((700_000, 765_535, "0 700000 65535\n".into())),
            sources: vec![Source { mount: &mount, uid, gid: uid, mode }],
            cgroup_views: vec![],
            usr_has_submounts: false,
            cores: None,
        })
    }

    #[test]
    fn the_sandboxs_user_is_never_the_hosts_root() {
        assert_eq!(plan_for(Access::Write, 0, 0o755).id_maps[1].users, "0 765534 1\n65534 700000 1\n");
        assert_eq!(plan_for(Access::Write, 1234, 0o755).id_maps[1].users, "1234 700000 1\n");
    }

    #[test]
    fn programs_that_everyone_may_use_are_mounted_without_their_owners_rights() {
        assert_eq!(
            plan_for(Access::Programs, 0, 0o755).steps.last(),
            Some(&bind("/srv/data", "root/data", READ_ONLY, None))
        );
        assert_eq!(plan_for(Access::Programs, 0, 0o700).id_maps[1].users, "0 700000 1\n");
    }
}
