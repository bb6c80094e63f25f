//! Where memory files are kept. All of it may be deleted at any time.
//!
//! ```text
//! cache/warm/GROUP/sandbox.json    the sandbox in which the group's files are made
//!                 /files/NAME      a memory file        ┐ the group's sandboxes
//!                 /files/hooks/                         ┘ see these, read-only
//!                 /notes/NAME      whether that file is whole, or why there is none
//! cache/warm/WORKSPACE.lock        held while one of the workspace's files is made
//! ```
//!
//! A *group* is the sandboxes of one workspace that have the same image, Python, packages and user. So a file holds
//! nothing that those who can read it could not read anyway.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use arenite_common::{random_hex, write_private};
use arenite_image::{Image, digest};
use serde::{Deserialize, Serialize};

use super::hooks;
use crate::resources::Python;

/// No snapshot has `/dev`.
pub const MOUNT_POINT: &str = "/dev/.arenite-warm";

pub const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_CACHE_BYTES: u64 = 2 << 30;
const MAX_GROUPS: usize = 1024;

/// No file is made on a disk with less room.
const LEAST_FREE_BYTES: u64 = 3 << 30;

/// A time of last use is exact to within this.
const MARK_EVERY: Duration = Duration::from_secs(60);

const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(3600);
const LONGEST_RECHECK_DELAY: Duration = Duration::from_secs(60);

/// What a file is called until it has been tried.
pub const DRAFT: &str = "draft";
/// An older draft's maker has been killed.
const OLDEST_DRAFT: Duration = Duration::from_secs(900);

/// Whose memory files a sandbox gets.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub data: PathBuf,
    pub workspace: String,
}

/// All that the sandboxes of a group have in common.
#[derive(Serialize, Deserialize)]
pub struct GroupSpec {
    pub owner: Owner,
    pub image: Option<Image>,
    pub user: Option<String>,
    pub sudo: bool,
    pub python: Option<Python>,
    /// The real path of each of the Python's mounts, as it was when the sandbox was given them.
    pub real_sources: Vec<PathBuf>,
    pub packages: Option<PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Group(pub PathBuf);

#[derive(Default, Serialize, Deserialize)]
pub struct Note {
    /// Of the file as it was written. Any later write changes it.
    stamp: Option<[i64; 3]>,
    pub failure: Option<String>,
    last_try: Option<SystemTime>,
    /// How many tries there have been since the last long pause.
    tries: u32,
}

impl Note {
    /// A file that cannot be made, or that never fits, must not be made again for every start.
    fn retry_delay(&self) -> Duration {
        let doubled = Duration::from_secs(1 << self.tries.saturating_sub(1).min(12));
        if self.failure.is_some() {
            LONGEST_RETRY_DELAY.min(16 * doubled)
        } else {
            LONGEST_RECHECK_DELAY.min(doubled)
        }
    }

    fn since_last_try(&self) -> Duration {
        self.last_try.and_then(|time| time.elapsed().ok()).unwrap_or(Duration::MAX)
    }

    pub fn may_try_again(&self) -> bool {
        self.since_last_try() >= self.retry_delay()
    }

    pub fn count_try(&mut self) {
        if self.since_last_try() > 2 * LONGEST_RETRY_DELAY {
            self.tries = 0;
        }
        self.tries += 1;
        self.last_try = Some(SystemTime::now());
    }

    pub fn end_try(&mut self, failure: Option<String>) {
        self.failure = failure;
        self.last_try = Some(SystemTime::now());
    }
}

/// A saved context links to the file, which changes its `ctime`.
fn stamp(found: &Metadata) -> [i64; 3] {
    [found.size() as i64, found.mtime(), found.mtime_nsec()]
}

impl Group {
    /// Makes its folder if need be.
    pub fn open(spec: &GroupSpec) -> io::Result<Self> {
        let GroupSpec { owner, image, user, sudo, python, real_sources, packages } = spec;
        let image = image.as_ref().map(Image::id);
        let identity =
            (hooks::version(), &owner.workspace, image, user, sudo, python, real_sources, packages);
        let name = digest::of(&serde_json::to_vec(&identity)?);
        let group = Self(owner.data.join("cache/warm").join(&name[..32]));
        if mark_as_used(&group.0).is_err() {
            group.create(spec)?;
            group.evict_others();
        }
        Ok(group)
    }

    fn create(&self, spec: &GroupSpec) -> io::Result<()> {
        let staging = Self(self.0.with_extension(random_hex::<8>()));
        let fill = || {
            fs::create_dir_all(staging.0.join("notes"))?;
            for folder in [staging.files(), staging.files().join("hooks")] {
                fs::create_dir(&folder)?;
                fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
            }
            hooks::write(&staging.files().join("hooks"))?;
            fs::write(staging.0.join("sandbox.json"), serde_json::to_vec(spec)?)?;
            fs::rename(&staging.0, &self.0)
        };
        let Err(error) = fill() else { return Ok(()) };
        let _ = fs::remove_dir_all(&staging.0);
        // Another launch may have got there first.
        if self.0.exists() { Ok(()) } else { Err(error) }
    }

    pub fn spec(&self) -> io::Result<GroupSpec> {
        Ok(serde_json::from_slice(&fs::read(self.0.join("sandbox.json"))?)?)
    }

    /// The folder that is mounted.
    pub fn files(&self) -> PathBuf {
        self.0.join("files")
    }

    fn note_path(&self, name: &str) -> PathBuf {
        self.0.join("notes").join(name)
    }

