//! The worker's part in a restore: it fills an empty data folder from a stream, which may have been crafted.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use arenite_catalog::{CATALOG_VERSION, CatalogWriter, Contents, Record, State};
use arenite_image::Layer;
use arenite_image::store::create_layer;
use arenite_image::tree::{IdSpace, Loading, Origin};
use arenite_isolation::{Ability, is_host_root, overlay_marks};
use arenite_sandbox::{Folders, VolumeFolder};
use serde::{Deserialize, Serialize};

use super::blocks::BlockReader;
use super::item::{Item, Place, SETTINGS_FILES, Summary, malformed};
use super::limits;

#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Gives a `Summary`.
    Unpack { from: PathBuf, data: PathBuf },
    /// Gives a `Summary` that has only warnings, once all is on the disk.
    Finish { data: PathBuf },
}

struct Unpacker<'a> {
    data: &'a Path,
    catalog: CatalogWriter,
    ids: IdSpace,
    /// By id: the places of each sandbox that has a row, and whose item has yet to come.
    expected: HashMap<String, Vec<Place>>,
    /// The ids of those whose files have yet to come.
    volumes: HashSet<String>,
}

fn in_context(what: String) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => malformed("it ends in the middle of a file"),
        kind => io::Error::new(kind, format!("{} ({what})", arenite_common::plain(&cause))),
    }
}

/// Folders are named after ids, and later removed by them.
fn check_id(id: &str) -> io::Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    if (1..=200).contains(&id.len()) && id.bytes().all(is_plain) {
        return Ok(());
    }
    Err(malformed(&format!("{:.100} is not an id", format!("{id:?}"))))
}

fn check_layers(layers: &[Layer]) -> io::Result<()> {
    layers.iter().try_for_each(|layer| check_id(&layer.id))
}

impl Task {
    pub fn run(self) -> io::Result<Summary> {
        match self {
            Self::Unpack { from, data } => {
                let mut input = BlockReader::new(File::open(from)?);
                let mut unpacker = Unpacker::with_catalog(&mut input, &data)?;
                while let Some(item) = Item::read(&mut input)? {
                    unpacker.add(item, &mut input)?;
                }
                let summary = input.finish()?;
                unpacker.commit()?;
                Ok(summary)
            }
            Self::Finish { data } => {
                let mut summary = Summary::default();
                limits::enforce_all(&data, &mut summary)?;
                rustix::fs::syncfs(File::open(&data)?)?;
                Ok(summary)
            }
        }
    }
}

impl<'a> Unpacker<'a> {
    fn with_catalog(input: &mut impl Read, data: &'a Path) -> io::Result<Self> {
        let Some(Item::Start { catalog_version, .. }) = Item::read(input)? else {
            return Err(malformed("it has no start"));
        };
        if catalog_version > CATALOG_VERSION {
            return Err(io::Error::other("it was written by a newer arenite; upgrade this one"));
        }
        let catalog = CatalogWriter::create(data).map_err(io::Error::other)?;
        loop {
            match Item::read(input)? {
                Some(Item::Row(row)) => catalog.add_row(row).map_err(io::Error::other)?,
                Some(Item::EndOfRows) => break,
                _ => return Err(malformed("its rows have no end")),
            }
        }
        let Contents { images, snapshots, sandboxes, volumes, .. } =
            catalog.end_rows().map_err(io::Error::other)?;
        for stored in images.iter().chain(&snapshots) {
            check_layers(&stored.layers())?;
        }
        let volumes: HashSet<_> = volumes.into_iter().map(|volume| volume.id).collect();
        volumes.iter().try_for_each(|id| check_id(id))?;
        let mut expected = HashMap::new();
        for (record, image) in sandboxes {
            check_id(&record.id)?;
            if let Some(image) = &image {
                check_layers(&image.layers)?;
            }
            expected.insert(record.id, Place::all_of(record.settings.backend, image.is_some()));
        }
        Ok(Self { data, catalog, ids: IdSpace::of_this_process(is_host_root()), expected, volumes })
    }

