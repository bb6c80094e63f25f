//! For a back end that keeps a sandbox's files where the host cannot read them.

use std::io;
use std::path::{Path, PathBuf};

use crate::Area;

/// An export fills the empty folder `into`, and leaves `reserve` bytes of its disk free. A sandbox gets the files back
/// if that folder is put at [`Area::pending_import`]. The sandbox must be paused or stopped.
pub trait OwnFiles: Sync {
    /// `mounted` is where the sandbox sees its home and its volumes, which are left out. Returns false if the back end has lost the files.
    fn export_rootfs(
        &self,
        area: &Area,
        mounted: &[PathBuf],
        images: &Path,
        into: &Path,
        reserve: u64,
    ) -> io::Result<bool>;

    /// For a home or a volume.
    fn export_folder(&self, area: &Area, into: &Path, reserve: u64) -> io::Result<()>;

    /// Takes the pending import of a home or a volume now, and not at the next launch.
    fn import_folder(&self, area: &Area, images: &Path) -> io::Result<()>;

    /// Whether one of its sandboxes has mounted that home or volume.
    fn has_had(&self, area: &Area) -> bool;
}
