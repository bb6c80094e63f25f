//! Tells which paths lie in a full area.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use arenite_protocol::DiskAreas;

/// Folders, each with whether it is full. The deepest one above a path decides for it.
pub struct Mounts(Vec<(PathBuf, bool)>);

impl Mounts {
    pub fn read(areas: &DiskAreas) -> Self {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let (root, home) = (real(&areas.root), real(&areas.home));
        let mut folders = vec![("/dev".into(), false), ("/proc".into(), false)];
        // On the `process` back end the areas are plain folders, and the mounts are the host's.
        if root == Path::new("/") {
            let table = std::fs::read("/proc/self/mounts").unwrap_or_default();
            for line in table.split(|byte| *byte == b'\n') {
                let fields: Vec<_> = line.split(|byte| *byte == b' ').collect();
                match fields[..] {
                    // gVisor shows areas and host folders alike.
                    [_, _, b"9p", ..] => {}
                    // A project's changes count for the root area, wherever it is mounted.
                    [_, point, b"overlay", ..] => folders.push((unescape(point), areas.root_is_full)),
                    [_, point, ..] => folders.push((unescape(point), false)),
                    _ => {}
                }
            }
        }
        folders.retain(|(folder, _)| *folder != root && *folder != home);
        folders.extend([(root, areas.root_is_full), (home, areas.home_is_full)]);
        Self(folders)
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

/// The kernel writes a space as `\040`.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    loop {
        field = match field {
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] => {
                path.push((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                path.push(*byte);
                rest
            }
            [] => return OsString::from_vec(path).into(),
        };
    }
}
