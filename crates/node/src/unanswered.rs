//! Commands whose caller has had no answer yet, so that a request which is sent again does not run twice.
//!
//! Some clients send a request again when its connection drops, and give it no id. So an empty file, named
//! `FINGERPRINT-COMMAND_ID`, stands for each command from just before its start until its answer leaves.
//! The files that a new server finds are *abandoned* commands. For a short while, a request with the same
//! fingerprint is taken for the resend of one of them. A command whose caller still waits is never
//! abandoned, so equal requests that are meant to run twice do.
//!
//! Nothing is synced. A journaling file system stores the file no later than what the command itself syncs.

use std::io;
use std::fs::{File, self};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arenite_common::{DataDir, lock};

use super::{Node, Shared};

/// How long an abandoned command waits for its resend. The SDKs sleep for up to 11 s between attempts.
const RESEND_WINDOW: Duration = Duration::from_secs(30);

/// A request this old is no longer being sent: a command runs for an hour at most, and by default the SDKs
/// give up after five minutes.
const OLDEST_REQUEST: Duration = Duration::from_secs(65 * 60);

#[derive(Clone)]
struct Entry {
    fingerprint: String,
    command_id: String,
}

pub(super) struct Unanswered {
    folder: PathBuf,
    /// Each with a number, which tells one abandonment of a command from the next.
    abandoned: Mutex<Vec<(Entry, u64)>>,
    abandonments: AtomicU64,
}

impl Unanswered {
    pub fn new(data: &DataDir) -> Self {
        Self { folder: data.join("unanswered"), abandoned: Mutex::default(), abandonments: 0.into() }
    }

    fn path(&self, entry: &Entry) -> PathBuf {
        self.folder.join(format!("{}-{}", entry.fingerprint, entry.command_id))
    }

    fn store(&self, entry: &Entry) -> io::Result<()> {
        let path = self.path(entry);
        match File::create(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                fs::create_dir_all(&self.folder)?;
                File::create(&path).map(drop)
            }
            created => created.map(drop),
        }
    }

    fn forget(&self, entry: &Entry) {
        let _ = fs::remove_file(self.path(entry));
    }

    fn take_abandoned(&self, wanted: impl Fn(&Entry, u64) -> bool) -> Option<Entry> {
        let mut abandoned = lock(&self.abandoned);
        let index = abandoned.iter().position(|(entry, number)| wanted(entry, *number))?;
        Some(abandoned.remove(index).0)
    }
}

/// Takes over the commands that the last server left without an answer.
pub(super) fn recover(shared: &Arc<Shared>) {
    let Ok(files) = fs::read_dir(&shared.unanswered.folder) else { return };
    for file in files.flatten() {
        let name = file.file_name().to_string_lossy().into_owned();
        let Some((fingerprint, command_id)) = name.split_once('-') else { continue };
        let entry = Entry { fingerprint: fingerprint.into(), command_id: command_id.into() };
        let made = file.metadata().and_then(|found| found.modified());
        if made.is_ok_and(|made| made.elapsed().unwrap_or_default() > OLDEST_REQUEST) {
            shared.unanswered.forget(&entry);
        } else {
            abandon(shared, entry);
        }
    }
}

fn abandon(shared: &Arc<Shared>, entry: Entry) {
    let own_number = shared.unanswered.abandonments.fetch_add(1, Ordering::Relaxed);
    lock(&shared.unanswered.abandoned).push((entry, own_number));
    let shared = shared.clone();
    tokio::spawn(async move {
        tokio::time::sleep(RESEND_WINDOW).await;
        if shared.check_open().is_ok()
            && let Some(entry) = shared.unanswered.take_abandoned(|_, number| number == own_number)
        {
            shared.unanswered.forget(&entry);
        }
    });
}

/// One request's command, until its answer leaves. Dropping this means that the caller has hung up.
pub struct PendingAnswer {
    shared: Arc<Shared>,
    entry: Entry,
    is_resend: bool,
    resent_after_hangup: bool,
    is_answered: bool,
}

impl Node {
    /// To be called before a command is started. `fingerprint` is in hexadecimal, and is the same for a
    /// request and its resend. `resent_after_hangup` is for a client that also resends when it has given up
    /// waiting.
    pub fn expect_answer(&self, fingerprint: String, resent_after_hangup: bool) -> PendingAnswer {
        let unanswered = &self.shared.unanswered;
        let earlier = unanswered.take_abandoned(|entry, _| entry.fingerprint == fingerprint);
        let is_resend = earlier.is_some();
        let entry = earlier.unwrap_or_else(|| Entry { fingerprint, command_id: arenite_common::random_hex::<8>() });
        // The command runs even so: on a full disk, it may be the one that makes room.
        if !is_resend && let Err(error) = unanswered.store(&entry) {
            tracing::warn!(%error, "cannot record a command, which may run twice if the server restarts now");
        }
        PendingAnswer {
            shared: self.shared.clone(),
            entry,
            is_resend,
            resent_after_hangup,
            is_answered: false,
        }
    }
}

impl PendingAnswer {
    /// The id to start the command with, or for a resend, the id that it was started with.
    pub fn command_id(&self) -> &str {
        &self.entry.command_id
    }

    pub fn is_resend(&self) -> bool {
        self.is_resend
    }

    /// From here on, an equal request is a new command.
    pub fn answered(mut self) {
        self.is_answered = true;
    }
}

impl Drop for PendingAnswer {
    fn drop(&mut self) {
        if self.is_answered {
            self.shared.unanswered.forget(&self.entry);
        } else if self.shared.check_open().is_err() {
            // It is the server that hangs up. The file stays for the next one.
        } else if self.resent_after_hangup {
            abandon(&self.shared, self.entry.clone());
        } else {
            self.shared.unanswered.forget(&self.entry);
        }
    }
}
