//! Tells which paths lie in a full area.

use std::path::{Path, PathBuf};

use arenite_protocol::DiskAreas;
use arenite_sys::mount_table;

/// Without links, if it exists.
pub fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// Folders, each with whether it is full. The deepest one above a path decides for it.
pub struct FullPaths(Vec<(PathBuf, bool)>);

impl FullPaths {
    pub fn read(areas: &DiskAreas) -> Self {
        let root = real(&areas.root);
        let home = real(&areas.home);
        let mut folders = vec![("/dev".into(), false), ("/proc".into(), false)];
        // On the `process` back end the areas are plain folders, and the mounts are the host's.
        if root == Path::new("/") {
            for mount in mount_table::read() {
                match mount.kind.as_str() {
                    // gVisor shows areas and host folders alike.
                    "9p" => {}
                    // A project's changes count for the root area, wherever it is mounted.
                    "overlay" => folders.push((mount.point, areas.root_is_full)),
                    _ => folders.push((mount.point, false)),
                }
            }
        }
        folders.retain(|(folder, _)| *folder != root && *folder != home);
        folders.extend([(root, areas.root_is_full), (home, areas.home_is_full)]);
        Self(folders)
    }

    pub fn of_volumes<'a>(mount_points: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        Self(mount_points.into_iter().map(|path| (real(path), true)).collect())
    }

    /// `path` must have no links in it.
    pub fn is_full(&self, path: &Path) -> bool {
        let above = self.0.iter().filter(|(folder, _)| path.starts_with(folder));
        above.max_by_key(|(folder, _)| folder.as_os_str().len()).is_some_and(|(_, is_full)| *is_full)
    }

    pub fn with_room(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(|(_, is_full)| !is_full).map(|(folder, _)| folder.as_path())
    }
}
