//! What is asked for when a volume is made or mounted, and the rules for it. No I/O.

use std::path::{Path, PathBuf};

use arenite_catalog::VolumeUse;
use arenite_common::units::{LEAST_DISK, show_size};
use arenite_common::{Error, Result};
use arenite_image::accounts;
use arenite_image::owners::HIGHEST_STORED_ID;
use arenite_isolation::{Mount, VolumeAccess};
use arenite_protocol::Ids;
use arenite_sandbox::VolumeFolder;

const LONGEST_NAME: usize = 128;
const MOST_PER_SANDBOX: usize = 32;
/// Its loop image has to fit in a file.
const LARGEST: u64 = 8 << 40;

#[derive(Default)]
pub struct NewVolume {
    pub name: String,
    /// By default that of a sandbox's disk.
    pub size_bytes: Option<u64>,
    /// As [`parse_owner`] takes it. By default the user of a sandbox on the `host` image.
    pub user: Option<String>,
}

impl NewVolume {
    pub fn check(&self) -> Result<()> {
        check_volume_name(&self.name)?;
        // It would hide the volume that has this id.
        let digits = self.name.strip_prefix('v').unwrap_or_default();
        if digits.len() == 16 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(Error::invalid(format!(
                "invalid name {:?} for a volume: it looks like an id",
                self.name
            )));
        }
        if self.size_bytes.is_some_and(|bytes| !(LEAST_DISK..=LARGEST).contains(&bytes)) {
            let (least, most) = (show_size(LEAST_DISK), show_size(LARGEST));
            return Err(Error::invalid(format!("invalid size for a volume: give from {least} to {most}")));
        }
        Ok(())
    }
}

fn check_volume_name(name: &str) -> Result<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if is_plain && name.len() <= LONGEST_NAME && name.starts_with(|first: char| first.is_ascii_alphanumeric())
    {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "invalid name {:?} for a volume: use 1 to {LONGEST_NAME} letters, digits, hyphens, underscores and dots, \
         starting with a letter or a digit",
        &name[..name.floor_char_boundary(2 * LONGEST_NAME)]
    )))
}

/// Reads an account of the `host` image, or `UID[:GID]`.
pub fn parse_owner(text: &str) -> Result<Ids> {
    let id = |text: &str| match accounts::find(text) {
        Some(account) => Some(account.id),
        None => text.parse().ok().filter(|id| *id <= HIGHEST_STORED_ID),
    };
    let (user, group) = text.trim().split_once(':').unwrap_or((text.trim(), text.trim()));
    match id(user).zip(id(group)) {
        Some((uid, gid)) => Ok(Ids { uid, gid }),
        None => Err(Error::invalid(format!(
            "invalid user {text:?}: write root, user, sandbox-agent, or UID[:GID] with ids up to {HIGHEST_STORED_ID}"
        ))),
    }
}

/// A volume that a sandbox is to mount.
#[derive(Clone, Default)]
pub struct VolumeRequest {
    pub name: String,
    pub destination: String,
    pub is_read_only: bool,
    pub is_filled_from_image: bool,
}

impl VolumeRequest {
    /// Reads `NAME:DST[:ro]`.
    pub fn parse(text: &str) -> Result<Self> {
        let (rest, is_read_only) = match text.rsplit_once(':') {
            Some((rest, mode)) if mode.eq_ignore_ascii_case("ro") => (rest, true),
            Some((rest, mode)) if mode.eq_ignore_ascii_case("rw") => (rest, false),
            _ => (text, false),
        };
        if text.starts_with(['/', '.', '~']) {
            return Err(Error::invalid(
                "a volume has a name, not a path; use --mount for a folder of the host",
            ));
        }
        let Some((name, destination)) = rest.split_once(':').filter(|(_, path)| !path.contains(':')) else {
            return Err(Error::invalid(
                "write NAME:DST or NAME:DST:ro, where DST is an absolute path below /",
            ));
        };
        let request =
            Self { name: name.into(), destination: destination.into(), is_read_only, ..Self::default() };
        request.check()?;
        Ok(request)
    }

    pub fn check_all(requests: &[Self]) -> Result<()> {
        if requests.len() > MOST_PER_SANDBOX {
            return Err(Error::invalid(format!("a sandbox can mount at most {MOST_PER_SANDBOX} volumes")));
        }
        requests.iter().try_for_each(Self::check)
    }

    fn check(&self) -> Result<()> {
        check_volume_name(&self.name)?;
        arenite_sandbox::paths::check(&self.destination)?;
        arenite_project::mounts::check_destination(self.destination.as_ref())
    }

    pub(crate) fn plain_destination(&self) -> PathBuf {
        Path::new(&self.destination).components().collect()
    }
}

pub(crate) fn mount_of(used: &VolumeUse, data: &Path) -> Mount {
    let access = VolumeAccess {
        size_bytes: used.size_bytes,
        owner: Some(Ids { uid: used.owner.0, gid: used.owner.1 }),
        is_writable: !used.is_read_only,
        is_filled_from_image: used.is_filled_from_image,
    };
    VolumeFolder::of(data, &used.id).mount(used.destination.clone(), access)
}
