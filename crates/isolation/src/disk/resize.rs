//! Gives an area that exists a new limit. Its sandbox must be stopped.
//!
//! A folder needs nothing, since each launch sets its quota or watches it anew. A loop image has its limit in its
//! size, so its files are copied to a new image. The old image is not touched until the new one is complete, and
//! the stored limit decides which of the two stays. So no crash loses a file.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::fs::{Mode, OFlags, openat};
use rustix::io::Errno;

use super::area::Area;
use super::loop_image::{self, IN_IMAGE};
use crate::DiskLimit;

impl Area {
    /// Does all that can fail. Afterwards store the limit, and call [`Self::finish_resize`] with whichever
    /// limit is stored.
    pub fn prepare_resize(&self, limit: DiskLimit, durable: bool) -> io::Result<()> {
        if !self.image().exists() {
            return Ok(());
        }
        let draft = self.draft_image();
        if let Err(error) = self.copy_to_new_image(&draft, limit, durable) {
            let _ = fs::remove_file(&draft);
            return Err(error);
        }
        fs::rename(&draft, self.resized_image())?;
        self.sync_parent()
    }

    /// Switches to a prepared image if it was made for `limit`, and else removes it. Every launch calls this too.
    pub fn finish_resize(&self, limit: DiskLimit, durable: bool) -> io::Result<()> {
        let _ = fs::remove_file(self.draft_image());
        let resized = self.resized_image();
        match resized.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(error) => return Err(error),
            Ok(found) if found.len() == loop_image::length(limit, durable) => {
                fs::rename(resized, self.image())?
            }
            Ok(_) => fs::remove_file(resized)?,
        }
        self.sync_parent()
    }

    fn copy_to_new_image(&self, image: &Path, limit: DiskLimit, durable: bool) -> io::Result<()> {
        let target = loop_image::mount(&loop_image::make(image, limit, durable)?)?;
        let source = loop_image::mount(&loop_image::attach(&self.image())?)?;
        let open =
            |top: &OwnedFd, name: &str| openat(top, name, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        match open(&source, IN_IMAGE) {
            // A start that failed early leaves an image with no files.
            Err(Errno::NOENT) => {}
            files => copy_files(&files?, &target)?,
        }
        rustix::fs::syncfs(open(&target, ".")?)?;
        File::open(image)?.sync_all()
    }

    /// The name of any image that is not yet complete.
    fn draft_image(&self) -> PathBuf {
        self.0.with_extension("draft")
    }

    fn sync_parent(&self) -> io::Result<()> {
        File::open(self.0.parent().unwrap_or(&self.0))?.sync_all()
    }
}

/// Keeps owners, times, links, holes, and the whiteouts and attributes of an overlay.
fn copy_files(source: &OwnedFd, target: &OwnedFd) -> io::Result<()> {
    let path_for_child =
        |folder: &OwnedFd| PathBuf::from(format!("/proc/{}/fd/{}", std::process::id(), folder.as_raw_fd()));
    let mut command = loop_image::system_command("cp");
    // Unless they are named, a failure to copy attributes is passed over.
    command.args(["--archive", "--preserve=xattr", "--no-target-directory"]);
    command.arg(path_for_child(source).join(".")).arg(path_for_child(target).join(IN_IMAGE));
    let output = command.stdout(Stdio::null()).output()?;
    if output.status.success() {
        return Ok(());
    }
    let message = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(message.lines().next().unwrap_or("cp failed").escape_debug().to_string()))
}
