//! Turns a stored image or snapshot into OCI layers, and those into an archive.
//!
//! A layer's digest is needed before its bytes. So each is packed twice, once to measure it and once to send it, and
//! no copy takes room on the disk or in a quota.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context as TaskContext, Poll};

use arenite_common::{Context, Error, ErrorKind, Result, blocking, on_disk};
use arenite_image::oci::{Documents, Piece, Reference, this_system};
use arenite_image::store::Staging;
use arenite_image::tree::{Packed, Packing};
use arenite_image::{HostImage, Image, Layer, added_layers};
use arenite_isolation::{Area, is_host_root, overlay_marks};
use arenite_sandbox::worker::{self, Task};
use futures_util::Stream;
use rustix::fs::{CWD, Mode};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::draft::builtin_ids;
use super::names::{no_such_image, parse_name};
use super::workspace::{Images, just_removed};

const CHUNK: usize = 256 << 10;
pub(super) const LAYERS_AT_ONCE: usize = 4;

type ChunkSender = mpsc::Sender<io::Result<Vec<u8>>>;

/// Bytes that are made as they are read. Dropping this ends the work.
pub struct Chunks {
    receiver: mpsc::Receiver<io::Result<Vec<u8>>>,
    _task: JoinSet<()>,
}

impl Chunks {
    fn new<F>(produce: impl FnOnce(ChunkSender) -> F) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (sender, receiver) = mpsc::channel(4);
        let produced = produce(sender.clone());
        let mut task = JoinSet::new();
        task.spawn(async move {
            if let Err(error) = produced.await {
                let _ = sender.send(Err(io::Error::other(error))).await;
            }
        });
        Self { receiver, _task: task }
    }
}

impl Stream for Chunks {
    type Item = io::Result<Vec<u8>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut TaskContext<'_>) -> Poll<Option<Self::Item>> {
        self.receiver.poll_recv(context)
    }
}

pub struct Archive {
    pub bytes: u64,
    pub chunks: Chunks,
    /// What its user should know, each in one line of ASCII.
    pub warnings: Vec<String>,
}

/// An image whose layers have been measured.
pub(super) struct Export {
    jobs: Vec<Packing>,
    pub layers: Vec<Packed>,
    pub documents: Documents,
    pub warnings: Vec<String>,
    /// These two keep the files that the jobs read.
    staging: Staging,
    _host: Option<HostImage>,
}

/// An image's layers without Arenite's own, lowest first.
struct Stack {
    layers: Vec<Layer>,
    /// How many of them were pulled or imported. Sandboxes have written the rest.
    imported: usize,
}

impl Stack {
    fn of(image: &Image) -> io::Result<Self> {
        let bottom = builtin_ids(&added_layers::bottom()?);
        let top = builtin_ids(&added_layers::top()?);
        let mut stack = Self { layers: Vec::new(), imported: 0 };
        let mut is_below_top = !image.on_host;
        for (index, layer) in image.layers.iter().enumerate() {
            if is_below_top && top.contains(&layer.id) {
                stack.imported = stack.layers.len();
                is_below_top = false;
            } else if image.on_host || index > 0 || !bottom.contains(&layer.id) {
                stack.layers.push(layer.clone());
            }
        }
        Ok(stack)
    }
}

impl Images {
    /// The image of that name, or else the snapshot.
    pub async fn find_to_export(&self, name: &str) -> Result<Image> {
        let Some(reference) = parse_name(name)? else {
            return Err(Error::invalid("the host image is this machine's own programs, and cannot leave it"));
        };
        self.find_stored(&reference).await?.ok_or_else(|| no_such_image(name))
    }

    /// The image as an OCI archive, which `docker load` takes too. `most_bytes` is for one layer.
    pub async fn save(&self, image: &Image, most_bytes: u64) -> Result<Archive> {
        let export = self.export(image, false, most_bytes).await;
        let export = export.map_err(|error| error.during(format_args!("save {}", image.name)))?;
        let name: Option<Reference> = image.name.parse().ok();
        let pieces = export.documents.archive(name.as_ref(), &export.layers).step("write the archive")?;
        let size = |piece: &Piece| match piece {
            Piece::Bytes(bytes) => bytes.len() as u64,
            Piece::Layer(index) => export.layers[*index].bytes,
        };
        let (bytes, warnings) = (pieces.iter().map(size).sum(), export.warnings.clone());
        let chunks = Chunks::new(|sender| async move {
            for piece in pieces {
                match piece {
                    Piece::Bytes(bytes) => drop(sender.send(Ok(bytes)).await),
                    Piece::Layer(index) => export.send_layer(index, &sender).await?,
                }
            }
            Ok(())
        });
        Ok(Archive { bytes, chunks, warnings })
    }

