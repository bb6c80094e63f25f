//! Layers, and the records that name them. Any number of processes may use one store at once.
//!
//! Work is done in a locked staging folder, and appears by a rename. A layer stays for as long as some
//! record lists it. Whoever adds or links a record holds the store's lock shared, and the collector
//! holds it alone, so it never misses one.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Image, Layer, digest, random_name};

/// How long a build step's result is kept that no image uses.
const STEP_LIFE: Duration = Duration::from_secs(7 * 86_400);

/// In a staging folder: the layers that its work needs.
const HELD: &str = "held.json";

/// The folder of [`Store::fixed_record`].
const FIXED: &str = "fixed-records";

#[derive(Clone)]
pub struct Store {
    root: PathBuf,
    /// Removes a tree, whatever ids own it.
    remove: fn(&Path) -> io::Result<()>,
}

/// Every record has this much.
#[derive(Default, Serialize, Deserialize)]
struct Needs {
    layers: Vec<Layer>,
}

/// Whose cached build steps go, unless an image has their layers anyway.
#[derive(Clone, Copy, PartialEq)]
pub enum BuildCache<'a> {
    Keep,
    DropOf(&'a str),
}

/// Where the files of a stored layer lie.
pub fn layer_files(images: &Path, layer: &Layer) -> PathBuf {
    images.join("layers").join(&layer.id).join("files")
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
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

/// One that is gone already is no error.
pub fn remove_record(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

impl Store {
    pub fn new(root: PathBuf, remove: fn(&Path) -> io::Result<()>) -> Self {
        Self { root, remove }
    }

    pub fn images(&self) -> Shelf {
        Shelf(self.root.join("names"))
    }

    /// Records of the Docker engine's images that the owner has shared.
    pub fn docker_shares(&self) -> Shelf {
        Shelf(self.root.join("docker-shares"))
    }

    /// A workspace's build cache.
    pub fn build_steps(&self, workspace: &str) -> Shelf {
        Shelf(self.root.join("build-cache").join(workspace))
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

    /// Links a record to `to`, which the collector must be told of, and reads it.
    pub fn pin(&self, record: &Path, to: &Path) -> io::Result<Image> {
        let _lock = self.lock(File::lock_shared)?;
        fs::hard_link(record, to).or_else(|_| fs::copy(record, to).map(drop))?;
        Stored::read(to)?.map(|stored| stored.image).ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    /// A record of `image` that never changes, as the one under its name may before it is pinned. It keeps no layer.
    pub fn fixed_record(&self, image: Image) -> io::Result<Stored> {
        let (shelf, key) = (Shelf(self.root.join(FIXED)), serde_json::to_string(&image)?);
        match shelf.get(&key)? {
            Some(stored) => Ok(stored),
            None => self.stage()?.publish(image, &shelf, &key, IfTaken::Replace),
        }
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

    /// Removes the layers that no record lists. `others` gives the records that lie outside the store.
    pub fn collect(
        &self,
        cache: BuildCache<'_>,
        others: impl FnOnce() -> io::Result<Vec<PathBuf>>,
    ) -> io::Result<()> {
        self.sweep()?;
        let lock = self.lock(File::lock)?;
        let staged = entries(&self.root.join("staging"))?.into_iter().map(|staging| staging.join(HELD));
        let mut needed = BTreeSet::new();
        let ids = |path: &Path| {
            let needs = read::<Needs>(path)?.unwrap_or_default();
            io::Result::Ok(needs.layers.into_iter().map(|layer| layer.id).collect::<BTreeSet<_>>())
        };
        for record in [entries(&self.images().0)?, staged.collect(), others()?].concat() {
            needed.extend(ids(&record)?);
        }
        let mut cached = BTreeSet::new();
        for folder in entries(&self.root.join("build-cache"))? {
            let is_dropped = matches!(cache, BuildCache::DropOf(workspace) if folder.ends_with(workspace));
            for step in entries(&folder)? {
                // Its workspace may have evicted it just now.
                let Ok(written) = step.metadata().and_then(|found| found.modified()) else { continue };
                let is_recent = written.elapsed().unwrap_or_default() < STEP_LIFE;
                match ids(&step) {
                    Ok(ids) if (is_recent && !is_dropped) || ids.is_subset(&needed) => cached.extend(ids),
                    _ => remove_record(&step)?,
                }
            }
        }
        needed.extend(cached);
        for record in entries(&self.root.join(FIXED))? {
            if !ids(&record).is_ok_and(|ids| ids.is_subset(&needed)) {
                remove_record(&record)?;
            }
        }
        let bin = self.new_staging()?;
        for layer in entries(&self.root.join("layers"))? {
            if let Some(id) = layer.file_name().and_then(|id| id.to_str()).filter(|id| !needed.contains(*id))
            {
                fs::rename(&layer, bin.path.join(id))?;
            }
        }
        drop(lock);
        Ok(())
    }
}

/// A record, and where it lies.
#[derive(Clone, Debug)]
pub struct Stored {
    pub path: PathBuf,
    pub image: Image,
}

impl Stored {
    pub fn read(path: &Path) -> io::Result<Option<Self>> {
        Ok(read(path)?.map(|image| Self { path: path.into(), image }))
    }
}

/// A folder of records, each under a key of any form.
#[derive(Clone)]
pub struct Shelf(pub PathBuf);

impl Shelf {
    fn path(&self, key: &str) -> PathBuf {
        self.0.join(digest::of(key.as_bytes()) + ".json")
    }

    pub fn get(&self, key: &str) -> io::Result<Option<Stored>> {
        Stored::read(&self.path(key))
    }

    pub fn records(&self) -> io::Result<Vec<PathBuf>> {
        entries(&self.0)
    }

    /// By name.
    pub fn all(&self) -> io::Result<Vec<Image>> {
        let mut all = self
            .records()?
            .iter()
            .filter_map(|path| read(path).transpose())
            .collect::<io::Result<Vec<Image>>>()?;
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    pub fn remove(&self, key: &str) -> io::Result<()> {
        fs::remove_file(self.path(key))?;
        File::open(&self.0)?.sync_all()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum IfTaken {
    Replace,
    Refuse,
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

    fn write(&self, record: &impl Serialize) -> io::Result<(PathBuf, File)> {
        let path = self.fresh_path();
        let mut file = File::create(&path)?;
        file.write_all(&serde_json::to_vec(record)?).map(|()| (path, file))
    }

    /// The caller has the store's lock.
    fn hold(&mut self, layers: &[Layer]) -> io::Result<()> {
        let new: Vec<_> = layers.iter().filter(|layer| !self.held.layers.contains(layer)).cloned().collect();
        self.held.layers.extend(new);
        fs::rename(self.write(&self.held)?.0, self.path.join(HELD))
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
    pub fn add(&mut self, files: &Path, layer: &Layer) -> io::Result<()> {
        let whole = self.fresh_path();
        fs::create_dir(&whole)?;
        fs::rename(files, whole.join("files"))?;
        let (record, file) = self.write(layer)?;
        fs::rename(record, whole.join("layer.json"))?;
        file.sync_all()?;
        File::open(&whole)?.sync_all()?;
        let layers = self.store.lock(File::lock_shared)?;
        self.hold(std::slice::from_ref(layer))?;
        match fs::rename(&whole, self.store.root.join("layers").join(&layer.id)) {
            Err(error) if error.kind() != io::ErrorKind::DirectoryNotEmpty => Err(error),
            _ => layers.sync_all(),
        }
    }

    /// A nameless record of an image whose layers this holds.
    pub fn record(&self, image: Image) -> io::Result<Stored> {
        let (path, file) = self.write(&image)?;
        file.sync_all().map(|()| Stored { path, image })
    }

    /// Puts an image whose layers this holds on a shelf.
    pub fn publish(&self, image: Image, shelf: &Shelf, key: &str, if_taken: IfTaken) -> io::Result<Stored> {
        let (record, path) = (self.record(image)?, shelf.path(key));
        fs::create_dir_all(&shelf.0)?;
        let _lock = self.store.lock(File::lock_shared)?;
        match if_taken {
            IfTaken::Replace => fs::rename(&record.path, &path)?,
            IfTaken::Refuse => fs::hard_link(&record.path, &path)?,
        }
        File::open(&shelf.0)?.sync_all().map(|()| Stored { path, ..record })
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
    fn a_layer_stays_while_a_staging_a_name_or_a_pin_needs_it() {
        let folder = tempfile::tempdir().unwrap();
        let (store, pin) =
            (Store::new(folder.path().into(), |path| fs::remove_dir_all(path)), folder.path().join("pin"));
        let layer = Layer { id: "a".into(), bytes: 0 };
        let stays = || {
            store.collect(BuildCache::Keep, || Ok(vec![pin.clone()])).unwrap();
            store.files(&layer).exists()
        };
        let mut staging = store.stage().unwrap();
        let files = staging.fresh_path();
        fs::create_dir(&files).unwrap();
        staging.add(&files, &layer).unwrap();
        assert!(stays());
        let image = Image::new("x", vec![layer.clone()], Default::default());
        let stored = staging.publish(image, &store.images(), "x", IfTaken::Refuse).unwrap();
        drop(staging);
        assert!(stays());
        store.pin(&stored.path, &pin).unwrap();
        store.images().remove("x").unwrap();
        assert!(stays());
        fs::remove_file(&pin).unwrap();
        assert!(!stays());
    }

    #[test]
    fn a_fixed_record_stays_the_same_when_its_name_is_given_to_another_image() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(folder.path().into(), |path| fs::remove_dir_all(path));
        let publish = |user: &str| {
            let image =
                Image::new("x", Vec::new(), crate::Config { user: Some(user.into()), ..Default::default() });
            store.stage().unwrap().publish(image, &store.images(), "x", IfTaken::Replace).unwrap()
        };
        let named = publish("old");
        let fixed = store.fixed_record(named.image).unwrap();
        publish("new");
        let pin = |record, to| store.pin(record, &folder.path().join(to)).unwrap().config.user.unwrap();
        assert_eq!([pin(&fixed.path, "a"), pin(&named.path, "b")], ["old", "new"]);
    }
}
