//! All that a plan depends on, as found on the machine.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use arenite_image::Layer;
use arenite_image::accounts::User;

use super::rootfs::Rootfs;
use crate::cgroup::Cgroups;
use crate::disk::Disks;
use crate::error::{Context, Error};
use crate::ids::Block;
use crate::inhabitant::Inhabitant;
use crate::mount_table::MountEntry;
use crate::{Access, Area, Mount, Spec};

/// A mount, with the owner and mode of its source.
pub struct Source<'a> {
    pub mount: &'a Mount,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
    pub draft: Option<Draft>,
}

pub struct Draft {
    pub number: usize,
    /// The site's layers that hold earlier changes to it, lowest first.
    pub layers: Vec<usize>,
    pub has_submounts: bool,
}

pub struct Site<'a> {
    pub spec: &'a Spec,
    /// The `host` image's own layers, and the host's folders that it needs beside `/usr`.
    pub host: Option<(&'a Path, &'a [PathBuf])>,
    pub layers: &'a [Layer],
    pub inhabitant: &'a Inhabitant,
    pub disks: &'a Disks,
    pub agent: PathBuf,
    pub user: &'a User,
    /// As root, the sandbox's own ids.
    pub block: Option<Block>,
    pub sources: Vec<Source<'a>>,
    pub cgroup_views: Vec<(PathBuf, &'static str)>,
    pub usr_has_submounts: bool,
    pub cores: Option<&'a [usize]>,
}

impl<'a> Site<'a> {
    pub fn survey(
        spec: &'a Spec,
        rootfs: &'a Rootfs,
        disks: &'a Disks,
        block: Option<Block>,
        cgroups: &Cgroups,
        host_mounts: &[MountEntry],
        cores: Option<&'a [usize]>,
    ) -> Result<Self, Error> {
        let mut numbers = 0..;
        let mut draft = |mount: &Mount| {
            let number = numbers.next()?;
            let has_it = |layer: &usize| {
                // No link may lead an overlay to a folder of the host.
                let files = arenite_image::store::layer_files(&spec.images, &rootfs.layers[*layer]);
                let within = Path::new(Area::DRAFTS_IN_LAYER).join(number.to_string());
                within.ancestors().all(|path| files.join(path).symlink_metadata().is_ok_and(|it| it.is_dir()))
            };
            let is_below =
                |other: &MountEntry| other.point.parent().is_some_and(|it| it.starts_with(&mount.source));
            let layers = (0..rootfs.layers.len()).filter(has_it).collect();
            Some(Draft { number, layers, has_submounts: host_mounts.iter().any(is_below) })
        };
        let source = |mount: &'a Mount| {
            let found = mount.source.metadata().step(format_args!("mount {}", mount.source.display()))?;
            mount.check()?;
            let draft = (mount.access == Access::Draft).then(|| draft(mount)).flatten();
            Ok(Source { mount, uid: found.uid(), gid: found.gid(), mode: found.mode(), draft })
        };
        let mut sources = spec.mounts.iter().map(source).collect::<Result<Vec<_>, Error>>()?;
        sources.sort_by_key(|source| source.mount.destination.components().count());
        Ok(Self {
            spec,
            host: rootfs.host.as_ref().map(|host| (host.layers.as_path(), host.outside_usr.as_slice())),
            layers: &rootfs.layers,
            inhabitant: &rootfs.inhabitant,
            disks,
            agent: crate::executable::stored(&spec.images).step("store the agent")?,
            user: &rootfs.inhabitant.user,
            block,
            sources,
            cgroup_views: cgroups.views(host_mounts),
            usr_has_submounts: host_mounts
                .iter()
                .any(|mount| mount.point.parent().is_some_and(|parent| parent.starts_with("/usr"))),
            cores,
        })
    }

    /// The map that shows stored ids as the sandbox's own.
    pub fn own_map(&self) -> Option<usize> {
        self.block.map(|_| 0)
    }
}