    pub(super) async fn export(&self, image: &Image, compress: bool, most_bytes: u64) -> Result<Export> {
        let mut staging = self.stage().await?;
        if !on_disk(|| staging.claim(&image.layers))? {
            return Err(just_removed(image));
        }
        let mut warnings = Vec::new();
        let mut host = None;
        if image.on_host {
            let folder = self.folder.clone();
            host = Some(blocking(move || HostImage::open(&folder)).await?);
            warnings.push(format!(
                "it lies on `host` and lacks this machine's programs, so it runs only in Arenite on {}",
                this_system().escape_default()
            ));
        }
        let Stack { layers, imported } = on_disk(|| Stack::of(image))?;
        let folders: Vec<_> = layers.iter().map(|layer| self.store().files(layer)).collect();
        if folders[imported..]
            .iter()
            .any(|files| files.join(Area::MOUNTS_IN_LAYER).symlink_metadata().is_ok())
        {
            warnings.push("any changes to its project stay behind, as the project does".into());
        }
        let job = |first: usize, end: usize| Packing {
            layers: folders[..end].into(),
            first,
            host: host.as_ref().map(|host| host.layers.clone()),
            without_dev: end > imported,
            callers_id: if is_host_root() { 0 } else { image.callers_id },
            marks: overlay_marks(),
            compress,
            most_bytes,
            to: None,
        };
        // What sandboxes have written goes into one layer, since an earlier snapshot's may have a deleted secret.
        let separate = if self.may_have_layers(&layers[..imported]).await? { imported } else { 0 };
        let mut jobs: Vec<_> = (0..separate).map(|index| job(index, index + 1)).collect();
        if separate < layers.len() || jobs.is_empty() {
            jobs.push(job(separate, layers.len()));
        }
        let layers = measure(&jobs).await?;
        let documents = Documents::new(image, &layers).step("describe the image")?;
        Ok(Export { jobs, layers, documents, warnings, staging, _host: host })
    }
}

async fn measure(jobs: &[Packing]) -> Result<Vec<Packed>> {
    let mut waiting = jobs.iter().cloned().enumerate();
    let mut tasks = JoinSet::new();
    let mut measured = Vec::new();
    loop {
        while tasks.len() < LAYERS_AT_ONCE
            && let Some((index, job)) = waiting.next()
        {
            tasks.spawn(async move { (index, worker::run::<Packed>(&Task::Pack(job)).await) });
        }
        let Some(done) = tasks.join_next().await else { break };
        let (index, packed) = done.step("pack a layer")?;
        measured.push((index, packed?));
    }
    measured.sort_by_key(|(index, _)| *index);
    Ok(measured.into_iter().map(|(_, packed)| packed).collect())
}

impl Export {
    pub fn layer(self: Arc<Self>, index: usize) -> Chunks {
        Chunks::new(|sender| async move { self.send_layer(index, &sender).await })
    }

    async fn send_layer(&self, index: usize, sender: &ChunkSender) -> Result<()> {
        let changed = || ErrorKind::WrongState.error("its files changed while they were read; try again");
        let fifo = self.staging.fresh_path();
        let mut output = on_disk(|| {
            rustix::fs::mkfifoat(CWD, &fifo, Mode::RUSR | Mode::WUSR)?;
            // Open for writing too, so that a read waits for the worker.
            pipe::OpenOptions::new().read_write(true).open_receiver(&fifo)
        })?;
        let _ = rustix::pipe::fcntl_setpipe_size(&output, CHUNK);
        let task = Task::Pack(Packing { to: Some(fifo), ..self.jobs[index].clone() });
        let mut packing = Box::pin(worker::run::<Packed>(&task));
        let mut is_packed = false;
        let mut left = self.layers[index].bytes;
        // The last bytes wait for the worker's answer, so that a wrong layer never arrives whole.
        let mut last = Vec::new();
        while !is_packed || left > 0 {
            let mut chunk = Vec::with_capacity(CHUNK);
            tokio::select! {
                packed = &mut packing, if !is_packed => {
                    if packed? != self.layers[index] {
                        return Err(changed());
                    }
                    is_packed = true;
                }
                read = output.read_buf(&mut chunk) => {
                    left = left.checked_sub(read.step("read a layer")? as u64).ok_or_else(changed)?;
                    if left == 0 {
                        last = chunk;
                    } else if sender.send(Ok(chunk)).await.is_err() {
                        return Ok(());
                    }
                }
            }
        }
        let _ = sender.send(Ok(last)).await;
        Ok(())
    }
}
