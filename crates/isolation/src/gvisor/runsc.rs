//! Finds gVisor's programs on this machine, and learns what they can do.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use arenite_common::lock;

use crate::error::Context;
use crate::{Backend, Error};

/// Names the `runsc` to use, in place of the one on `PATH`.
const RUNSC_VARIABLE: &str = "ARENITE_RUNSC";

/// The folder beside `runsc` in which it looks for its other programs, and its variable for another place.
pub const SIDECARS: &str = "gvisor-bin";
const SIDECARS_VARIABLE: &str = "GVISOR_SIDECAR_BINARIES_DIR";

/// Without this, a save fails for as long as a closed connection lingers. Later versions need no such flag.
const DISCONNECT_FLAG: &str = "net-disconnect-ok";
const VALIDATION_FLAG: &str = "restore-spec-validation";

/// The earliest version that is known to save deleted files, and to leave outbound connections alone.
const SAVES_ALL_SINCE: u32 = 20260224;

pub struct Runsc {
    pub path: PathBuf,
    pub sidecars: Vec<PathBuf>,
    /// `None` if the sandbox is never to be saved, or this `runsc` is too old for that.
    pub checkpoints: Option<Checkpoints>,
}

/// How a `runsc` saves and restores.
#[derive(Clone)]
pub struct Checkpoints {
    /// Only the same one can restore what it has saved.
    pub version: String,
    /// See [`SAVES_ALL_SINCE`].
    pub saves_all: bool,
    /// For each call of it.
    pub flags: Vec<String>,
}

impl Runsc {
    pub fn find(may_be_saved: bool) -> Result<Self, Error> {
        let path = find_runsc()?;
        let checkpoints = if may_be_saved { Checkpoints::of(&path) } else { None };
        Ok(Self { sidecars: find_sidecars(&path)?, checkpoints, path })
    }
}

impl Checkpoints {
    /// Asking takes longer than a launch should, so the answer is kept until the file changes.
    fn of(runsc: &Path) -> Option<Self> {
        type FileIdentity = (u64, u64, i64);
        static LAST: Mutex<Option<(FileIdentity, Option<Checkpoints>)>> = Mutex::new(None);
        let file = runsc.metadata().ok()?;
        let identity = (file.dev(), file.ino(), file.ctime());
        let mut last = lock(&LAST);
        if let Some((known, answer)) = &*last
            && *known == identity
        {
            return answer.clone();
        }
        let ask = |word| {
            let output = Command::new(runsc).arg(word).output().ok()?;
            Some(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
        };
        let answer = Self::parse(&ask("--version")?, &ask("flags")?, file.len());
        *last = Some((identity, answer.clone()));
        answer
    }

    /// A build from source has no version, so `len` helps to tell those apart.
    fn parse(version: &str, known_flags: &str, len: u64) -> Option<Self> {
        let knows = |flag| known_flags.split_whitespace().any(|word| word.trim_start_matches('-') == flag);
        let mut flags = Vec::new();
        if knows(DISCONNECT_FLAG) {
            flags.push(format!("--{DISCONNECT_FLAG}"));
        }
        // Its own check would refuse a copy that has another memory limit. Ours is in `manifest`.
        if knows(VALIDATION_FLAG) {
            flags.push(format!("--{VALIDATION_FLAG}=ignore"));
        }
        // One that is older than both flags ends the sandbox that it saves.
        if flags.is_empty() {
            return None;
        }
        let version = version.lines().next()?;
        let date = version.split(|letter: char| !letter.is_ascii_digit()).find(|digits| digits.len() == 8);
        let saves_all = date.and_then(|date| date.parse::<u32>().ok()) >= Some(SAVES_ALL_SINCE);
        Some(Self { version: format!("{version}, of {len} bytes"), saves_all, flags })
    }
}

/// The programs that come with `runsc`. An older one has none.
fn find_sidecars(runsc: &Path) -> Result<Vec<PathBuf>, Error> {
    let folder = match std::env::var_os(SIDECARS_VARIABLE) {
        Some(chosen) if !chosen.is_empty() => std::path::absolute(chosen).step("find gVisor's programs")?,
        _ => runsc.with_file_name(SIDECARS),
    };
    match fs::read_dir(&folder) {
        Ok(entries) => Ok(entries.flatten().map(|entry| entry.path()).filter(|path| path.exists()).collect()),
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(cause) => Err(Error::unavailable(
            Backend::Gvisor,
            format_args!("cannot list {folder:?}: {cause}; make it readable, as runsc needs what is in it"),
        )),
    }
}

fn find_runsc() -> Result<PathBuf, Error> {
    let unavailable = |why| Error::unavailable(Backend::Gvisor, why);
    if let Some(chosen) = std::env::var_os(RUNSC_VARIABLE)
        && !chosen.is_empty()
    {
        let path = Path::new(&chosen);
        return real_program(path)
            .ok_or_else(|| unavailable(format!("{RUNSC_VARIABLE} is {path:?}, which is no program")));
    }
    let search_path = std::env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin".into());
    for folder in std::env::split_paths(&search_path) {
        if folder.is_absolute()
            && let Some(runsc) = real_program(&folder.join("runsc"))
        {
            return Ok(runsc);
        }
    }
    Err(unavailable(format!("there is no runsc on PATH; install gVisor, or set {RUNSC_VARIABLE}")))
}

/// The path without links, if it is that of a file that may be executed.
fn real_program(path: &Path) -> Option<PathBuf> {
    if !path.is_file() || rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_err() {
        return None;
    }
    path.canonicalize().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_runsc_can_save_is_read_from_its_flags_and_its_date() {
        let saves_all = |version, flags| Checkpoints::parse(version, flags, 1).map(|found| found.saves_all);
        assert_eq!(saves_all("runsc version 0.0~20221219.0", "  -net-raw\n"), None);
        assert_eq!(saves_all("runsc version 0.0~20240729.0", "  -net-disconnect-ok\n"), Some(false));
        assert_eq!(saves_all("runsc version VERSION_MISSING", "  -net-disconnect-ok\n"), Some(false));
        assert_eq!(
            saves_all("runsc version release-20260302.0", "  -restore-spec-validation value"),
            Some(true)
        );
    }
}
