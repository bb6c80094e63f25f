//! Finds the user's Python, and the folders that a sandbox needs in order to run it.

use std::env;
use std::ffi::OsStr;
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

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// `chosen` is a program, an environment's folder, or a name on PATH.
pub fn chosen(chosen: &Path, data: &DataDir) -> Result<Python> {
    let Some(found) = locate(chosen) else {
        return Err(Error::invalid(format!(
            "there is no Python at {chosen:?}; give --python an interpreter or an environment's folder"
        )));
    };
    describe(&found, data)
}

/// The program that `chosen` stands for.
pub fn locate(chosen: &Path) -> Option<PathBuf> {
    if let Some(found) = in_environment(chosen) {
        return Some(found);
    }
    let is_bare_name = chosen.parent() == Some("".as_ref());
    if is_bare_name && let Some(found) = on_path(chosen) {
        return Some(found);
    }
    if chosen.is_file() { Some(chosen.into()) } else { None }
}

/// The active virtual or conda environment, else the `python3` on PATH.
pub fn active(data: &DataDir) -> Result<Option<Python>> {
    for variable in ["VIRTUAL_ENV", "CONDA_PREFIX"] {
        if let Some(folder) = env::var_os(variable)
            && !folder.is_empty()
            && let Some(found) = in_environment(folder.as_ref())
        {
            return Ok(Some(describe(&found, data)?));
        }
    }
    match on_path("python3".as_ref()) {
        Some(found) => Ok(Some(describe(&found, data)?)),
        None => Ok(None),
    }
}

fn describe(found: &Path, data: &DataDir) -> Result<Python> {
    let mut executable = resolve_dots(&env::current_dir().unwrap_or_default().join(found));
    if is_shim(&executable) {
        executable = behind_shim(&executable, data)?;
    }
    let mut chain = links_from(&executable);
    let mut folders = Vec::new();
    let mut virtual_environment = None;
    if let Some(prefix) = prefix(&executable)
        && let Ok(settings) = fs::read_to_string(prefix.join("pyvenv.cfg"))
    {
        virtual_environment = Some(prefix.to_owned());
        folders.extend(parts_of(prefix, data));
        // An environment made with copies names its base only in its settings.
        if let Some(base) = base_python(&settings) {
            folders.extend(folders_for(&links_from(&base), data));
        }
    } else if let Some(real) = chain.last().cloned() {
        // Without an environment, a link from elsewhere, such as ~/.local/bin/python3, is not needed.
        chain.retain(|link| link.parent() == real.parent());
        executable = chain[0].clone();
    }
    folders.extend(folders_for(&chain, data));
    Ok(Python { executable, virtual_environment, mounts: mounts_of(folders, data) })
}

/// The Pythons that a project's own virtual environments are made from, so that those work without being active.
///
/// The project may be a stranger's, and its links can lead anywhere. So nothing is run, and nothing is shown but a
/// folder that has Python and its standard library.
pub(crate) fn for_environments_in(project: &Path, data: &DataDir) -> Vec<Mount> {
    let mut folders = Vec::new();
    for environment in environments_in(project) {
        let mut chains = vec![links_from(&environment.join("bin/python"))];
        if let Ok(settings) = fs::read_to_string(environment.join("pyvenv.cfg"))
            && let Some(base) = base_python(&settings).filter(|base| base.is_absolute())
        {
            chains.push(links_from(&resolve_dots(&base)));
        }
        for chain in chains {
            if chain.last().is_some_and(|program| is_installed_python(program)) {
                folders.extend(folders_for(&chain, data));
            }
        }
    }
    folders.retain(|folder| {
        let is_too_wide = |real: PathBuf| project.starts_with(&real) || too_wide(&real, data);
        !folder.starts_with(project) && !folder.canonicalize().is_ok_and(is_too_wide)
    });
    mounts_of(folders, data)
}

/// Its folders that are one, and the usual ones a level down.
fn environments_in(project: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(project).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            let folder = entry.path();
            let candidates = [folder.join(".venv"), folder.join("venv"), folder];
            found.extend(candidates.into_iter().filter(|folder| folder.join("pyvenv.cfg").is_file()));
        }
    }
    found
}

fn is_installed_python(program: &Path) -> bool {
    let has_library = |prefix: &Path| {
        let mut versions = fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten();
        versions.any(|version| version.path().join("os.py").is_file())
    };
    let Ok(real) = program.canonicalize() else { return false };
    real.is_file()
        && !is_shim(&real)
        && [program, &real].into_iter().all(|it| prefix(it).is_some_and(has_library))
}

fn mounts_of(mut folders: Vec<PathBuf>, data: &DataDir) -> Vec<Mount> {
    folders.retain(|folder| !is_in_host_image(folder) && !too_wide(folder, data));
    folders.sort();
    folders.dedup_by(|later, earlier| later.starts_with(earlier));
    folders
        .into_iter()
        .map(|folder| Mount { source: folder.clone(), destination: folder, access: Access::Programs })
        .collect()
}

