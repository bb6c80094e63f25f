//! The store of layers. Any number of processes may use one store at once.
//!
//! Work is done in a locked staging folder, and appears by a rename. A layer stays for as long as a staging
//! folder, a pin or a catalog lists it. Whoever starts to need a layer holds the store's lock shared, and the
//! collector holds it alone, so it never misses one.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::owners::LayerOwners;
use crate::{Layer, random_name};

/// In a staging folder: the layers that its work needs.
const HELD: &str = "held.json";

#[derive(Clone)]
pub struct Store {
    root: PathBuf,
    /// Removes a tree, whatever ids own it.
    remove: fn(&Path) -> io::Result<()>,
}

/// The content of a pin.
#[derive(Default, Serialize, Deserialize)]
struct Needs {
    layers: Vec<Layer>,
}

/// Where the files of a stored layer lie.
pub fn layer_files(images: &Path, layer: &Layer) -> PathBuf {
    images.join("layers").join(&layer.id).join("files")
}

/// What a snapshot's layer holds, as the sandbox had it. See [`crate::tree::History`].
pub(crate) fn layer_listing(images: &Path, layer: &Layer) -> PathBuf {
    images.join("layers").join(&layer.id).join("listing")
}

/// For a store that nothing uses yet: makes a layer, and returns the empty folder for its files. The caller syncs it.
pub fn create_layer(images: &Path, layer: &Layer, owners: &LayerOwners) -> io::Result<PathBuf> {
    fs::create_dir_all(images.join("layers"))?;
    let draft = LayerDraft(images.join("layers").join(&layer.id));
    fs::create_dir(draft.folder())?;
    fs::create_dir(draft.files())?;
    owners.write(draft.folder())?;
    draft.write_record(layer)?;
    Ok(draft.files())
}

/// A folder that does not exist has none.
pub fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

fn read<T: serde::de::DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    match fs::read(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        bytes => serde_json::from_slice(&bytes?)
            .map(Some)
            .map_err(|cause| io::Error::other(format!("{path:?} is damaged ({cause}); remove it"))),
    }
}

impl Store {
    pub fn new(root: PathBuf, remove: fn(&Path) -> io::Result<()>) -> Self {
        Self { root, remove }
    }

    pub fn folder(&self) -> &Path {
        &self.root
    }

    /// Only a layer that has reached the disk has one.
    pub fn has_listing(&self, layer: &Layer) -> bool {
        layer_listing(&self.root, layer).exists()
    }

    pub fn files(&self, layer: &Layer) -> PathBuf {
        layer_files(&self.root, layer)
    }

    fn lock(&self, take: fn(&File) -> io::Result<()>) -> io::Result<File> {
        let layers = self.root.join("layers");
        let lock = File::open(&layers)
            .or_else(|_| fs::create_dir_all(&layers).and_then(|()| File::open(&layers)))?;
        take(&lock).map(|()| lock)
    }

    /// Keeps the collector waiting for as long as the returned file is open. `None` if a layer has gone.
    pub fn hold(&self, layers: &[Layer]) -> io::Result<Option<File>> {
        let lock = self.lock(File::lock_shared)?;
        let are_stored = layers.iter().all(|layer| self.files(layer).is_dir());
        Ok(are_stored.then_some(lock))
    }

    /// Keeps the layers for as long as the file `pin` exists, which the collector must be told of. Returns
    /// whether they are all stored.
    pub fn pin(&self, layers: &[Layer], pin: &Path) -> io::Result<bool> {
        let Some(_lock) = self.hold(layers)? else { return Ok(false) };
        fs::write(pin, serde_json::to_vec(&Needs { layers: layers.to_vec() })?)?;
        Ok(true)
    }

    pub fn stage(&self) -> io::Result<Staging> {
        self.sweep()?;
        let _lock = self.lock(File::lock_shared)?;
        self.new_staging()
    }

