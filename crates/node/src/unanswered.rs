//! Commands whose caller has had no answer yet, so that a request which is sent again does not run twice.
//!
//! Some clients send a request again when its connection drops, and give it no id. So an empty file, named
//! `FINGERPRINT-COMMAND_ID`, stands for each command from just before its start until its answer leaves.
//! The files that a new server finds are *abandoned* commands. For a short while, a request with the same
//! fingerprint is taken for the resend of one of them. A command whose caller still waits is never
//! abandoned, so equal requests that are meant to run twice do.
//!
//! Nothing is synced. A journaling file system stores the file no later than what the command itself syncs.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arenite_common::{briefly, lock, random_hex};

use crate::services::Services;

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

pub(crate) struct Unanswered {
    services: Arc<Services>,
    folder: PathBuf,
    /// Each with a number, which tells one abandonment of a command from the next.
    abandoned: Mutex<Vec<(Entry, u64)>>,
    abandonments: AtomicU64,
}

impl Unanswered {
    /// Takes over the commands that the last server left without an answer.
    pub fn recover(services: Arc<Services>) -> Arc<Self> {
        let folder = services.machine.data.join("unanswered");
        let unanswered =
            Arc::new(Self { services, folder, abandoned: Mutex::default(), abandonments: 0.into() });
        for file in fs::read_dir(&unanswered.folder).into_iter().flatten().flatten() {
            let name = file.file_name().to_string_lossy().into_owned();
            let Some((fingerprint, command_id)) = name.split_once('-') else { continue };
            let entry = Entry { fingerprint: fingerprint.into(), command_id: command_id.into() };
            let made = file.metadata().and_then(|found| found.modified());
            if made.is_ok_and(|made| made.elapsed().unwrap_or_default() > OLDEST_REQUEST) {
                unanswered.forget(&entry);
            } else {
                unanswered.abandon(entry);
            }
        }
        unanswered
    }

    pub fn expect_answer(self: &Arc<Self>, fingerprint: String, resent_after_hangup: bool) -> PendingAnswer {
        let earlier = self.take_abandoned(|entry, _| entry.fingerprint == fingerprint);
        let is_resend = earlier.is_some();
        let entry = earlier.unwrap_or_else(|| Entry { fingerprint, command_id: random_hex::<8>() });
        // The command runs even so: on a full disk, it may be the one that makes room.
        if !is_resend && let Err(error) = briefly(|| self.store(&entry)) {
            tracing::warn!(%error, "cannot record a command, which may run twice if the server restarts now");
        }
        PendingAnswer { unanswered: self.clone(), entry, is_resend, resent_after_hangup, is_answered: false }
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
        let _ = briefly(|| fs::remove_file(self.path(entry)));
    }

    fn take_abandoned(&self, wanted: impl Fn(&Entry, u64) -> bool) -> Option<Entry> {
        let mut abandoned = lock(&self.abandoned);
        let index = abandoned.iter().position(|(entry, number)| wanted(entry, *number))?;
        Some(abandoned.remove(index).0)
    }

    fn abandon(self: &Arc<Self>, entry: Entry) {
        let own_number = self.abandonments.fetch_add(1, Ordering::Relaxed);
        lock(&self.abandoned).push((entry, own_number));
        let unanswered = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(RESEND_WINDOW).await;
            if unanswered.services.check_open().is_ok()
                && let Some(entry) = unanswered.take_abandoned(|_, number| number == own_number)
            {
                unanswered.forget(&entry);
            }
        });
    }
}

/// One request's command, until its answer leaves. Dropping this means that the caller has hung up.
pub struct PendingAnswer {
    unanswered: Arc<Unanswered>,
    entry: Entry,
    is_resend: bool,
    resent_after_hangup: bool,
    is_answered: bool,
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
            self.unanswered.forget(&self.entry);
        } else if self.unanswered.services.check_open().is_err() {
            // It is the server that hangs up. The file stays for the next one.
        } else if self.resent_after_hangup {
            self.unanswered.abandon(self.entry.clone());
        } else {
            self.unanswered.forget(&self.entry);
        }
    }
}
