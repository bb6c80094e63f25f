//! Finds the user's Python, and the folders that a sandbox needs in order to run it.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};

use arenite_common::{DataDir, Error, Result, write_private};
use arenite_isolation::{Access, Mount};
use arenite_sandbox::Python;

/// The files by which pyenv, asdf and mise choose a version, in any folder above the current one.
const VERSION_FILES: [&str; 4] = [".python-version", ".tool-versions", "mise.toml", ".mise.toml"];

/// `chosen` is a program, an environment's folder, or a name on PATH.
pub fn chosen(chosen: &Path, data: &DataDir) -> Result<Python> {
    let bare = chosen.parent() == Some("".as_ref());
    let found = in_environment(chosen)
        .or_else(|| bare.then(|| on_path(chosen))?)
        .or_else(|| chosen.is_file().then(|| chosen.into()));
    let found = found.ok_or_else(|| {
        Error::invalid(format!(
            "there is no Python at {chosen:?}; give --python an interpreter or an environment's folder"
        ))
    })?;
    at(&found, data)
}

/// The active virtual or conda environment, else the `python3` on PATH.
pub fn active(data: &DataDir) -> Result<Option<Python>> {
    let activated = ["VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(env::var_os)
        .filter(|folder| !folder.is_empty());
    let found = activated
        .into_iter()
        .find_map(|folder| in_environment(folder.as_ref()))
        .or_else(|| on_path("python3".as_ref()));
    found.map(|found| at(&found, data)).transpose()
}

fn at(found: &Path, data: &DataDir) -> Result<Python> {
    let found = tidy(&env::current_dir().unwrap_or_default().join(found));
    let executable = if is_shim(&found) { behind_shim(&found, data)? } else { found };
    let settings = prefix(&executable).and_then(|prefix| fs::read_to_string(prefix.join("pyvenv.cfg")).ok());
    let virtual_environment = settings.as_ref().and(prefix(&executable)).map(Path::to_owned);
    let mut chain = links_from(&executable);
    // Without an environment, a link such as ~/.local/bin/python3 is only a signpost.
    if virtual_environment.is_none() {
        let home = chain.last().and_then(|last| last.parent().map(Path::to_owned));
        chain.retain(|hop| hop.parent() == home.as_deref());
    }
    let executable = chain.first().cloned().unwrap_or(executable);
    // An environment made with copies names its base only in its settings.
    let base = settings
        .iter()
        .flat_map(|text| text.lines())
        .filter_map(|line| line.split_once('='))
        .find(|(key, _)| key.trim() == "home");
    let base_chain =
        base.map(|(_, folder)| links_from(&Path::new(folder.trim()).join("python3"))).unwrap_or_default();
    let mut folders: Vec<PathBuf> =
        virtual_environment.iter().flat_map(|folder| parts_of(folder, data)).collect();
    for chain in [chain, base_chain] {
        let Some((real, links)) = chain.split_last() else { continue };
        // Its libraries may be known by either spelling of its path.
        for spelling in [real.clone()].into_iter().chain(real.canonicalize()) {
            folders.extend(prefix(&spelling).into_iter().flat_map(|folder| parts_of(folder, data)));
        }
        folders.extend(links.iter().filter_map(|link| link.parent().map(Path::to_owned)));
    }
    let in_image = |folder: &Path| {
        ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc"].iter().any(|system| folder.starts_with(system))
    };
    folders.retain(|folder| !in_image(folder) && !too_wide(folder, data));
    folders.sort();
    folders.dedup_by(|later, earlier| later.starts_with(earlier));
    let mounts = folders
        .into_iter()
        .map(|folder| Mount { source: folder.clone(), destination: folder, access: Access::Programs })
        .collect();
    Ok(Python { executable, virtual_environment, mounts })
}

fn in_environment(folder: &Path) -> Option<PathBuf> {
    ["bin/python3", "bin/python"].iter().map(|name| folder.join(name)).find(|path| path.is_file())
}

fn on_path(name: &Path) -> Option<PathBuf> {
    let runnable =
        |path: &PathBuf| path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0);
    env::split_paths(&env::var_os("PATH")?)
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(name))
        .find(runnable)
}

fn prefix(executable: &Path) -> Option<&Path> {
    executable
        .parent()
        .and_then(|folder| if folder.ends_with("bin") { folder.parent() } else { Some(folder) })
}

