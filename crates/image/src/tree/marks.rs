//! The extended attributes with which the kernel's overlay marks files.

use std::io;
use std::os::fd::AsFd;

use rustix::fs::XattrFlags;
use serde::{Deserialize, Serialize};

/// Where the kernel's overlay keeps its marks, which depends on who mounts it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Marks {
    Trusted,
    User,
}

impl Marks {
    pub fn name(self, mark: &str) -> String {
        format!("{}.overlay.{mark}", if matches!(self, Self::Trusted) { "trusted" } else { "user" })
    }

    pub fn is_opaque(self, folder: impl AsFd) -> bool {
        let mut value = [0];
        rustix::fs::fgetxattr(folder, self.name("opaque"), &mut value).is_ok() && value == *b"y"
    }

    /// Hides what lower layers have in the same folder.
    pub(super) fn make_opaque(self, folder: impl AsFd) -> io::Result<()> {
        Ok(rustix::fs::fsetxattr(folder, self.name("opaque"), b"y", XattrFlags::empty())?)
    }
}

/// Whether an attribute is a file's own business, and means nothing to the kernel.
pub(super) fn is_plain_attribute(name: &[u8]) -> bool {
    name.starts_with(b"user.") && !name.starts_with(b"user.overlay.")
}