    fn add(&mut self, item: Item, input: &mut impl Read) -> io::Result<()> {
        match item {
            Item::File { name, content } if SETTINGS_FILES.contains(&name.as_str()) => {
                arenite_common::write_private(&self.data.join(name), &content)
            }
            Item::Layer { layer, owners, callers_id } => {
                check_id(&layer.id)?;
                let files = create_layer(&self.data.join("images"), &layer, &owners)?;
                let loading =
                    Loading { records_lost_owners: true, ..self.loading(callers_id, Origin::Upper) };
                loading
                    .run(input, File::open(files)?.into())
                    .map_err(in_context(format!("in the layer {}", layer.id)))
            }
            Item::Place { sandbox, place, callers_id } => {
                // The places of one sandbox never lie within each other.
                if !self.expected.get(&sandbox).is_some_and(|places| places.contains(&place)) {
                    return Err(malformed("it has files of no sandbox"));
                }
                self.add_place(&sandbox, place, callers_id, input)
                    .map_err(in_context(format!("in the sandbox {sandbox}")))
            }
            Item::Sandbox { record, time } if self.expected.remove(&record.id).is_some() => {
                check_layers(&record.memory_layers())?;
                let record = self.as_restored(*record, time);
                self.catalog.replace_sandbox(&record).map_err(io::Error::other)
            }
            Item::Volume { id, is_export, callers_id } if self.volumes.remove(&id) => self
                .add_volume(&id, is_export, callers_id, input)
                .map_err(in_context(format!("in the volume {id}"))),
            _ => Err(malformed("a record is out of place")),
        }
    }

    fn loading(&self, callers_id: u32, origin: Origin) -> Loading {
        let marks = if origin == Origin::Plain { None } else { Some(overlay_marks()) };
        Loading { ids: self.ids, callers_id, marks, records_lost_owners: false }
    }

    fn add_place(&self, id: &str, place: Place, callers_id: u32, input: &mut impl Read) -> io::Result<()> {
        let folders = Folders::of(self.data, id);
        let part = place.locate(&folders);
        let top: PathBuf = part.area.0.join(&part.folder).components().collect();
        fs::create_dir_all(top.parent().unwrap_or(self.data))?;
        fs::create_dir(&top)?;
        self.loading(callers_id, part.origin).run(input, File::open(&top)?.into())?;
        match place {
            // An area has to exist for a stop to remove it.
            Place::RootfsExport => fs::create_dir(folders.rootfs().0),
            Place::HomeExport => fs::create_dir(folders.home().0),
            // Only the folders in it are the sandbox's.
            Place::Rootfs if self.ids == IdSpace::Host => {
                std::os::unix::fs::lchown(&top, Some(0), Some(0))?;
                fs::set_permissions(&top, fs::Permissions::from_mode(0o755))
            }
            _ => Ok(()),
        }
    }

    /// As a server's shutdown at `time` would have left it, with the clock standing still since.
    fn as_restored(&self, mut record: Record, time: SystemTime) -> Record {
        record.settings.life.postpone_all(time.elapsed().unwrap_or_default());
        record.state = match record.state {
            // The next server removes the files that it does not keep.
            State::Stopping => State::Stopping,
            State::Archiving | State::Archived => State::Archived,
            _ if record.settings.life.paused_at.is_some() => State::Suspended,
            _ => State::Stopped,
        };
        if let Some(facts) = &mut record.facts {
            facts.warm_group = None;
            if facts.backend.can(Ability::Snapshots) {
                facts.one_id = self.ids == IdSpace::Single;
            }
        }
        record
    }

    fn add_volume(
        &self,
        id: &str,
        is_export: bool,
        callers_id: u32,
        input: &mut impl Read,
    ) -> io::Result<()> {
        let area = VolumeFolder::of(self.data, id).area();
        let top = if is_export { area.pending_import() } else { area.0 };
        fs::create_dir_all(&top)?;
        self.loading(callers_id, Origin::Plain).run(input, File::open(top)?.into())
    }

    fn commit(self) -> io::Result<()> {
        for id in self.expected.keys() {
            self.catalog.remove_sandbox(id).map_err(io::Error::other)?;
            Folders::of(self.data, id).remove()?;
        }
        self.catalog.commit().map_err(io::Error::other)
    }
}