    fn new_staging(&self) -> io::Result<Staging> {
        let path = self.root.join("staging").join(random_name());
        fs::create_dir_all(&path)?;
        let lock = File::open(&path)?;
        lock.lock()?;
        Ok(Staging { store: self.clone(), path, held: Needs::default(), _lock: lock })
    }

    /// Removes what killed processes have left.
    pub fn sweep(&self) -> io::Result<()> {
        let claim =
            |path: PathBuf| Some((File::open(&path).ok().filter(|lock| lock.try_lock().is_ok())?, path));
        let lock = self.lock(File::lock)?;
        let stranded: Vec<_> = entries(&self.root.join("staging"))?.into_iter().filter_map(claim).collect();
        drop(lock);
        stranded.iter().for_each(|(_, path)| drop((self.remove)(path)));
        Ok(())
    }

    /// Removes the layers that nothing lists. `pins` gives the files of [`Self::pin`], and `recorded` the ids that
    /// catalogs have. That is asked last, since a staging folder lets go of its layers once they are recorded.
    pub fn collect(
        &self,
        pins: impl FnOnce() -> io::Result<Vec<PathBuf>>,
        recorded: impl FnOnce() -> io::Result<BTreeSet<String>>,
    ) -> io::Result<()> {
        self.sweep()?;
        let lock = self.lock(File::lock)?;
        let unused = self.unused(pins, recorded)?;
        let bin = self.new_staging()?;
        for layer in unused {
            fs::rename(&layer, bin.path.join(layer.file_name().unwrap_or_default()))?;
        }
        drop(lock);
        Ok(())
    }

    /// The folders of the layers that [`Self::collect`] would remove now.
    pub fn unused(
        &self,
        pins: impl FnOnce() -> io::Result<Vec<PathBuf>>,
        recorded: impl FnOnce() -> io::Result<BTreeSet<String>>,
    ) -> io::Result<Vec<PathBuf>> {
        let mut layers = entries(&self.root.join("layers"))?;
        let staged = entries(&self.root.join("staging"))?.into_iter().map(|staging| staging.join(HELD));
        let mut needed = BTreeSet::new();
        for path in staged.chain(pins()?) {
            let needs = read::<Needs>(&path)?.unwrap_or_default();
            needed.extend(needs.layers.into_iter().map(|layer| layer.id));
        }
        needed.extend(recorded()?);
        layers.retain(|layer| {
            layer.file_name().and_then(|id| id.to_str()).is_some_and(|id| !needed.contains(id))
        });
        Ok(layers)
    }
}

/// Where a layer is put together, in a staging folder.
#[derive(Clone, Serialize, Deserialize)]
pub struct LayerDraft(PathBuf);

impl LayerDraft {
    /// This becomes the layer's folder.
    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn files(&self) -> PathBuf {
        self.0.join("files")
    }

    pub(crate) fn scratch(&self) -> PathBuf {
        self.0.with_extension("scratch")
    }

    pub(crate) fn listing(&self) -> PathBuf {
        self.0.with_extension("listing")
    }

    pub(crate) fn write_record(&self, layer: &Layer) -> io::Result<File> {
        let mut file = File::create(self.0.join("layer.json"))?;
        file.write_all(&serde_json::to_vec(layer)?)?;
        Ok(file)
    }
}

/// A place to work, which also keeps the layers that it has claimed or added. It goes when dropped.
pub struct Staging {
    store: Store,
    path: PathBuf,
    held: Needs,
    _lock: File,
}

impl Staging {
    /// A name that is not in use yet.
    pub fn fresh_path(&self) -> PathBuf {
        self.path.join(random_name())
    }

    /// Its folder has yet to be made.
    pub fn new_layer(&self) -> LayerDraft {
        LayerDraft(self.fresh_path())
    }