/// `settings` is the text of a `pyvenv.cfg`.
fn base_python(settings: &str) -> Option<PathBuf> {
    for line in settings.lines() {
        if let Some((key, folder)) = line.split_once('=')
            && key.trim() == "home"
        {
            return Some(Path::new(folder.trim()).join("python3"));
        }
    }
    None
}

/// The folders of a chain of links, and of the Python at its end.
fn folders_for(chain: &[PathBuf], data: &DataDir) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    let Some((program, links)) = chain.split_last() else { return folders };
    // Its libraries may be known by either spelling of its path.
    let real = program.canonicalize().unwrap_or(program.clone());
    for spelling in [program, &real] {
        if let Some(prefix) = prefix(spelling) {
            folders.extend(parts_of(prefix, data));
        }
    }
    for link in links {
        if let Some(folder) = link.parent() {
            folders.push(folder.into());
        }
    }
    folders
}

fn is_in_host_image(folder: &Path) -> bool {
    ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc"].iter().any(|system| folder.starts_with(system))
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
    let folder = executable.parent()?;
    if folder.ends_with("bin") { folder.parent() } else { Some(folder) }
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
    let mut chain = Vec::new();
    if !path.exists() {
        return chain;
    }
    let mut current = path.to_owned();
    while chain.len() < MAX_LINKS {
        chain.push(current.clone());
        let (Some(folder), Ok(target)) = (current.parent(), fs::read_link(&current)) else { break };
        current = resolve_dots(&folder.join(target));
    }
    chain
}

/// Resolves `..` on the host, since the folder that it climbs out of may not be in the sandbox.
fn resolve_dots(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in path.components() {
        if component != Component::ParentDir {
            resolved.push(component);
        } else if let Ok(parent) = resolved.join("..").canonicalize() {
            resolved = parent;
        }
    }
    resolved
}

/// A shim is a script, or a link to a version manager.
fn is_shim(program: &Path) -> bool {
    let mut magic = [0; 4];
    let read = File::open(program).and_then(|mut file| file.read_exact(&mut magic));
    if read.is_err() || &magic != b"\x7fELF" {
        return true;
    }
    let chain = links_from(program);
    let name = chain.last().and_then(|real| real.file_name()).unwrap_or_default();
    !name.to_string_lossy().contains("py")
}

/// Asks a shim what it runs. That takes far longer than starting a sandbox, so the answer is cached
/// under a key made of all that a version manager goes by.
fn behind_shim(shim: &Path, data: &DataDir) -> Result<PathBuf> {
    let cache_file = data.join("cache").join(format!("python-{:016x}", shim_key(shim)));
    if let Ok(cached) = fs::read(&cache_file)
        && let Some(executable) = existing_file(&cached)
    {
        return Ok(executable);
    }
    let code = "import os, sys; sys.stdout.buffer.write(os.fsencode(sys.executable))";
    let mut complaint = String::new();
    if let Ok(output) = Command::new(shim).args(["-I", "-c", code]).stdin(Stdio::null()).output() {
        if output.status.success()
            && let Some(executable) = existing_file(&output.stdout)
        {
            if fs::create_dir_all(data.join("cache")).is_ok() {
                let _ = write_private(&cache_file, &output.stdout);
            }
            return Ok(executable);
        }
        if let Some(line) = String::from_utf8_lossy(&output.stderr).lines().next() {
            complaint = format!(" ({line})");
        }
    }
    Err(Error::invalid(format!("{shim:?} does not start Python 3{complaint}; choose one with --python")))
}

fn existing_file(path: &[u8]) -> Option<PathBuf> {
    let path = Path::new(OsStr::from_bytes(path));
    if path.is_absolute() && path.is_file() { Some(path.into()) } else { None }
}

fn shim_key(shim: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    for (name, value) in env::vars_os() {
        let is_managers =
            ["PYENV_", "ASDF_", "MISE_"].iter().any(|start| name.as_bytes().starts_with(start.as_bytes()));
        if name == "PATH" || is_managers {
            (name, value).hash(&mut hasher);
        }
    }
    let mut files = Vec::new();
    for folder in env::current_dir().unwrap_or_default().ancestors() {
        files.extend(VERSION_FILES.map(|name| folder.join(name)));
    }
    files.extend([shim.with_file_name("../version"), shim.with_file_name("../versions"), shim.to_owned()]);
    let home = env::home_dir().unwrap_or_default();
    files.extend([home.join(".tool-versions"), home.join(".config/mise/config.toml")]);
    for path in files {
        if let Ok(found) = path.metadata() {
            (path, found.ino(), found.mtime(), found.mtime_nsec()).hash(&mut hasher);
        }
    }
    hasher.finish()
}
