//! What a backup has. The rows come first. This is part of the format: a new field needs a default.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use arenite_catalog::{Record, Row};
use arenite_image::Layer;
use arenite_image::owners::LayerOwners;
use arenite_image::tree::Origin;
use arenite_isolation::{Ability, Area, Backend};
use arenite_sandbox::Folders;
use arenite_sandbox::worker::Part;
use serde::{Deserialize, Serialize};

/// The files at the top of a data folder that a backup has. The key of the secrets is not among them, so that a backup
/// alone does not give their values away.
pub const SETTINGS_FILES: [&str; 5] =
    ["token", "authority.pem", "authority.key", "published.port", "arenite.toml"];

const LONGEST: u32 = 256 << 20;

/// Each is its length in four bytes, and then JSON.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    Start {
        time: SystemTime,
        catalog_version: u32,
    },
    Row(Row),
    EndOfRows,
    File {
        name: String,
        content: Vec<u8>,
    },
    /// The dump of its tree follows.
    Layer {
        layer: Layer,
        owners: LayerOwners,
        callers_id: u32,
    },
    /// The dump of its tree follows.
    Place {
        sandbox: String,
        place: Place,
        callers_id: u32,
    },
    /// As it was at the `time` of its files. One that has a row and no such item was deleted during the backup.
    Sandbox {
        record: Box<Record>,
        time: SystemTime,
    },
    /// The dump of its tree follows, or of what a back end has exported.
    Volume {
        id: String,
        is_export: bool,
        callers_id: u32,
    },
}

impl Item {
    pub fn write(&self, to: &mut impl Write) -> io::Result<()> {
        let json = serde_json::to_vec(self)?;
        let length = u32::try_from(json.len()).ok().filter(|length| *length <= LONGEST);
        to.write_all(&length.ok_or_else(|| io::Error::other("a record is too large"))?.to_le_bytes())?;
        to.write_all(&json)
    }

    /// `None` at the end.
    pub fn read(from: &mut impl Read) -> io::Result<Option<Self>> {
        let mut length = [0; 4];
        if from.read(&mut length[..1])? == 0 {
            return Ok(None);
        }
        from.read_exact(&mut length[1..])?;
        let length = u32::from_le_bytes(length);
        if length > LONGEST {
            return Err(malformed("a record is too large"));
        }
        let mut json = Vec::new();
        from.take(length.into()).read_to_end(&mut json)?;
        serde_json::from_slice(&json).map_err(|cause| malformed(&format!("{:.300}", cause.to_string())))
    }
}

pub fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("it is malformed: {what}"))
}

/// A folder in which a sandbox has files.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// The upper layers of its overlays.
    RootUpper,
    UsrUpper,
    ProjectUppers,
    HomeUpper,
    /// Whole areas, where there is no overlay.
    Home,
    Rootfs,
    ProjectNotes,
    /// What its back end has exported.
    RootfsExport,
    HomeExport,
}

impl Place {
    pub fn all_of(backend: Backend, has_image: bool) -> Vec<Self> {
        if backend.own_files().is_some() {
            vec![Self::RootfsExport, Self::HomeExport]
        } else if backend.can(Ability::Snapshots) {
            let home = if has_image { Self::HomeUpper } else { Self::Home };
            vec![Self::RootUpper, Self::UsrUpper, Self::ProjectUppers, home, Self::ProjectNotes]
        } else {
            vec![Self::Rootfs, Self::Home]
        }
    }

    /// Whether Arenite itself has written its files.
    pub fn is_servers(self) -> bool {
        matches!(self, Self::ProjectNotes | Self::RootfsExport | Self::HomeExport)
    }

    /// Its `at` is a name of its own.
    pub fn locate(self, folders: &Folders) -> Part {
        let (area, folder, origin) = match self {
            Self::RootUpper => (folders.rootfs(), Area::ROOT_UPPER, Origin::Upper),
            Self::UsrUpper => (folders.rootfs(), Area::USR_UPPER, Origin::UpperOverHost),
            Self::ProjectUppers => (folders.rootfs(), Area::MOUNT_UPPERS, Origin::UpperOverHost),
            Self::HomeUpper => (folders.home(), Area::ROOT_UPPER, Origin::Upper),
            Self::Home => (folders.home(), ".", Origin::Plain),
            Self::Rootfs => (folders.rootfs(), ".", Origin::Plain),
            Self::ProjectNotes => (Area(folders.project_notes()), ".", Origin::Plain),
            Self::RootfsExport => (Area(folders.rootfs().pending_import()), ".", Origin::Plain),
            Self::HomeExport => (Area(folders.home().pending_import()), ".", Origin::Plain),
        };
        Part { area, folder: folder.into(), origin, at: PathBuf::from((self as u8).to_string()) }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub sandboxes: usize,
    pub snapshots: usize,
    pub images: usize,
    pub volumes: usize,
    /// Their key is not in the backup.
    pub has_secrets: bool,
    pub warnings: Vec<String>,
}

impl Summary {
    /// They have to fit in one block.
    pub(super) fn warn(&mut self, warning: String) {
        const MOST: usize = 100;
        if self.warnings.len() < MOST {
            self.warnings.push(format!("{warning:.1000}"));
        } else if self.warnings.len() == MOST {
            self.warnings.push("there are more warnings".into());
        }
    }
}
