//! Stores an image or a snapshot from a registry or from an archive.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use arenite_catalog::{IfTaken, Shelf};
use arenite_common::units::show_size;
use arenite_common::{Error, ErrorKind, Result, on_disk};
use arenite_image::archive::{self, Extent};
use arenite_image::contents::{Choice, Contents};
use arenite_image::oci::{self, Form, Reference, Source};
use arenite_image::store::Staging;
use arenite_image::{Config, Image, Sharing};

use super::draft::ImageDraft;
use super::fetch::add_layers;
use super::progress::{ProgressSender, discard_progress};
use super::spool::Spool;
use super::workspace::Images;

impl Images {
    /// An empty image, whose layers `staging` then holds.
    pub(crate) async fn scratch(&self, staging: &mut Staging) -> Result<Image> {
        let mut draft = ImageDraft::new(self, false, 0, 0).await?;
        draft.store_layers().await?;
        on_disk(|| staging.claim(&draft.layers))?;
        Ok(Image::new("scratch", draft.layers, Config::default()))
    }

    /// The layers that an image from `source` may have without supplying them.
    async fn reusable_layers(&self, source: &Source) -> Result<HashSet<String>> {
        let mut images = self.shared().await?;
        // What the owner pulls with no login is shared, so it must bring all that is not shared already.
        if self.is_guest() || !source.is_anonymous() {
            images.extend(self.own().await?);
            images.extend(self.snapshots().await?);
        }
        Ok(images.into_iter().flat_map(|image| image.layers).map(|layer| layer.id).collect())
    }

    /// `archive_bytes` is the size of the upload that `source` reads, if it reads one. The image lacks its layers,
    /// which the draft has.
    pub(super) async fn unpack_source(
        &self,
        source: Source,
        name: &Reference,
        most_bytes: u64,
        archive_bytes: u64,
        progress_sender: &ProgressSender,
    ) -> Result<(ImageDraft<'_>, Image)> {
        let outline = source.outline(name).await.map_err(|cause| Error::from_cause(&cause))?;
        if let Some(large) = outline.layers.iter().find(|layer| layer.size > most_bytes) {
            let (size, most) = (show_size(large.size), show_size(most_bytes));
            return Err(Error::invalid(format!(
                "a layer has {size}, which is over {most}; allow more with --max-size"
            )));
        }
        let sharing =
            if source.is_anonymous() && !self.is_guest() { Sharing::Public } else { Sharing::Private };
        let mut draft = ImageDraft::new(self, outline.on_host, most_bytes, archive_bytes).await?;
        draft.reusable.extend(self.reusable_layers(&source).await?);
        add_layers(&mut draft, source, &outline.layers, progress_sender).await?;
        let image = Image::new(&name.written, Vec::new(), outline.config);
        Ok((draft, Image { digest: outline.digest, sharing, ..image }))
    }

    /// `path` is a `docker save` archive, an OCI layout as a folder or an archive, or a root file system's archive.
    /// An error does not name the file, which may be an upload.
    pub async fn import(
        &self,
        path: &Path,
        name: &Reference,
        most_bytes: u64,
        progress_sender: &ProgressSender,
    ) -> Result<Image> {
        let (draft, image) = self.unpack_file(path, name, most_bytes, progress_sender).await?;
        draft.finish(name, image).await
    }

    /// Makes a snapshot of whatever [`Self::import`] takes. It has no memory and no settings but the image's.
    pub async fn load_snapshot(
        &self,
        upload: Spool,
        name: &str,
        replace: bool,
        most_bytes: u64,
    ) -> Result<Image> {
        let reference: Reference = name.parse().map_err(Error::invalid)?;
        let (draft, image) =
            self.unpack_file(upload.path(), &reference, most_bytes, &discard_progress()).await?;
        drop(upload);
        draft.finish_snapshot(image, if replace { IfTaken::Replace } else { IfTaken::Refuse }).await
    }

    pub async fn check_snapshot_name_is_free(&self, name: &str) -> Result<()> {
        if self.catalog.image(&self.workspace, Shelf::Snapshots, name).await?.is_some() {
            let why = format!("snapshot {name:?} already exists; remove it, or choose another name");
            return Err(ErrorKind::AlreadyExists.error(why));
        }
        Ok(())
    }

    async fn unpack_file(
        &self,
        path: &Path,
        name: &Reference,
        most_bytes: u64,
        progress_sender: &ProgressSender,
    ) -> Result<(ImageDraft<'_>, Image)> {
        let metadata = on_disk(|| path.metadata())?;
        let mut archive_bytes = metadata.len();
        let mut spool = None;
        let form = if metadata.is_dir() { None } else { Some(on_disk(|| oci::sniff(path, most_bytes))?) };
        let contents = match form {
            None => on_disk(|| layout_folder(path))?,
            Some(Form::Image) => on_disk(|| Contents::of_archive(path))?,
            Some(Form::CompressedImage) => {
                let plain = spool.insert(self.spool_for_import(most_bytes.saturating_mul(5)).await?);
                plain.excused_bytes += archive_bytes;
                let (content, _) = on_disk(|| archive::decompress(std::fs::File::open(path)?))?;
                plain.append_all(content, archive::damaged).await?;
                archive_bytes += on_disk(|| plain.path().metadata())?.len();
                on_disk(|| Contents::of_archive(plain.path()))?
            }
            Some(Form::RootFileSystem) => {
                let mut draft = ImageDraft::new(self, false, most_bytes, archive_bytes).await?;
                draft.add(on_disk(|| Extent::whole(path))?, None).await?;
                return Ok((draft, Image::new(&name.written, Vec::new(), Config::default())));
            }
        };
        self.unpack_source(Source::Saved(contents), name, most_bytes, archive_bytes, progress_sender).await
    }
}

/// The files of an OCI layout, or of an unpacked `docker save` archive.
pub fn layout_folder(path: &Path) -> io::Result<Contents> {
    if !["index.json", "manifest.json"].iter().any(|name| path.join(name).exists()) {
        return Err(io::Error::other(format!(
            "{path:?} is a folder, but no OCI layout; give a root file system as a tar archive"
        )));
    }
    Contents::of_folder(path, |_| Choice::Take)
}
