//! For a back end that keeps a sandbox's files where the host cannot read them.

use std::io;
use std::path::Path;

use crate::Area;

/// Each method fills the empty folder `into`, and leaves `reserve` bytes of its disk free. A sandbox gets the files back
/// if that folder is put at [`Area::pending_import`]. The sandbox must be paused or stopped.
pub trait OwnFiles: Sync {
    /// `home` is where the sandbox sees its home. Returns false if the back end has lost the files.
    fn export_rootfs(
        &self,
        area: &Area,
        home: &Path,
        images: &Path,
        into: &Path,
        reserve: u64,
    ) -> io::Result<bool>;

    fn export_home(&self, area: &Area, into: &Path, reserve: u64) -> io::Result<()>;
}
