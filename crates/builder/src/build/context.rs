//! What a build is given: a Dockerfile, and the files that it may copy.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use arenite_common::{Error, Result};
use arenite_image::archive::Extent;
use arenite_image::contents::{Contents, Entry, Kind};
use arenite_image::dockerfile::{Dockerfile, Ignored, LONGEST};

/// In an archive, this is the Dockerfile if it is there, and is not one of the files.
const SENT_APART: &str = ".arenite-dockerfile";

pub struct Context {
    pub(super) files: Contents,
    dockerfile: Extent,
}

fn read_text(file: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.take(LONGEST as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > LONGEST {
        return Err(io::Error::other("it is over 1 MiB"));
    }
    let bytes = arenite_common::text::normalise(bytes);
    // What is not UTF-8 is most likely Latin-1.
    Ok(String::from_utf8(bytes)
        .unwrap_or_else(|error| error.as_bytes().iter().map(|byte| char::from(*byte)).collect()))
}

fn find_dockerfile(folder: &Path) -> Result<PathBuf> {
    for name in ["Dockerfile", "dockerfile", "Containerfile"] {
        if folder.join(name).is_file() {
            return Ok(folder.join(name));
        }
    }
    Err(Error::invalid(format!(
        "{folder:?} is not a folder with a Dockerfile; give another, or name the file with -f"
    )))
}

impl Context {
    /// The files of `folder`, but for those that its `.dockerignore` names.
    pub fn of_folder(folder: &Path, dockerfile: Option<&Path>) -> Result<Self> {
        let failed = |path: &Path, cause| Error::of_file(format_args!("read {path:?}"), &cause);
        let dockerfile = match dockerfile {
            Some(path) => path.to_owned(),
            None => find_dockerfile(folder)?,
        };
        let dockerfile = Extent::whole(&dockerfile).map_err(|cause| failed(&dockerfile, cause))?;
        let list = folder.join(".dockerignore");
        let ignored = match File::open(&list).and_then(read_text) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => text.map_err(|cause| failed(&list, cause))?,
        };
        let ignored =
            Ignored::parse(&ignored).map_err(|why| Error::invalid(format!("cannot use {list:?}: {why}")))?;
        let files = Contents::of_folder(folder, |path| ignored.choose(path))
            .map_err(|cause| failed(folder, cause))?;
        let context = Self { files, dockerfile };
        context.dockerfile()?;
        Ok(context)
    }

    /// An uncompressed tar archive, all of whose files count.
    pub fn of_archive(archive: &Path) -> Result<Self> {
        let read = || {
            let mut files = Contents::of_archive(archive)?;
            let dockerfile =
                files.file(SENT_APART.as_ref()).or_else(|_| files.file("Dockerfile".as_ref()))?;
            files.remove(SENT_APART.as_ref());
            Ok(Self { files, dockerfile })
        };
        read().map_err(|cause| Error::of_file("read the build's archive", &cause))
    }

    pub fn write_archive(mut self, to: impl Write) -> io::Result<()> {
        self.files
            .add(SENT_APART.into(), Entry { kind: Kind::File(self.dockerfile), mode: 0o644, modified: 0 })?;
        self.files.write_archive(to)
    }

    pub(super) fn dockerfile(&self) -> Result<Dockerfile> {
        let text = self
            .dockerfile
            .open()
            .and_then(read_text)
            .map_err(|cause| Error::of_file("read the Dockerfile", &cause))?;
        Dockerfile::parse(&text).map_err(Error::invalid)
    }
}