    pub fn note(&self, name: &str) -> Note {
        let text = fs::read(self.note_path(name)).unwrap_or_default();
        serde_json::from_slice(&text).unwrap_or_default()
    }

    pub fn write_note(&self, name: &str, note: &Note) -> io::Result<()> {
        write_private(&self.note_path(name), &serde_json::to_vec(note)?)
    }

    /// Whether the file is there, as it was written. It then counts as used.
    pub fn has_whole_file(&self, name: &str, note: &Note) -> bool {
        let is_whole =
            self.files().join(name).metadata().is_ok_and(|found| Some(stamp(&found)) == note.stamp);
        if is_whole {
            let _ = mark_as_used(&self.note_path(name)).and_then(|()| mark_as_used(&self.0));
        }
        is_whole
    }

    /// Gives a finished file its name. Sandboxes that use the old one keep it.
    pub fn install(&self, draft: &Path, name: &str, note: &mut Note) -> io::Result<()> {
        let path = self.files().join(name);
        fs::rename(draft, &path)?;
        note.stamp = Some(stamp(&path.metadata()?));
        Ok(())
    }

    pub fn has_room(&self) -> bool {
        rustix::fs::statvfs(&self.0).is_ok_and(|disk| disk.f_bavail * disk.f_frsize >= LEAST_FREE_BYTES)
    }

    /// The lock under which the files of this group's workspace are made, one at a time. It is not taken yet.
    pub fn workspace_lock(&self) -> io::Result<File> {
        let workspace = digest::of(self.spec()?.owner.workspace.as_bytes());
        File::create(self.0.with_file_name(format!("{}.lock", &workspace[..32])))
    }

    /// Keeps the cache within its bounds, by removing the groups and files that were used longest ago.
    pub fn evict_others(&self) {
        let Some(cache) = self.0.parent() else { return };
        let mut groups = list(cache);
        groups.retain(|path| path.is_dir());
        groups.sort_by_cached_key(|path| last_use(path));
        for surplus in groups.drain(..groups.len().saturating_sub(MAX_GROUPS)) {
            let _ = fs::remove_dir_all(surplus);
        }
        let mut files = Vec::new();
        for group in groups.into_iter().map(Self) {
            let draft = group.files().join(DRAFT);
            if last_use(&draft).is_some_and(|time| time.elapsed().unwrap_or_default() > OLDEST_DRAFT) {
                let _ = fs::remove_file(draft);
            }
            for note in list(&group.0.join("notes")) {
                let file = group.files().join(note.file_name().unwrap_or_default());
                // The addition bounds the number of notes that have no file.
                let bytes = file.metadata().map_or(0, |found| found.len()) + (1 << 20);
                files.push((last_use(&note), bytes, [file, note]));
            }
        }
        files.sort();
        let mut total: u64 = files.iter().map(|(_, bytes, _)| bytes).sum();
        for (_, bytes, paths) in files {
            if total <= MAX_CACHE_BYTES {
                break;
            }
            total -= bytes;
            for path in paths {
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn list(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else { return Vec::new() };
    entries.flatten().map(|entry| entry.path()).collect()
}

fn last_use(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

fn mark_as_used(path: &Path) -> io::Result<()> {
    if path.metadata()?.modified()?.elapsed().unwrap_or_default() > MARK_EVERY {
        File::open(path)?.set_modified(SystemTime::now())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(data: &Path, workspace: &str) -> Group {
        let owner = Owner { data: data.into(), workspace: workspace.into() };
        let (image, user, python, packages) = (None, None, None, None);
        Group::open(&GroupSpec {
            owner,
            image,
            user,
            sudo: false,
            python,
            real_sources: Vec::new(),
            packages,
        })
        .unwrap()
    }

    fn backdate(path: &Path, days: u64) {
        File::open(path)
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(days * 86_400))
            .unwrap();
    }

    #[test]
    fn the_files_used_longest_ago_make_room() {
        let data = tempfile::tempdir().unwrap();
        let group = group(data.path(), "a");
        for (name, days) in [("used", 3), ("old", 2), ("new", 1)] {
            let (draft, mut note) = (data.path().join("draft"), Note::default());
            File::create(&draft).unwrap().set_len(MAX_CACHE_BYTES * 2 / 5).unwrap();
            group.install(&draft, name, &mut note).unwrap();
            group.write_note(name, &note).unwrap();
            backdate(&group.note_path(name), days);
        }
        let has = |name| group.has_whole_file(name, &group.note(name));
        assert!(has("used"));
        group.evict_others();
        assert_eq!(["used", "old", "new"].map(has), [true, false, true]);
    }

    #[test]
    fn the_number_of_groups_is_bounded() {
        let data = tempfile::tempdir().unwrap();
        let first = group(data.path(), "first");
        backdate(&first.0, 1);
        for number in 1..MAX_GROUPS {
            fs::create_dir(first.0.with_file_name(number.to_string())).unwrap();
        }
        let last = group(data.path(), "last");
        assert!(last.0.exists() && !first.0.exists());
    }

    #[test]
    fn tries_that_follow_each_other_grow_rare() {
        let mut note = Note::default();
        assert!(note.may_try_again());
        for _ in 0..100 {
            note.count_try();
        }
        assert!(!note.may_try_again() && note.retry_delay() == LONGEST_RECHECK_DELAY);
        note.end_try(Some("it prints".into()));
        assert_eq!(note.retry_delay(), LONGEST_RETRY_DELAY);
    }
}
