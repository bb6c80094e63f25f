//! All that a plan depends on, as found on the machine.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use arenite_image::accounts::User;
use arenite_image::owners::HighIds;
use arenite_image::{HostImage, Layer};
use arenite_sys::mount_table::MountEntry;

use super::rootfs::Rootfs;
use crate::cgroup::Cgroups;
use crate::disk::Disks;
use crate::error::{Context, Error};
use crate::ids::Block;
use crate::privileged_files;
use crate::user_setup::UserSetup;
use crate::{Access, Area, Mount, Spec};

/// A mount, with the owner and mode of its source.
pub struct MountSource<'a> {
    pub mount: &'a Mount,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
    pub overlaid: Option<HostOverlay>,
}

/// A mount that lies under an overlay.
pub struct HostOverlay {
    pub number: usize,
    /// The indexes of the layers that hold earlier changes to it, lowest first.
    pub layers: Vec<usize>,
    pub has_submounts: bool,
}

pub struct PlanInputs<'a> {
    pub spec: &'a Spec,
    /// The `host` image's own layers, and the host's folders that it needs beside `/usr`.
    pub host: Option<(&'a Path, &'a [PathBuf])>,
    pub layers: &'a [Layer],
    pub user_setup: &'a UserSetup,
    pub disks: &'a Disks,
    pub agent: PathBuf,
    pub user: &'a User,
    pub high_ids: &'a HighIds,
    /// As root, the sandbox's own ids.
    pub block: Option<Block>,
    pub sources: Vec<MountSource<'a>>,
    pub cgroup_views: Vec<(PathBuf, &'static str)>,
    /// The cgroup's file of the memory limit, if that is enforced.
    pub memory_limit_file: Option<PathBuf>,
    pub usr_has_submounts: bool,
    /// See [`HostImage::package_records`].
    pub package_records: Option<(&'a str, &'a str)>,
    pub cores: Option<&'a [usize]>,
    /// The file that lists the cores, for a sandbox whose CPU limit can change.
    pub online_file: Option<PathBuf>,
}

impl<'a> PlanInputs<'a> {
    pub fn gather(
        spec: &'a Spec,
        rootfs: &'a Rootfs,
        disks: &'a Disks,
        block: Option<Block>,
        cgroups: &Cgroups,
        host_mounts: &[MountEntry],
        cores: Option<&'a [usize]>,
    ) -> Result<Self, Error> {
        let mut sources = Vec::new();
        let mut overlays = 0;
        for mount in &spec.mounts {
            if matches!(mount.access, Access::Volume(_)) {
                // It may be a loop image, and its owner decides nothing.
                sources.push(MountSource { mount, uid: 0, gid: 0, mode: 0, overlaid: None });
                continue;
            }
            let found = mount.source.metadata().step(format_args!("mount {}", mount.source.display()))?;
            privileged_files::check(mount)?;
            let mut overlaid = None;
            if mount.access == Access::Overlay {
                overlaid = Some(HostOverlay {
                    number: overlays,
                    layers: layers_with_changes(spec, &rootfs.layers, overlays),
                    has_submounts: has_submounts(&mount.source, host_mounts),
                });
                overlays += 1;
            }
            sources.push(MountSource {
                mount,
                uid: found.uid(),
                gid: found.gid(),
                mode: found.mode(),
                overlaid,
            });
        }
        sources.sort_by_key(|source| source.mount.destination.components().count());
        let mut online_file = None;
        if !spec.is_tethered() {
            online_file = Some(crate::cores::write_online(&spec.folder, cores).step("list the cores")?);
        }
        Ok(Self {
            spec,
            host: rootfs.host.as_ref().map(|host| (host.layers.as_path(), host.outside_usr.as_slice())),
            layers: &rootfs.layers,
            user_setup: &rootfs.user_setup,
            disks,
            agent: crate::executable::stored(&spec.images).step("store the agent")?,
            user: &rootfs.user_setup.user,
            high_ids: &rootfs.high_ids,
            block,
            sources,
            cgroup_views: cgroups.views(host_mounts),
            memory_limit_file: cgroups.memory_limit_file(),
            usr_has_submounts: has_submounts("/usr".as_ref(), host_mounts),
            package_records: HostImage::package_records(),
            cores,
            online_file,
        })
    }

    /// The map that shows stored ids as the sandbox's own.
    pub fn own_map(&self) -> Option<usize> {
        self.block.map(|_| 0)
    }
}

fn has_submounts(folder: &Path, host_mounts: &[MountEntry]) -> bool {
    host_mounts.iter().any(|mount| mount.point.parent().is_some_and(|parent| parent.starts_with(folder)))
}

/// The indexes of the layers that have changes to the overlaid mount with this number.
fn layers_with_changes(spec: &Spec, layers: &[Layer], number: usize) -> Vec<usize> {
    let changes = Path::new(Area::MOUNTS_IN_LAYER).join(number.to_string());
    let mut indexes = Vec::new();
    for (index, layer) in layers.iter().enumerate() {
        let files = arenite_image::store::layer_files(&spec.images, layer);
        // No link may lead an overlay to a folder of the host.
        if changes.ancestors().all(|path| files.join(path).symlink_metadata().is_ok_and(|it| it.is_dir())) {
            indexes.push(index);
        }
    }
    indexes
}