    /// The caller has the store's lock.
    fn hold(&mut self, layers: &[Layer]) -> io::Result<()> {
        let new: Vec<_> = layers.iter().filter(|layer| !self.held.layers.contains(layer)).cloned().collect();
        if new.is_empty() {
            return Ok(());
        }
        self.held.layers.extend(new);
        let path = self.fresh_path();
        fs::write(&path, serde_json::to_vec(&self.held)?)?;
        // A file that is renamed over another is written to the disk at once, which this one need not be.
        let _ = fs::remove_file(self.path.join(HELD));
        fs::rename(path, self.path.join(HELD))
    }

    /// Keeps the layers, if they are all stored.
    pub fn claim(&mut self, layers: &[Layer]) -> io::Result<bool> {
        let _lock = self.store.lock(File::lock_shared)?;
        let stored = layers.iter().all(|layer| self.store.files(layer).is_dir());
        if stored { self.hold(layers).map(|()| true) } else { Ok(false) }
    }

    pub fn claim_by_id(&mut self, id: &str) -> io::Result<Option<Layer>> {
        let Some(layer) = read::<Layer>(&self.store.root.join("layers").join(id).join("layer.json"))? else {
            return Ok(None);
        };
        Ok(self.claim(std::slice::from_ref(&layer))?.then_some(layer))
    }

    /// Makes the folder `files`, which has been synced, a layer. If another has got there first, that stays.
    pub fn add(&mut self, files: &Path, layer: &Layer, owners: &LayerOwners) -> io::Result<()> {
        let draft = self.new_layer();
        fs::create_dir(draft.folder())?;
        fs::rename(files, draft.files())?;
        owners.write(draft.folder())?;
        draft.write_record(layer)?.sync_all()?;
        File::open(draft.folder())?.sync_all()?;
        self.add_synced(&draft, layer)
    }

    /// The same for a layer that nothing will need after a power cut.
    pub fn add_unsynced(&mut self, files: &Path, layer: &Layer) -> io::Result<()> {
        let _lock = self.store.lock(File::lock_shared)?;
        self.hold(std::slice::from_ref(layer))?;
        fs::create_dir(self.store.root.join("layers").join(&layer.id))?;
        fs::rename(files, self.store.files(layer))
    }

    /// As [`Self::add`], for a draft that is complete, and has been synced.
    pub fn add_synced(&mut self, draft: &LayerDraft, layer: &Layer) -> io::Result<()> {
        let layers = self.store.lock(File::lock_shared)?;
        self.hold(std::slice::from_ref(layer))?;
        match fs::rename(draft.folder(), self.store.root.join("layers").join(&layer.id)) {
            Err(error) if error.kind() != io::ErrorKind::DirectoryNotEmpty => return Err(error),
            _ => layers.sync_all()?,
        }
        // Without a listing, the next snapshot only takes longer.
        let _ = fs::rename(draft.listing(), layer_listing(&self.store.root, layer));
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // What cannot be removed now is tried again by the next sweep.
        let _ = (self.store.remove)(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_stays_while_a_staging_a_catalog_or_a_pin_needs_it() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(folder.path().into(), |path| fs::remove_dir_all(path));
        let pin = folder.path().join("pin");
        let layers = [Layer { id: "a".into(), bytes: 0 }];
        let stays = |recorded: &[&str]| {
            let recorded = recorded.iter().map(|id| id.to_string()).collect();
            store.collect(|| Ok(vec![pin.clone()]), || Ok(recorded)).unwrap();
            store.files(&layers[0]).exists()
        };
        let mut staging = store.stage().unwrap();
        let files = staging.fresh_path();
        fs::create_dir(&files).unwrap();
        staging.add(&files, &layers[0], &LayerOwners::default()).unwrap();
        assert!(stays(&[]));
        drop(staging);
        assert!(stays(&["a"]));
        assert!(store.pin(&layers, &pin).unwrap());
        assert!(stays(&[]));
        fs::remove_file(&pin).unwrap();
        assert!(!stays(&[]));
        assert!(!store.pin(&layers, &pin).unwrap());
    }
}