/// Whether showing `folder` would show the user's home, or our own token.
fn too_wide(folder: &Path, data: &DataDir) -> bool {
    data.path().starts_with(folder)
        || env::home_dir().is_some_and(|home| home.starts_with(folder) || folder == home.join(".local"))
}

/// A prefix, or only its Python parts where it holds other things too, as after `python -m venv .`.
fn parts_of(prefix: &Path, data: &DataDir) -> Vec<PathBuf> {
    let mixed = too_wide(prefix, data)
        || env::current_dir().is_ok_and(|here| here == prefix)
        || prefix.join(".git").exists();
    if !mixed {
        return vec![prefix.into()];
    }
    ["bin", "lib", "lib64", "include", "pyvenv.cfg"]
        .iter()
        .map(|part| prefix.join(part))
        .filter(|part| part.exists())
        .collect()
}

/// `path`, then each link's target in turn. Empty if the chain ends nowhere.
fn links_from(path: &Path) -> Vec<PathBuf> {
    let next = |link: &PathBuf| Some(tidy(&link.parent()?.join(fs::read_link(link).ok()?)));
    std::iter::successors(path.exists().then(|| path.to_owned()), next).take(40).collect()
}

/// Resolves `..` on the host, since the folder that it climbs out of may not be in the sandbox.
fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |tidied, component| match component {
        Component::ParentDir => tidied.join("..").canonicalize().unwrap_or(tidied),
        other => tidied.join(other),
    })
}

/// A shim is a script, or a link to a version manager.
fn is_shim(program: &Path) -> bool {
    let mut start = [0; 4];
    let compiled =
        File::open(program).and_then(|mut file| file.read_exact(&mut start)).is_ok() && &start == b"\x7fELF";
    let named_python = || {
        links_from(program)
            .last()
            .and_then(|real| real.file_name())
            .is_some_and(|name| name.as_bytes().windows(2).any(|pair| pair == b"py"))
    };
    !(compiled && named_python())
}

/// Asks a shim what it runs. That takes far longer than starting a sandbox, so the answer is kept
/// under a key made of all that a version manager goes by.
fn behind_shim(shim: &Path, data: &DataDir) -> Result<PathBuf> {
    let kept = data.join("cache").join(format!("python-{:016x}", shim_key(shim)));
    let as_path = |bytes: &[u8]| {
        Some(PathBuf::from(std::ffi::OsStr::from_bytes(bytes)))
            .filter(|path| path.is_absolute() && path.is_file())
    };
    if let Some(executable) = fs::read(&kept).ok().and_then(|bytes| as_path(&bytes)) {
        return Ok(executable);
    }
    let question = "import os, sys; sys.stdout.buffer.write(os.fsencode(sys.executable))";
    let answer = Command::new(shim).args(["-I", "-c", question]).stdin(Stdio::null()).output().ok();
    let Some(executable) =
        answer.as_ref().filter(|answer| answer.status.success()).and_then(|answer| as_path(&answer.stdout))
    else {
        let said = answer.and_then(|answer| {
            String::from_utf8_lossy(&answer.stderr).lines().next().map(|line| format!(" ({line})"))
        });
        return Err(Error::invalid(format!(
            "{shim:?} does not start Python 3{}; choose one with --python",
            said.unwrap_or_default()
        )));
    };
    let _ = fs::create_dir_all(data.join("cache"))
        .and_then(|()| write_private(&kept, executable.as_os_str().as_bytes()));
    Ok(executable)
}

fn shim_key(shim: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    let steers = |name: &[u8]| {
        name == b"PATH" || ["PYENV_", "ASDF_", "MISE_"].iter().any(|start| name.starts_with(start.as_bytes()))
    };
    env::vars_os()
        .filter(|(name, _)| steers(name.as_bytes()))
        .for_each(|variable| variable.hash(&mut hasher));
    let (here, home) = (env::current_dir().unwrap_or_default(), env::home_dir().unwrap_or_default());
    let local = here.ancestors().flat_map(|folder| VERSION_FILES.map(|name| folder.join(name)));
    let beside_shims = ["../version", "../versions"].map(|name| shim.with_file_name(name));
    let global = [shim.to_owned(), home.join(".tool-versions"), home.join(".config/mise/config.toml")];
    for path in local.chain(beside_shims).chain(global) {
        if let Ok(found) = path.metadata() {
            (path, found.ino(), found.mtime(), found.mtime_nsec()).hash(&mut hasher);
        }
    }
    hasher.finish()
}
