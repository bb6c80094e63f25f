//! The worker's part in taking a backup: it copies and reads trees, and writes the whole stream to a pipe.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use arenite_catalog::{CATALOG_VERSION, CatalogReader};
use arenite_common::Error;
use arenite_image::tree::{Copier, Copying, Dumping, IdSpace, Origin, Ownership};
use arenite_isolation::{is_host_root, overlay_marks};
use arenite_sandbox::worker::{Part, open_parts};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::blocks::BlockWriter;
use super::item::{Item, SETTINGS_FILES, Summary};

#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Opens the pipe, which has a reader.
    Begin(PathBuf),
    /// Gives the `Contents` of the catalog in this data folder, as it is now.
    OpenCatalog(PathBuf),
    /// Writes the rows of that moment, and the folder's settings.
    WriteCatalog(PathBuf),
    Write(Box<Item>),
    /// Writes the item and the tree, if that exists. Gives whether it does.
    WriteTree {
        item: Box<Item>,
        part: Part,
        ownership: Ownership,
    },
    /// The steps of a snapshot's copy.
    BeginCopy(Box<Copying>),
    CopyAhead(Vec<Part>),
    Copy(Vec<Part>),
    End(Summary),
    Fail(String),
}

#[derive(Default)]
pub struct Packer {
    output: Option<BlockWriter<File>>,
    catalog: Option<CatalogReader>,
    copier: Option<Copier>,
}

fn not_begun() -> io::Error {
    io::Error::other("the work has not begun")
}

impl Packer {
    pub fn perform(&mut self, task: Task) -> io::Result<Value> {
        match task {
            Task::Begin(pipe) => {
                self.output = Some(BlockWriter::new(File::options().write(true).open(pipe)?)?)
            }
            Task::OpenCatalog(data) => {
                let (catalog, contents) = CatalogReader::open(&data).map_err(io::Error::other)?;
                self.catalog = Some(catalog);
                return Ok(serde_json::to_value(contents)?);
            }
            Task::WriteCatalog(data) => self.write_catalog(data)?,
            Task::Write(item) => item.write(self.output()?)?,
            Task::WriteTree { item, part, ownership } => {
                return Ok(self.write_tree(&item, part, ownership)?.into());
            }
            Task::BeginCopy(copying) => self.copier = Some(Copier::new(*copying, overlay_marks())?),
            Task::CopyAhead(parts) => {
                self.copier.as_mut().ok_or_else(not_begun)?.copy_ahead(&open_parts(parts)?)?
            }
            Task::Copy(parts) => drop(self.copier.take().ok_or_else(not_begun)?.copy(&open_parts(parts)?)?),
            Task::End(summary) => self.output.take().ok_or_else(not_begun)?.end(&summary)?,
            Task::Fail(why) => self.output.take().ok_or_else(not_begun)?.fail(&why)?,
        }
        Ok(Value::Null)
    }

    fn output(&mut self) -> io::Result<&mut BlockWriter<File>> {
        self.output.as_mut().ok_or_else(not_begun)
    }

    fn write_catalog(&mut self, data: PathBuf) -> io::Result<()> {
        let catalog = self.catalog.take().ok_or_else(not_begun)?;
        let output = self.output()?;
        Item::Start { time: SystemTime::now(), catalog_version: CATALOG_VERSION }.write(output)?;
        let write_row = |row| Item::Row(row).write(output).map_err(|cause| Error::from_cause(&cause));
        catalog.for_each_row(write_row).map_err(io::Error::other)?;
        Item::EndOfRows.write(output)?;
        for name in SETTINGS_FILES {
            match std::fs::read(data.join(name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                content => Item::File { name: name.into(), content: content? }.write(output)?,
            }
        }
        Ok(())
    }

    fn write_tree(&mut self, item: &Item, part: Part, ownership: Ownership) -> io::Result<bool> {
        let marks = if part.origin == Origin::Plain { None } else { Some(overlay_marks()) };
        let Some(top) = open_parts(vec![part])?.pop().and_then(|source| source.top) else { return Ok(false) };
        let output = self.output()?;
        item.write(output)?;
        Dumping { ids: IdSpace::of_this_process(is_host_root()), ownership, marks }.run(top, output)?;
        Ok(true)
    }
}
