//! What a build is given: a Dockerfile, and the files that it may copy.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use arenite_common::{Error, Result};
use arenite_image::archive::Extent;
use arenite_image::contents::{Contents, Entry, Kind};
use arenite_image::dockerfile::{Action, IgnoreFile, LONGEST, Plan, clean};

/// In an archive, this is the Dockerfile if it is there, and is not one of the files.
const SENT_APART: &str = ".arenite-dockerfile";

pub(super) const NOT_IN_CONTEXT: &str = "is not in the build's folder, or .dockerignore leaves it out";

pub struct Context {
    pub(super) files: Contents,
    dockerfile: Extent,
}

/// What a build would do.
pub struct Outline {
    /// The text of each line that it would follow.
    pub steps: Vec<String>,
    pub warnings: Vec<String>,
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

/// The Dockerfile's own ignore file takes the place of the folder's.
fn read_ignore_file(folder: &Path, dockerfile: &Path) -> Result<IgnoreFile> {
    for path in [dockerfile.with_added_extension("dockerignore"), folder.join(".dockerignore")] {
        let text = match File::open(&path).and_then(read_text) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            text => text.map_err(|cause| Error::of_file(format_args!("read {path:?}"), &cause))?,
        };
        return IgnoreFile::parse(&text).map_err(|why| Error::invalid(format!("cannot use {path:?}: {why}")));
    }
    IgnoreFile::parse("").map_err(Error::invalid)
}

impl Context {
    /// The files of `folder`, but for those that its ignore file names.
    pub fn of_folder(folder: &Path, dockerfile: Option<&Path>) -> Result<Self> {
        let failed = |path: &Path, cause| Error::of_file(format_args!("read {path:?}"), &cause);
        let dockerfile = match dockerfile {
            Some(path) => path.to_owned(),
            None => find_dockerfile(folder)?,
        };
        let text = Extent::whole(&dockerfile).map_err(|cause| failed(&dockerfile, cause))?;
        let ignored = read_ignore_file(folder, &dockerfile)?;
        let files = Contents::of_folder(folder, |path| ignored.choose(path))
            .map_err(|cause| failed(folder, cause))?;
        Ok(Self { files, dockerfile: text })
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

    pub(super) fn plan(&self, target: Option<&str>, arguments: &BTreeMap<String, String>) -> Result<Plan> {
        let text = self
            .dockerfile
            .open()
            .and_then(read_text)
            .map_err(|cause| Error::of_file("read the Dockerfile", &cause))?;
        Plan::new(&text, target, arguments).map_err(Error::invalid)
    }

    /// Finds the mistakes that show without pulling or running anything.
    pub fn check(&self, target: Option<&str>, arguments: &BTreeMap<String, String>) -> Result<Outline> {
        let plan = self.plan(target, arguments)?;
        let mut lines: Vec<_> = plan.preamble.iter().collect();
        for index in plan.needed_stages().map_err(Error::invalid)? {
            lines.push(&plan.stages[index].from);
            lines.extend(&plan.stages[index].lines);
        }
        let mut warnings = Vec::new();
        for line in &lines {
            let Action::Copy(copy) = &line.action else { continue };
            for source in &copy.sources {
                let is_plain =
                    copy.from.is_none() && !source.contains(['$', '*', '?', '[', '\\', '"', '\'', ':']);
                if is_plain && self.files.resolve(clean(&format!("/{source}")).as_ref()).is_none() {
                    warnings.push(line.locate(format!("{source:?} {NOT_IN_CONTEXT}")));
                }
            }
        }
        Ok(Outline { steps: lines.iter().map(|line| line.text.clone()).collect(), warnings })
    }
}
