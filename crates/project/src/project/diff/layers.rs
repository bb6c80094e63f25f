//! Opens the layers of the overlay that a diff is about.
//!
//! Each function also returns the highest level that the patch applies on top of.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use arenite_image::RUN_WORKDIR;
use arenite_isolation::Area;

use super::request::{DiffRequest, Since};
use super::view::Overlay;
use crate::project::checkout::Project;
use crate::project::tree::Tree;

pub fn of_project(request: &DiffRequest, project: &Project) -> io::Result<(Overlay, usize)> {
    // The project is a sandbox's first overlay.
    let [own, in_layer] =
        [Area::MOUNT_UPPERS, Area::MOUNTS_IN_LAYER].map(|folder| Path::new(folder).join("0"));
    let (layers, level) = open(request, &own, &in_layer)?;
    let mut hidden = BTreeSet::new();
    for path in project.hidden() {
        if let Ok(name) = path.strip_prefix(&project.path) {
            hidden.insert(name.into());
        }
    }
    Ok((Overlay { layers, real: Tree::at(&project.path)?, hidden, within: PathBuf::new() }, level))
}

/// Nothing of the host lies beneath it.
pub fn of_folder(request: &DiffRequest, folder: &Path) -> io::Result<(Overlay, usize)> {
    let mut own = Area::ROOT_UPPER;
    let mut within = folder.strip_prefix("/").unwrap_or(folder);
    if request.area.0.join(Area::RUN_WORKDIR).exists() {
        own = Area::RUN_WORKDIR;
        within =
            folder.strip_prefix(RUN_WORKDIR).map_err(|_| io::Error::other("the folder is kept in memory"))?;
    }
    let (layers, level) = open(request, own.as_ref(), "".as_ref())?;
    let nothing = request.scratch.join("nothing");
    fs::create_dir_all(&nothing)?;
    let mut overlay =
        Overlay { layers, real: Tree::at(&nothing)?, hidden: BTreeSet::new(), within: PathBuf::new() };
    for above in within.ancestors() {
        if overlay.find_path(level, above)?.file.is_some() {
            return Err(io::Error::other(format!("the image has a link on the way to {folder:?}")));
        }
    }
    overlay.within = within.into();
    Ok((overlay, level))
}

/// The folder `own` of the sandbox's area, and then `in_layer` of each of its image's layers.
fn open(request: &DiffRequest, own: &Path, in_layer: &Path) -> io::Result<(Vec<Tree>, usize)> {
    let mut layers = Vec::new();
    if request.area.exists() {
        layers.extend(Tree(request.area.open()?).below(own)?);
    }
    let own_layers = layers.len();
    for layer in request.notes.layers.iter().rev() {
        layers.extend(Tree::at(layer)?.below(in_layer)?);
    }
    let level = if request.since == Since::Launch { own_layers } else { layers.len() };
    Ok((layers, level))
}
